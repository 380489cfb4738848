"""ONNX's own tests of single nodes, for every operator that is supported."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import wgpu_ops as ops
from tests.onnx_graphs import onnx_runtime
from wgpu_ops.kernels.formulas import COMPUTED_TYPES
from wgpu_ops.onnx.rules.table import RULES
from wgpu_ops.onnx.support import OPSETS

FOLDED = ("Shape", "Size", "Constant", "If")

# A test is refused if a tensor has none of these types, but for operators that only move data.
TYPES = {*COMPUTED_TYPES, "float64"}
# Each other test that is refused matches one of these, and its message names that cause.
REFUSED = {
    r"quantizelinear_blocked": "block_size|output_dtype",
    r"quantizelinear_.*int16": "expected",
    r"batchnorm.*training_mode": "training_mode",
    r"dropout.*mask": "only its first output",
    r"training_dropout": "training mode",
    r"identity_(sequence|opt)|if_(seq|opt)": "not a tensor",
    r"maxunpool.*4d": "4 spatial axes",
    r"resize.*tf_crop": "tf_crop",
}
# Where ONNX's reference departs from ONNX Runtime and PyTorch, as the docs say, we follow those.
DISPUTED = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_maxunpool_export_with_output_shape",
)
# Its input is −1 in float32.
NEEDS_FLOAT64 = "test_log1p_near_negative_one_float64"
# What is zero in a Fourier transform is noise in these tests, by its share of the largest value.
DFT_NOISE = 1e-6


def node_tests():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        each
        for each in cases
        if len(each.model.graph.node) == 1
        and each.model.graph.node[0].op_type in (*RULES, *FOLDED)
        and not each.name.endswith("_expanded")
        and each.name != NEEDS_FLOAT64
    ]


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def types_of(model):
    tensors = (each.type.tensor_type for each in (*model.graph.input, *model.graph.output))
    return {onnx.helper.tensor_dtype_to_np_dtype(x.elem_type).name for x in tensors if x.elem_type}


def with_constants(model, values):
    (changed := onnx.ModelProto()).CopyFrom(model)
    changed.graph.initializer.extend(map(onnx.numpy_helper.from_array, values.values(), values))
    del changed.graph.input[:]
    return changed


@pytest.mark.parametrize("each", node_tests(), ids=lambda each: each.name)
def test_node(each):
    """It must give the same on inputs, and on constants."""
    ((given, expected),) = each.data_sets
    given = dict(zip((x.name for x in each.model.graph.input), arrays(given), strict=True))
    if each.model.graph.node[0].op_type == "LayerNormalization":
        # Nearly all of them ask for Mean and InvStdDev too, which would leave Y unchecked.
        del each.model.graph.output[1:]
        expected = expected[:1]
    for opset in each.model.opset_import:  # Not has been the same since opset 1.
        opset.version = max(opset.version, OPSETS[0])
    if each.name in DISPUTED:
        expected = onnx_runtime(each.model.SerializeToString(), given)
    if cause := next((REFUSED[name] for name in REFUSED if re.search(name, each.name)), None):
        with pytest.raises(ops.ValidationError, match=cause):
            ops.Model.load(each.model).run(given)
        return
    load = functools.partial(ops.Model.load, precision="float32")  # as those in float64 need
    try:
        results = [load(each.model).run(given)]
    except ops.ValidationError as error:
        strange = types_of(each.model) - TYPES
        if not any(name in str(error) for name in strange):
            raise
        return
    results.append(
        load(with_constants(each.model, {n: np.asarray(x) for n, x in given.items()})).run({})
    )
    for result in results:
        for actual, wanted in zip(result.values(), arrays(expected), strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype.kind == "f":
                noise = DFT_NOISE * np.abs(wanted).max() if "_dft" in each.name else 0
                np.testing.assert_allclose(actual, wanted, each.rtol, each.atol + noise)
            else:
                np.testing.assert_array_equal(actual, wanted)
