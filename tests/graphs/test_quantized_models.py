"""Models that ONNX Runtime's quantiser writes, and how much of them stays in 8 bits."""

import dataclasses
import pickle

import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import onnx_runtime, optimized_by_onnx_runtime, save, stages_of
from tests.support import planning_as_a_gpu, random
from wgpu_ops.onnx.nodes import OnnxNode

# After tests.onnx_graphs, which switches its telemetry off.
from onnxruntime import quantization  # isort: skip

SHAPE = 2, 3, 16, 16
# The averages have odd counts, since those of even ones are often ties, which noise would decide.
NETWORK = """
    a = Conv<pads=[1,1,1,1]>(x, stem, bias)  b = Relu(a)
    c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
    d = Conv<pads=[1,1,1,1], group=16>(c, depthwise)  e = Add(d, c)  f = Relu(e)
    g = Sigmoid(f)  h = Mul(g, f)  i = Concat<axis=1>(h, c)
    j = AveragePool<kernel_shape=[3,3], strides=[2,2]>(i)
    k = Conv(j, point, shift)  l = LeakyRelu<alpha=0.1>(k)  m = GlobalAveragePool(l)
    n = Flatten(m)  o = Gemm<transB=1>(n, dense, addend)  y = MatMul(o, last)
"""
WEIGHTS = {
    "stem": random(16, 3, 3, 3) / 4,
    "bias": random(16) / 4,
    "depthwise": random(16, 1, 3, 3) / 3,
    "point": random(16, 32, 1, 1) / 4,
    "shift": random(16, seed=1) / 4,
    "dense": random(16, 16) / 3,
    "addend": random(16, seed=2) / 4,
    "last": random(16, 16, seed=1) / 3,
}
X = random(*SHAPE) * np.float32([1, 2]).reshape(2, 1, 1, 1)
INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
# Without VNNI, ONNX Runtime's products of full 8-bit weights saturate.
EXACT = {"reduce_range": True}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self._feeds = [{"x": x}]

    def get_next(self):
        return self._feeds.pop() if self._feeds else None


@pytest.fixture
def path(tmp_path):
    return save(
        tmp_path / "net.onnx", "(float[2,3,16,16] x) => (float[2,16] y)", NETWORK, **WEIGHTS
    )


def results_of(model):
    return [node.instance.infos["dst"] for node in model._runner.plans.latest.nodes]


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QDQ", INT8, True), ("QDQ", UINT8, False), ("QOperator", UINT8, True)],
    ids=str,
)
def test_a_static_quantisation_stays_in_8_bits(path, form, activations, per_channel):
    options = {"per_channel": per_channel, "activation_type": activations, **EXACT}
    quantization.quantize_static(
        path, path, Calibration(X), quantization.QuantFormat[form], **options
    )
    model, (expected,) = ops.Model.load(path), onnx_runtime(path, {"x": X})
    step = np.diff(np.unique(expected)).min()
    assert np.ptp(expected) > 100 * step
    # A tie that an earlier layer rounds the other way can move a result by one step.
    np.testing.assert_allclose(model(X), expected, rtol=0, atol=1.01 * step)
    floats = [info.shape for info in results_of(model) if info.dtype.kind == "f"]
    assert floats == [(2, 3, 3, 32), (2, 1, 1, 16), (2, 16)]  # two averages, and the output
    assert len(stages_of(model)) <= 18


@pytest.mark.parametrize("is_optimized", [False, True])
def test_a_dynamic_quantisation_multiplies_integers(path, is_optimized):
    quantization.quantize_dynamic(path, path, weight_type=UINT8, **EXACT)
    if is_optimized:
        assert "DynamicQuantizeMatMul" in optimized_by_onnx_runtime(path)
    model, (expected,) = ops.Model.load(path), onnx_runtime(path, {"x": X})
    np.testing.assert_allclose(model(X), expected, rtol=0, atol=np.ptp(expected) / 255)
    assert [info.dtype for info in results_of(model)].count(np.int32) == 5


