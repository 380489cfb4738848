"""A pointwise layer that writes its result in float32 and channels first, to save two copies."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import ALL_FAMILIES, FAMILIES
from tests.onnx_graphs import onnx_runtime, save, stages_of
from tests.reference import relative_error
from tests.scan_reference import blended
from tests.scans.networks import convolutional, oracle
from tests.support import noting_shaders, random, values_of
from wgpu_ops.conv.schemes.split_k import SplitK

GEMM, DIRECT, REGISTERS = FAMILIES
TOLERANCES = {"float32": 1e-5, "float16": 1e-3}
CONV, MOVE, CAST = "DirectConv2d", "Permute", "Cast"
# Where all axes but the batch are equal, shapes cannot tell one order from another.
SHAPE = 3, 8, 8, 8
CONSTANTS = {
    "head": (5, 8, 1, 1),
    "point": (8, 8, 1, 1),
    "w": (8, 8, 3, 3),
    "wide": (5, 16, 1, 1),
    "depthwise": (8, 1, 1, 1),
    "up": (8, 5, 1, 1),
    "bias": (5,),
    "b": (8,),
    "eights": [-1, 8],
}
HEAD = "y = Conv(x, head, bias)"


def run(tmp_path, body, precision="float32", outputs="y", device=None, shape=SHAPE):
    """Check a model. Return its stages from the first convolution on, and its shaders."""
    path = save(tmp_path / "net.onnx", f"(float{[*shape]} x) => ({outputs})", body, **CONSTANTS)
    inputs = {"x": random(*shape)}
    with noting_shaders() as shaders:
        model = ops.Model.load(path, device, precision)
        results = model.run(inputs)
    for actual, expected in zip(results.values(), onnx_runtime(path, inputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert relative_error(actual, expected) <= TOLERANCES[precision]
    stages = stages_of(model)
    return stages[next(n for n, name in enumerate(stages) if "Conv" in name) :], shaders


def is_planar(shaders):
    return True in values_of("dst_is_planar", shaders)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("body", [HEAD, "s = Conv(x, head, bias)  y = Sigmoid(s)"])
def test_the_last_layer_is_the_last_stage(body, precision, tmp_path):
    stages, shaders = run(tmp_path, body, precision, shape=(3, 8, 7, 9))
    assert (stages, is_planar(shaders)) == ([CONV], True)


@pytest.mark.parametrize("kernel", [*ALL_FAMILIES, SplitK(GEMM, 2)], ids=str)
def test_every_kind_of_kernel_can_do_so(kernel, tmp_path):
    is_depthwise = "depthwise" in str(kernel)
    body = "y = Conv<group=8>(x, depthwise, b)" if is_depthwise else "y = Conv(x, point, b)"
    with mock.patch("wgpu_ops.conv.op.choose_kernel", return_value=kernel):
        stages, shaders = run(tmp_path, body, "float16", device=ops.Device(features=[]))
    assert (stages, is_planar(shaders)) == ([CONV], True)


def test_scores_beyond_float16_are_kept(tmp_path):
    head = np.full((2, 8, 1, 1), 100, "f4")
    path = save(tmp_path / "net.onnx", "(float[1,8,3,3] x) => (y)", "y = Conv(x, head)", head=head)
    assert (
        ops.Model.load(path, precision="float16")(np.full((1, 8, 3, 3), 125, "f4")) == 1e5
    ).all()


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = Conv(x, w)", "y"),
        ("y = Conv<strides=[2,2]>(x, head)", "y"),
        ("y = ConvTranspose(x, up)", "y"),
        ("s = Conv(x, point)  y = Add(s, x)", "y"),
        ("y = Conv(x, point)  z = Conv(y, w)", "y, z"),
        ("y = Conv(x, point)  z = Relu(y)", "y, z"),
        ("s = Conv(x, point)  y = Transpose<perm=[0,1,3,2]>(s)", "y"),
        ("s = Conv(x, point)  y = Softmax<axis=1>(s)", "y"),
    ],
    ids=[
        "several taps",
        "strided",
        "transposed",
        "a residual",
        "an output that a layer reads",
        "a second reader",
        "another order",
        "not the last",
    ],
)
def test_other_results_are_still_moved(body, outputs, tmp_path):
    stages, shaders = run(tmp_path, body, outputs=outputs)
    assert (MOVE in stages, is_planar(shaders)) == (True, False)


def test_a_result_that_is_wanted_channels_last_is_only_cast(tmp_path):
    body = "s = Conv(x, point)  y = Transpose<perm=[0,2,3,1]>(s)"
    stages, shaders = run(tmp_path, body, "float16")
    assert (stages, is_planar(shaders)) == ([CONV], False)


@pytest.mark.parametrize(
    "end",
    [
        "y = Softmax(f)",
        "y = Concat<axis=1>(f, f)",
        "g = Flatten(x)  y = Concat<axis=1>(f, g)",
    ],
)
def test_later_nodes_read_the_channels_first(end, tmp_path):
    _, shaders = run(tmp_path, f"s = Conv(x, point)  f = Flatten(s)  {end}")
    assert is_planar(shaders)


def test_a_planar_result_is_not_placed_in_a_concatenation(tmp_path):
    """It is cut into rows as long as a pixel, so a band has the width that the layer expects."""
    body = """s = Conv(x, point)  f = Reshape(s, eights)  g = Reshape(x, eights)
        y = Concat<axis=1>(f, g)"""
    stages, shaders = run(tmp_path, body, shape=(3, 8, 7, 9))
    assert (stages, is_planar(shaders)) == ([CONV, "Cat"], True)


def test_it_reads_a_concatenation_that_two_layers_wrote_in_place(tmp_path):
    body = """r = Conv<pads=[1,1,1,1]>(x, w)  u = Conv(x, point)  j = Concat<axis=1>(r, u)
        y = Conv(j, wide)"""
    stages, shaders = run(tmp_path, body)
    assert (stages, is_planar(shaders)) == ([CONV] * 3, True)


def test_a_prologue_is_not_handed_to_a_kernel_that_lacks_one(tmp_path):
    def by_result(problem, target):
        return DIRECT if problem.dst.dtype == "float32" else REGISTERS

    body = "n = InstanceNormalization(x, b, b)  y = Conv(n, head)"
    with mock.patch("wgpu_ops.conv.op.choose_kernel", by_result):
        stages, shaders = run(tmp_path, body, "float16", device=ops.Device())
    assert values_of("prologue", shaders) != {None}
    assert stages == [CONV, CAST, MOVE]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max-work-per-submission": 2**16}, [CONV]),
        ({"max-storage-buffer-binding-size": 2**13}, [CONV, MOVE]),
    ],
    ids=["work", "bindings"],
)
def test_in_pieces_while_one_binding_holds_the_result(limits, expected, tmp_path):
    stages, shaders = run(tmp_path, HEAD, device=ops.Device(limits=limits), shape=(3, 8, 23, 21))
    assert stages == expected
    assert sum(shader.template.startswith("conv/") for shader in shaders) > 2


def test_tuning_tries_the_layer_as_it_will_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path))
    monkeypatch.setattr("wgpu_ops.conv.tuning.tuner.candidates", lambda *_: [REGISTERS])
    with ops.tune():
        assert run(tmp_path, HEAD, "float16", device=ops.Device())[0] == [CONV]


@pytest.mark.parametrize(
    ("after", "precision", "is_merged"),
    [
        # Windows are blended channels last and in the model's precision, so no copy follows.
        ("y = Identity(s)", "float16", False),
        ("f = Flatten(s)  p = Softmax(f)  n = Shape(s)  y = Reshape(p, n)", "float32", True),
    ],
)
def test_sliding_windows_blend_the_same_scores(after, precision, is_merged, tmp_path):
    path, x = convolutional(tmp_path, 3, features=8, after=after), random(2, 2, 9, 6, 11)
    with noting_shaders() as shaders:
        actual = ops.Model.load(path, precision=precision)(x, window=6, overlap=0.5, mirror=(1,))
    assert relative_error(actual, blended(oracle(path), x, 6, 0.5, (1,))) <= TOLERANCES[precision]
    assert is_planar(shaders) == is_merged
