"""Norms, gates and concatenations that the layers around them take over."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import FAMILIES
from tests.onnx_graphs import onnx_runtime, save, stages_of
from tests.reference import relative_error
from tests.support import (
    WEBGPU_DEFAULTS,
    assert_same_bits,
    keeping_limits,
    planning_as_a_gpu,
    random,
)
from wgpu_ops.conv.families.matrices import Blocks
from wgpu_ops.conv.families.matrix_patch import MatrixPatchTile
from wgpu_ops.conv.schemes.winograd import Winograd

GEMM, _, REGISTERS = FAMILIES
SHAPE = (2, 8, 18, 22)
CONSTANTS = {
    "w": (8, 8, 3, 3),
    "point": (8, 8, 1, 1),
    "up": (8, 8, 2, 2),
    "wide": (8, 16, 3, 3),
    "wider": (8, 24, 1, 1),
    "b": (8,),
    "c": (8,),
    "plane": (2, 8, 18, 22),
    "row": (22,),
    "scales": np.float32([1, 1, 2, 2]),
    "halves": np.float32([1, 1, 0.5, 0.5]),
}
CONV, NORM, POINT = "DirectConv2d", "InstanceNorm", "Conv(r, point)"
SAME = "Conv<pads=[1,1,1,1]>"
FIRST = f"a = {SAME}(x, w, b)"
NORMED = "n = InstanceNormalization(a, b, c) r = LeakyRelu(n)"
GROUPED = "n = GroupNormalization<num_groups=4>(a, b, c) s = Sigmoid(n) r = Mul(n, s)"
GATED = "m = GlobalAveragePool(a) e = Conv(m, point) g = Sigmoid(e) r = Mul(g, a)"
POOL = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"
JOINED = f"j = Concat<axis=1>(r, u) y = {SAME}(j, wide)"

# Winograd's method takes the layers of 3 × 3, and a tile the others.
CASES = {
    "both sides": (f"{FIRST} {NORMED} y = {SAME}(r, w)", [CONV, CONV]),
    "groups": (f"{FIRST} {GROUPED} y = {SAME}(r, w)", [CONV, CONV]),
    "pointwise after": (f"{FIRST} {GROUPED} y = {POINT}", [CONV, CONV]),
    "transposed after": (
        f"{FIRST} {NORMED} y = ConvTranspose<strides=[2,2]>(r, up, b)",
        [CONV, "ConvTranspose2d"],
    ),
    "strided after": (f"{FIRST} {NORMED} y = Conv<strides=[2,2]>(r, w)", [CONV, NORM, CONV]),
    "pointwise before": (f"a = Conv(x, point) {NORMED} y = {SAME}(r, w)", [CONV, NORM, CONV]),
    "neither side": (f"a = Conv(x, point) {NORMED} y = {POOL}(r)", [CONV, NORM, "Pool2d"]),
    "two readers": (f"{FIRST} {NORMED} t = {SAME}(r, w) y = Add(t, r)", [CONV, NORM, CONV]),
    "a residual in the norm": (
        f"{FIRST} n = InstanceNormalization(a, b, c) r = Add(n, a) y = {SAME}(r, w)",
        [CONV, NORM, CONV],
    ),
    "a residual before": (
        f"t = Conv(x, point) d = {SAME}(t, w) a = Add(d, t) {NORMED} y = {SAME}(r, w)",
        [CONV] * 3,
    ),
    "two norms": (
        f"{FIRST} {NORMED} t = InstanceNormalization(a, c, b) y = Add(t, r)",
        [CONV, NORM, NORM],
    ),
    "a gate": (f"{FIRST} {GATED} y = {POINT}", [CONV, "Mean", CONV, CONV]),
    "not by channel": (f"{FIRST} r = Mul(a, row) y = {POINT}", [CONV, "Arithmetic", CONV]),
    "a U-Net's level": (
        f"{FIRST} {NORMED} d = Conv<pads=[1,1,1,1], strides=[2,2]>(r, w)"
        f" u = ConvTranspose<strides=[2,2]>(d, up, b) {JOINED}",
        [CONV, NORM, CONV, "ConvTranspose2d", CONV],
    ),
    "pooled and resized": (
        f"a = Conv(x, point) {NORMED} d = {POOL}(r)"
        f' u = Resize<mode="linear">(d, "", scales) {JOINED}',
        [CONV, NORM, "Pool2d", "Resample", CONV],
    ),
    "resized from its band": (
        f'r = {SAME}(x, w) d = Resize<mode="linear">(r, "", halves)'
        f' u = Resize(d, "", scales) {JOINED}',
        [CONV, "Resample", "Resample", CONV],
    ),
    # The second would read the buffer that it writes.
    "a dense block": (f"r = {SAME}(x, w) u = {SAME}(r, w) {JOINED}", [CONV, CONV, "Cat", CONV]),
    "one part twice": (
        f"r = Conv(x, point) u = {SAME}(x, w) j = Concat<axis=1>(r, u, r) y = Conv(j, wider)",
        [CONV, CONV, "Cat", CONV],
    ),
    "a constant part": (f"r = {SAME}(x, w) u = Relu(plane) {JOINED}", [CONV, "Cat", CONV]),
    "the output": (f"r = {SAME}(x, w) u = Conv(x, point) y = Concat<axis=1>(r, u)", [CONV, CONV]),
    "along the height": (
        f"r = {SAME}(x, w) u = Conv(x, point) y = Concat<axis=2>(r, u)",
        [CONV, CONV, "Cat"],
    ),
}


def saved(tmp_path, body, shape=SHAPE, **more):
    words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    signature = f"(float[{','.join(map(str, shape))}] x) => (float[] y)"
    return save(tmp_path / "model.onnx", signature, body, opset=21, **used | more)


def choosing(*kernels):
    def first_that_suits(problem, target):
        return next(each for each in kernels if each.suits(problem, target.limits))

    return mock.patch("wgpu_ops.conv.op.choose_kernel", first_that_suits)


def run(path, x, device, *kernels, precision="float32"):
    """Return the result, its error, and the stages but for changes of layout and type."""
    with choosing(*kernels), keeping_limits(device):
        model = ops.Model.load(path, device, precision, fast_math=True)
        result = model(x)
    assert_same_bits(model(x), result)
    stages = [name for name in stages_of(model) if name not in ("Permute", "Cast")]
    return result, relative_error(result, onnx_runtime(path, {"x": x})[0]), stages


@pytest.mark.parametrize(("index", "name"), [*enumerate(CASES)], ids=[*CASES])
def test_fewer_stages_give_the_same_result(index, name, tmp_path):
    (body, expected), tile = CASES[name], (GEMM, REGISTERS)[index % 2]
    device = planning_as_a_gpu() if index % 2 else ops.Device()
    _, error, stages = run(saved(tmp_path, body), random(*SHAPE), device, Winograd(tile), tile)
    assert stages == expected
    assert error <= 1e-4


@pytest.mark.driver
@pytest.mark.parametrize("name", ["both sides", "pointwise after", "a U-Net's level"])
def test_in_float16_under_default_limits(name, tmp_path):
    device = ops.Device(limits=WEBGPU_DEFAULTS, features=[])
    path, kernels = saved(tmp_path, CASES[name][0]), (Winograd(REGISTERS), REGISTERS)
    _, error, stages = run(path, random(*SHAPE), device, *kernels, precision="float16")
    assert stages == CASES[name][1]
    assert error <= 2e-3


@pytest.mark.parametrize(
    "limits",
    [
        {"max-storage-buffer-binding-size": 2**16, "max-compute-invocations-per-workgroup": 32},
        {"max-work-per-submission": 2**19},
        {"max-compute-workgroups-per-dimension": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["groups", "a gate", "a U-Net's level"])
def test_in_pieces(name, limits, tmp_path):
    shape, device = (3, 8, 26, 22), ops.Device(limits=limits)
    # Samples that differ, so that a piece cannot pass with another's statistics.
    x = random(*shape) * np.float32([1, 5, 0.2]).reshape(3, 1, 1, 1)
    path = saved(tmp_path, CASES[name][0], shape)
    _, error, stages = run(path, x, device, Winograd(REGISTERS), REGISTERS)
    assert error <= 1e-4
    assert stages == CASES[name][1] or "Cat" in stages


@pytest.mark.driver
@pytest.mark.parametrize(
    ("channels", "limits"), [(8, {}), (12, {}), (32, {"max-work-per-submission": 2**22})], ids=str
)
def test_winograd_in_depth_takes_both_sides(channels, limits, tmp_path):
    conv, shape = "Conv<pads=[1,1,1,1,1,1]>", (2, channels, 7, 10, 13)
    body = f"a = {conv}(x, w, b) {NORMED} y = {conv}(r, w)"
    path = saved(
        tmp_path, body, shape, w=(channels, channels, 3, 3, 3), b=(channels,), c=(channels,)
    )
    x = random(*shape) * np.float32([1, 5]).reshape(2, 1, 1, 1, 1)
    _, error, stages = run(path, x, ops.Device(limits=limits), Winograd(REGISTERS, is_deep=True))
    assert (stages, error <= 1e-4) == (["DirectConv3d"] * 2, True)


@pytest.mark.driver
@pytest.mark.parametrize("is_deep", [False, True])
def test_gathered_statistics_are_stable_far_from_zero(is_deep, tmp_path):
    shape, identity = (1, 8, 6, 40, 40), np.zeros((8, 8, 3, 3, 3), "f4")
    identity[range(8), range(8), 1, 1, 1] = 1
    body = "a = Conv<pads=[1,1,1,1,1,1]>(x, w, far) y = InstanceNormalization(a, one, zero)"
    lists = {n: np.full(8, v, "f4") for n, v in (("far", 1000), ("one", 1), ("zero", 0))}
    x, path = random(*shape), saved(tmp_path, body, shape, w=identity, **lists)
    with choosing(Winograd(REGISTERS, is_deep)):
        model = ops.Model.load(path, ops.Device(), fast_math=True)
        actual = model(x)
    assert any("variance" in node.written for node in model._runner.plans.latest.nodes)
    axes, exact = {"axis": (2, 3, 4), "keepdims": True}, x.astype("f8")
    expected = (exact - exact.mean(**axes)) / np.sqrt(exact.var(**axes) + 1e-5)
    # A step of float32 at 1000 is 6e-5.
    assert np.abs(actual - expected).max() < 3e-4


def test_gathered_statistics_hold_the_largest_variances(tmp_path):
    path = saved(tmp_path, f"a = {SAME}(x, w) y = InstanceNormalization(a, b, c)")
    x = random(*SHAPE)
    with choosing(Winograd(REGISTERS)):
        model = ops.Model.load(path, ops.Device(), fast_math=True)
        spread = onnx_runtime(saved(tmp_path, f"y = {SAME}(x, w)"), {"x": x})[0].std()
        assert relative_error(model(x * np.float32(3e18 / spread)), model(x)) <= 1e-4


def test_a_thin_skip_does_not_keep_its_concatenation_alive(tmp_path):
    body = (
        f"r = Conv(x, thin) a = Conv(x, out) d = {SAME}(a, big) e = {SAME}(d, big) t = Add(e, a)"
        " m = Conv(t, back) u = Conv(m, out) j = Concat<axis=1>(r, u) y = Conv(j, last)"
    )
    shapes = {"thin": (4, 8), "out": (32, 8), "back": (8, 32), "last": (4, 36)}
    weights = {name: (*shape, 1, 1) for name, shape in shapes.items()}
    path = saved(tmp_path, body, big=(32, 32, 3, 3), **weights)
    _, error, stages = run(path, random(*SHAPE), ops.Device(), REGISTERS)
    assert (stages[-2:], error <= 1e-4) == (["Cat", CONV], True)


@pytest.mark.driver
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_an_empty_window_is_normalised_to_the_bias(precision, tmp_path):
    """Its variance is 0, so a mean that is not that of the stored values would be blown up."""
    body = f"d = {SAME}(x, w, b) a = Exp(d) y = InstanceNormalization(a, b, c)"
    path, bias = saved(tmp_path, body, c=np.arange(8, dtype="f4")), np.arange(8).reshape(8, 1, 1)
    x, kernel = np.zeros(SHAPE, "f4"), Winograd(REGISTERS)
    with choosing(kernel):
        result = ops.Model.load(path, ops.Device(), precision, fast_math=True)(x)
    np.testing.assert_array_equal(result, np.broadcast_to(bias, SHAPE))


@pytest.mark.driver
def test_a_nan_spoils_its_own_sample_alone(tmp_path):
    x = random(*SHAPE)
    x[1, 3, 17, 21] = np.nan
    with choosing(Winograd(REGISTERS)):
        result = ops.Model.load(saved(tmp_path, CASES["both sides"][0]), fast_math=True)(x)
    assert np.isfinite(result[0]).all()
    assert np.isnan(result[1]).all()


def test_tuning_tries_the_convolution_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path))
    monkeypatch.setattr("wgpu_ops.conv.tuning.tuner.candidates", lambda *_: [REGISTERS])
    path, x = saved(tmp_path, CASES["a gate"][0]), random(*SHAPE)
    with ops.tune():
        result = ops.Model.load(path, ops.Device())(x)
    assert relative_error(result, onnx_runtime(path, {"x": x})[0]) <= 1e-5


@pytest.mark.dawn
@pytest.mark.parametrize("limits", [{}, {"max-work-per-submission": 2**19}], ids=str)
def test_matrix_units_gather_too(limits, tmp_path):
    device = ops.Device(limits=limits)
    tile = MatrixPatchTile.of(Blocks(2, 2, 2, 1, 1), device._target.matrix_shape)
    path = saved(tmp_path, f"{FIRST} n = GroupNormalization<num_groups=4>(a, b, c) y = Relu(n)")
    with mock.patch("wgpu_ops.graph.passes.norms.MomentsOp.plan", side_effect=AssertionError):
        _, error, stages = run(path, random(*SHAPE), device, tile, precision="float16")
    assert (stages, error <= 2e-3) == ([CONV, "GroupNorm"], True)