def quantized_layer(tmp_path, layer, shape, **constants):
    """`layer` makes the floats `r` from `a`, which is x dequantised, and from the weights `b`."""
    body = f"""a = DequantizeLinear(x, xs, xz)  b = DequantizeLinear<axis=0>(w, ws, wz)
        {layer}  y = QuantizeLinear(r, ys, yz)"""
    # With powers of two the floats are exact, and so are the ties.
    constants = {
        "xs": np.float32(2**-4),
        "xz": np.uint8(131),
        "w": (random(8, 4, 3, 3) * 9).astype("i1"),
        "ws": np.float32(2) ** -np.arange(8, dtype="f4").clip(3, 6),
        "wz": np.zeros(8, "i1"),
        "ys": np.float32(2**-2),
        "yz": np.uint8(100),
    } | constants
    signature = f"(uint8{[*shape]} x) => (y)"
    path = save(tmp_path / "layer.onnx", signature, body, **constants)
    x = (131 + 30 * random(*shape)).clip(0, 255).astype("u1")
    model, (expected,) = ops.Model.load(path), onnx_runtime(path, {"x": x})
    assert len(np.unique(expected)) > 8
    np.testing.assert_array_equal(model(x), expected, strict=True)
    return any(info.dtype.kind == "f" for info in results_of(model))


IMAGE, SAME = (2, 4, 6, 5), "Conv<pads=[1,1,1,1]>"
MATRIX = {"w": (random(8, 12) * 9).astype("i1")}
BIAS = {"c": np.arange(8, dtype="f4") / 4 - 1}
BOUNDS = {"low": np.float32(-1.125), "high": np.float32(5.875)}


