"""ONNX Runtime's own operators, against itself."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, onnx_runtime, optimized_by_onnx_runtime, save
from tests.support import random

MS = "com.microsoft"
TOKENS, IMAGE = "float[2,6,8] x, float[2,6,8] z", "float[2,8,5,6] x, float[2,8,5,6] z"
CONSTANTS = {"w": (8, 8, 3, 3), "b": (8,), "c": (8,), "m": (8, 8)}


def fused_conv(activation, numbers=""):
    numbers = numbers and f", activation_params={numbers}"
    return f'y = {MS}.FusedConv<pads=[1,1,1,1], activation="{activation}"{numbers}>(x, w, b, z)'


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, fused_conv("Relu")),
        (IMAGE, fused_conv("Clip", "[-1.0, 6.0]")),
        (IMAGE, fused_conv("HardSigmoid", "[0.1, 0.4]")),
        (IMAGE, fused_conv("LeakyRelu", "[0.3]")),
        (
            "float[8,5] x",
            f'y = {MS}.FusedGemm<transA=1, activation="Elu", activation_alpha=2.0>(x, m, b)',
        ),
        (TOKENS, f"y = {MS}.FusedMatMul<transB=1, alpha=0.5>(x, z)"),
        (TOKENS, f"y = {MS}.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, z)"),
        (TOKENS, f"y = {MS}.Gelu(x)"),
        (TOKENS, f"y = {MS}.BiasGelu(x, b)"),
        (TOKENS, f"y = {MS}.FastGelu(x, b)"),
        (TOKENS, f"y = {MS}.QuickGelu(x)"),
        (TOKENS, "y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, b)"),
        (
            TOKENS,
            f"n, , , s = {MS}.SkipLayerNormalization<epsilon=0.1>(x, z, b, c, b)  y = Mul(n, s)",
        ),
    ],
    ids=lambda each: each[:60],
)
def test_a_fused_operator(tmp_path, inputs, body):
    agreeing_model(save(tmp_path / "m.onnx", f"({inputs}) => (float[] y)", body, **CONSTANTS))


def test_an_old_opset_that_the_optimiser_gave_a_layer_norm(tmp_path):
    body = """u = ReduceMean<axes=[-1]>(x)  d = Sub(x, u)  q = Pow(d, two)
        v = ReduceMean<axes=[-1]>(q)  e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, b)
        y = Add(s, c)"""
    constants = CONSTANTS | {"two": np.float32(2), "eps": np.float32(1e-5)}
    path = save(tmp_path / "m.onnx", "(float[2,6,8] x) => (float[] y)", body, 13, **constants)
    assert optimized_by_onnx_runtime(path) == {"LayerNormalization"}
    agreeing_model(path)


def test_a_detector_that_the_optimiser_wrote(brain):
    path = brain.parent / "other/mnv3_detection_opt.onnx"
    x = random(1, 3, 224, 224)
    model = ops.Model.load(path)
    inputs = {model.inputs[0].name: x}
    for actual, expected in zip(
        model.run(inputs).values(), onnx_runtime(path, inputs), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


LEVELS = {
    "s": np.float32(0.031),
    "z": np.uint8(117),
    "t": np.float32(0.047),
    "u": np.uint8(90),
    "fine": np.float32(1 / 256),
    "none": np.uint8(0),
    "w": (random(6, 8) * 20).astype("i1"),
    "ws": np.linspace(0.002, 0.004, 8, dtype="f4"),
    "wz": np.arange(8, dtype="i1"),
    "sums": np.int32([500]),
    "mask": random(2, 6) > 0,
}


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ([2, 6], "QLinearSoftmax<axis=-1, opset=13>(x, s, z, fine, none)"),
        ([2, 3, 2], "QLinearSoftmax<axis=1, opset=11>(x, s, z, fine, none)"),
        ([2, 6], "QLinearWhere(mask, x, s, z, x, t, u, t, z)"),
        ([2, 6], "QGemm<alpha=2.0>(x, s, z, w, ws, wz, sums, t, u)"),
        ([2, 6], "QGemm(x, s, z, w, ws, wz)"),
        ([2, 6], "MatMulIntegerToFloat(x, w, s, ws, z, wz, ws)"),
        ([1, 4, 7], "QLinearAveragePool<kernel_shape=[3], pads=[1,1]>(x, s, z, t, u)"),
    ],
    ids=str,
)
def test_a_quantised_operator(tmp_path, shape, call):
    result = "uint8" if call.endswith((" u)", " z)", " none)")) else "float"
    signature = f"(uint8{shape} x) => ({result}[] y)"
    path = save(tmp_path / "m.onnx", signature, f"y = {MS}.{call}", **LEVELS)
    x = (117 + 30 * random(*shape)).clip(0, 255).astype("u1")
    actual, (expected,) = ops.Model.load(path)(x), onnx_runtime(path, {"x": x})
    assert len(np.unique(expected)) > 5
    np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"y = {MS}.FusedConv(x)", "too few or too many inputs"),
        (f"y = {MS}.Gelu(x, x, x)", "too few or too many inputs"),
        (fused_conv("Mish"), "activation is 'Mish'"),
        (f"y = {MS}.FusedGemm(x, m)", "its activation is missing"),
        (f"y = {MS}.NhwcMaxPool(x)", "made it for one CPU"),
        (f"y = {MS}.Attention(x, m, b)", "no such operator"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, body, message):
    path = save(tmp_path / "m.onnx", f"({IMAGE}) => (float[] y)", body, **CONSTANTS)
    with pytest.raises(ops.ValidationError, match=message):
        ops.Model.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("QLinearAveragePool<kernel_shape=3>(x, s, z, t, u)", "type INT; expected INTS"),
        ("QLinearAveragePool(x, s, z, t, u)", "its kernel_shape is missing"),
        ("QLinearGlobalAveragePool(x, ws, z, t, u)", "must have one scale"),
        ('QLinearLeakyRelu<alpha="a">(x, s, z, t, u)', "type STRING; expected FLOAT"),
        ("QLinearConcat<axis=1.0>(t, u, x, s, z)", "type FLOAT; expected INT"),
        ("QLinearConcat<axis=1>(t, u, x, s)", "needs a constant scale and zero point"),
        ("QLinearAdd(x, s, z, ws, s, z, t, u)", "input is float32 .* expected integers"),
        ("QLinearAdd(x, z, s, x, s, z, t, u)", "zero point is float32; expected integers"),
        ("QGemm(x, s, z, w, ws, wz, , t)", "both a scale and a zero point"),
    ],
)
def test_a_malformed_quantised_operator_is_refused(tmp_path, call, message):
    signature = "(uint8[1,8,8] x) => (uint8[] y)"
    path = save(tmp_path / "m.onnx", signature, f"y = {MS}.{call}", **LEVELS)
    with pytest.raises(ops.ValidationError, match=message):
        ops.Model.load(path)
