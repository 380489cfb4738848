"""ONNX's own tests of single nodes, for every operator that is supported."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import wgpu_ops as ops
from tests.onnx_graphs import onnx_runtime
from tests.support import ROOT
from wgpu_ops.onnx import support

RULES = support.RULES

FOLDED = ("Shape", "Size", "Constant")

# Each test that is refused matches one of these, and its message names that cause.
REFUSED = {
    r"^test_(add|sub|mul|div|max|min|clip|maxpool)_.*(int\d|float64)": "expected float32",
    r"^test_reduce_max.*bool": "expected float32 or float16",
    r"^test_cast_(?!FLOAT_to_FLOAT16$|FLOAT16_to_FLOAT$)": "cannot be cast|expected",
    r"quantizelinear_.*(e\dm\d|int(2|4|16))": "expected",
    r"quantizelinear_(axis|blocked)": "several scales|needed to plan|output_dtype",
    r"select_last_index": "select_last_index",
    r"batchnorm.*training_mode": "training_mode",
    r"dropout.*mask|maxpool_with_argmax": "only its first output",
    r"training_dropout": "training mode",
    r"gelu_tanh": "approximate",
    r"identity_(sequence|opt)": "not a tensor",
    r"reduce_max_empty_set": "nothing to reduce",
    r"resize.*(cubic|antialias|tf_crop)": "cubic|antialias|tf_crop",
    r"resize_downsample_scales_linear_align_corners": "runtimes disagree",
    r"scatternd_mean_integer": "its input is int64",
}
# ONNX's reference counts a last window's overhang as padding. ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        each
        for each in cases
        if len(each.model.graph.node) == 1
        and each.model.graph.node[0].op_type in (*RULES, *FOLDED)
        and not each.name.endswith("_expanded")
    ]


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


@pytest.mark.parametrize("each", node_tests(), ids=lambda each: each.name)
def test_node(each, tmp_path):
    ((given, expected),) = each.data_sets
    if each.model.graph.node[0].op_type == "LayerNormalization":
        # Nearly all of them ask for Mean and InvStdDev too, which would leave Y unchecked.
        del each.model.graph.output[1:]
        expected = expected[:1]
    onnx.save(each.model, tmp_path / "node.onnx")
    if each.name == DISPUTED:
        expected = onnx_runtime(tmp_path / "node.onnx", {"x": given[0]})

    def run():
        model = ops.Model.load(tmp_path / "node.onnx")
        names = [spec.name for spec in model.inputs]
        return model.run(dict(zip(names, arrays(given), strict=True))).values()

    cause = next((REFUSED[name] for name in REFUSED if re.search(name, each.name)), None)
    if cause:
        with pytest.raises(ops.ValidationError, match=cause):
            run()
        return
    for actual, wanted in zip(run(), arrays(expected), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, each.rtol, each.atol)
        else:
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.quick
def test_the_docs_list_every_operator():
    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    assert [kind for kind in RULES if not re.search(rf"\b{kind}\b", page)] == []