@pytest.mark.parametrize(
    ("layer", "shape", "constants"),
    [
        (f"r = {SAME}(a, b, c)", IMAGE, BIAS),
        (f"s = {SAME}(a, b)  r = Relu(s)", IMAGE, {"yz": np.int8(-20)}),
        (f"s = {SAME}(a, b)  r = Clip(s, low, high)", IMAGE, BOUNDS),
        (f"s = {SAME}(a, b)  r = Clip(s, low, high)", IMAGE, BOUNDS | {"high": np.finfo("f4").max}),
        (f"s = {SAME}(a, b)  r = MaxPool<kernel_shape=[2,2]>(s)", IMAGE, {}),
        ("r = Gemm<transB=1>(a, b, c)", (9, 12), MATRIX | BIAS),
        ("r = MatMul(a, b)", (2, 5, 8), MATRIX | {"ws": np.float32(2**-5), "wz": np.int8(3)}),
        (f"s = {SAME}(a, b)  r = Concat<axis=1>(a, s, a)", IMAGE, {}),
        ("r = Resize(a, , twice)", IMAGE, {"twice": np.float32([1, 1, 2, 2])}),
        ("r = Add(a, a)", IMAGE, {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_layer_in_8_bits_rounds_as_its_floats_would(tmp_path, layer, shape, constants):
    assert not quantized_layer(tmp_path, layer, shape, **constants)


@pytest.mark.parametrize(
    ("layer", "shape", "constants"),
    [
        (f"r = {SAME}(a, b)", IMAGE, {"wz": np.arange(8, dtype="i1")}),
        (f"r = {SAME}(a, b)", IMAGE, {"ws": np.float32([0, *[2**-5] * 7])}),
        (f"r = {SAME}(a, b, c)", IMAGE, {"c": np.float32([2**30, *[0] * 7])}),
        ("r = MatMul(a, b)", (9, 8), MATRIX),  # whose scales run along the terms
        ("r = Gemm<transB=1, alpha=0.5>(a, b, c)", (9, 12), MATRIX | BIAS),
        ("r = AveragePool<kernel_shape=[2,2], pads=[1,1,1,1], count_include_pad=1>(a)", IMAGE, {}),
    ],
    ids=["zero points", "a dead channel", "a huge bias", "axis", "alpha", "padding"],
)
def test_what_the_kernels_cannot_take_computes_in_floats(tmp_path, layer, shape, constants):
    assert quantized_layer(tmp_path, layer, shape, **constants)


def test_a_sum_that_could_overflow_int32_computes_in_floats(tmp_path):
    long = {"w": np.full((8, 70_000), 127, "i1"), "wz": np.full(8, -128, "i1"), "xz": np.uint8(0)}
    scales = {"ws": np.arange(8, 16, dtype="f4") / 2**13, "ys": np.float32(2**11)}
    assert quantized_layer(tmp_path, "r = Gemm<transB=1>(a, b)", (3, 70_000), **long, **scales)


def test_a_bias_finer_than_the_sums_is_not_rounded_to_them(tmp_path):
    coarse = {"xs": np.float32(1), "ws": np.ones(8, "f4"), "w": np.eye(8, 12, dtype="i1")}
    assert quantized_layer(tmp_path, "r = Gemm<transB=1>(a, b, c)", (9, 12), **coarse, **BIAS)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("r = AveragePool(a)", "AveragePool 'r': Required attribute 'kernel_shape'"),
        ('s = Conv(a, b)  r = Clip<min="none">(s)', "Clip 'r': Unrecognized attribute: min"),
    ],
)
def test_an_invalid_node_is_refused_and_not_merged(tmp_path, layer, message):
    with pytest.raises(ops.ValidationError, match=message):
        quantized_layer(tmp_path, layer, IMAGE)


def test_a_merged_node_keeps_its_bounds_when_pickled():
    proto = onnx.helper.make_node("QLinearConv", [], ["y"])
    node = dataclasses.replace(OnnxNode.of(proto, 18), extras={"bounds": (0, 6)})
    assert pickle.loads(pickle.dumps(node)).attributes["bounds"] == (0, 6)


def test_a_product_whose_scales_are_a_row_of_a_matrix(tmp_path):
    levels = {"s": np.float32(2**-4), "z": np.uint8(131), "wz": np.zeros((1, 12), "i1")}
    scales = np.float32(2) ** -np.arange(12, dtype="f4").clip(4, 6)[None]
    body = "y = QLinearMatMul(x, s, z, w, ws, wz, s, z)"
    path = save(tmp_path / "m.onnx", "(uint8[3,8] x) => (y)", body, ws=scales, **levels, **MATRIX)
    x = (131 + 30 * random(3, 8)).astype("u1")
    np.testing.assert_array_equal(ops.Model.load(path)(x), onnx_runtime(path, {"x": x})[0])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_linear_resize_of_8_bits_rounds_as_onnx_runtimes(tmp_path, dtype):
    def resizing(*scales):
        signature, body = f"({dtype}[1,3,9,10] x) => (y)", 'y = Resize<mode="linear">(x, , by)'
        return save(tmp_path / "m.onnx", signature, body, by=np.float32([1, 1, *scales]))

    x = np.random.default_rng(0).integers(0, 256, (1, 3, 9, 10), "u1").view(dtype)
    (expected,) = onnx_runtime(path := resizing(2, 4), {"x": x})
    np.testing.assert_array_equal(ops.Model.load(path)(x), expected, strict=True)
    # These weights are inexact in float32, which must not lower a flat region by one.
    flat = np.broadcast_to(np.uint8([255, 129, 127]).view(dtype)[:, None, None], x.shape)
    resized = ops.Model.load(resizing(7, 3))(flat)
    np.testing.assert_array_equal(resized, np.broadcast_to(flat[..., :1, :1], resized.shape))


@pytest.mark.parametrize("is_a_gpu", [False, True])
@pytest.mark.parametrize("zeros", ["constants", "inputs"])
def test_integer_sums_are_exact_beyond_float32(tmp_path, zeros, is_a_gpu):
    rng = np.random.default_rng(0)
    x, w = rng.integers(200, 256, (2, 3, 2001), "u1"), rng.integers(-128, -90, (2001, 12), "i1")
    given = {"xz": np.uint8(3), "wz": np.arange(12, dtype="i1")}
    inputs = {"x": x} | (given if zeros == "inputs" else {})
    signature = (
        "(uint8[2,3,2001] x, uint8 xz, int8[12] wz)"
        if inputs.keys() & given
        else "(uint8[2,3,2001] x)"
    )
    constants = {name: value for name, value in given.items() if name not in inputs}
    path = save(
        tmp_path / "m.onnx",
        f"{signature} => (y)",
        "y = MatMulInteger(x, w, xz, wz)",
        w=w,
        **constants,
    )
    expected = (x.astype(int) - 3) @ (w.astype(int) - given["wz"])
    assert np.any(expected.astype("f4") != expected)
    model = ops.Model.load(path, planning_as_a_gpu() if is_a_gpu else None)
    np.testing.assert_array_equal(model.run(inputs)["y"], expected.astype("i4"), strict=True)


@pytest.mark.parametrize(("channels", "columns", "groups"), [(3, 16, 1), (16, 16, 16), (32, 6, 1)])
def test_a_gpus_kernels_give_integer_sums_too(tmp_path, channels, columns, groups):
    w = (128 + 20 * random(columns, channels // groups, 3, 3)).astype("u1")
    body = f"""q, s, z = DynamicQuantizeLinear(x)
        y = ConvInteger<pads=[1,1,1,1], group={groups}>(q, w, z, wz)"""
    shape = [2, channels, 20, 18]
    path = save(tmp_path / "m.onnx", f"(float{shape} x) => (y)", body, w=w, wz=np.uint8(125))
    x = random(*shape)
    (expected,) = onnx_runtime(path, {"x": x})
    np.testing.assert_array_equal(ops.Model.load(path, planning_as_a_gpu())(x), expected)
