"""`quantize` and `dequantize`, against NumPy's float32 bit for bit."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import assert_same_bits, random

pytestmark = pytest.mark.driver


def as_acl_does(real, scales, zero_point, dtype):
    with np.errstate(over="ignore"):
        steps = np.nan_to_num(np.float32(real) / np.float32(scales)).astype(float)
    levels = np.sign(steps) * np.floor(np.abs(steps) + 0.5) + zero_point
    return np.clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize(("dtype", "zero_point"), [("u1", 120), ("i1", -3)])
@pytest.mark.parametrize("scale", [1, 0.1, 0.0123, 7e-20, 3e30])
def test_ties_and_their_neighbours(scale, dtype, zero_point):
    ties = np.float32(np.arange(-140.5, 141) * scale)
    near = (ties.view(np.int32)[:, np.newaxis] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    real = np.float32([*near.flat, 0, -0.0, 1e-42, 3e38, np.inf, -np.inf, np.nan])
    quantised = ops.quantize(real, ops.Quantization(scale, zero_point), dtype)
    expected = as_acl_does(real, scale, zero_point, dtype)
    assert_same_bits(quantised.numpy(), expected)
    back = (expected.astype(np.float32) - zero_point) * np.float32(scale)
    assert_same_bits(ops.dequantize(quantised).numpy(), back)


@pytest.mark.parametrize("binding", [None, 256])
@pytest.mark.parametrize(("axis", "given"), [(0, None), (2, None), (1, 1), (2, -1)])
def test_a_scale_for_each_channel(axis, given, binding):
    device = ops.Device(limits=binding and {"max-storage-buffer-binding-size": binding})
    real = random(3, 7, 101).astype(np.float16)
    scales = np.linspace(0.01, 0.05, real.shape[axis])
    spread = np.float32(scales).reshape(-1, *[1] * (2 - axis))
    quantised = ops.quantize(real, ops.Quantization(scales, axis=given), "int8", device=device)
    expected = as_acl_does(real, spread, 0, "i1")
    assert_same_bits(quantised.numpy(), expected)
    assert_same_bits(ops.dequantize(quantised).numpy(), expected * spread)


def ones(shape, axis):
    scales = ops.Quantization([0.1, 0.2, 0.5], axis=axis)
    return ops.quantize(np.ones(shape, np.float32), scales, "int8")


def convolve_ones(configured, **replacement):
    src = ops.quantize(np.ones((1, 3, 3, 4), np.float32), ops.Quantization(0.1), "int8")
    conv = ops.DirectConv2d()
    info = ops.ConvInfo(weights_layout="HWOI", dst_quantization=ops.Quantization(1))
    conv.configure(src, configured, info=info)
    return conv.run(**replacement).numpy().ravel().tolist()


def test_the_scales_keep_their_axis():
    for tensor in ones((3, 3, 3), 1), ones((3, 3), -1), ones((2, 3, 3), 1).reshape((2, 1, 3, 3)):
        np.testing.assert_allclose(ops.dequantize(tensor), 1, rtol=1e-6)
    assert convolve_ones(ones((3, 3, 3, 4), 2)) == [36, 36, 36]
    with pytest.raises(ops.ValidationError, match="was configured as"):
        convolve_ones(ones((3, 3, 3, 4), 2), weights=ones((3, 3, 3, 4), 0))


@pytest.mark.quick
def test_parameters_as_onnx_stores_them():
    assert ops.Quantization(np.array(0.1, "f4"), np.array(3, "u1")) == ops.Quantization(0.1, 3)
    assert ops.Quantization([1, 2], np.int8([0, 0])) == ops.Quantization([1, 2])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.quantize(np.ones(2), ops.Quantization(1), "i1"), "src is float64"),
        (lambda: ops.quantize([1], None, "i1"), "quantization is None"),
        (lambda: ops.quantize([1], ops.Quantization(1), "i2"), "expected uint8 or int8"),
        (lambda: ops.quantize([1], ops.Quantization(1, axis=1), "i1"), "no axis 1"),
        (lambda: ops.quantize([1], ops.Quantization([1, 2]), "i1"), "neither end"),
        (lambda: ops.quantize(random(2, 2), ops.Quantization([1, 2]), "i1"), "both ends"),
        (lambda: ops.dequantize(np.int8([1])), "src has no scale"),
        (lambda: ops.Quantization(-0.5), "positive"),
        (lambda: ops.Quantization(1e-50), "float32"),
        (lambda: ops.Quantization(10**400), "float32"),
        (lambda: ops.Quantization([1] * 300 + [0]), "scale holds 0;"),
        (lambda: ops.Quantization([1, 2], [0, 1]), "one for all channels"),
        (lambda: ops.quantize(ones((2, 3), None), ops.Quantization(1), "i1"), "Use dequantize"),
        (lambda: ones((2, 3), None).reshape((3, 2)), "must keep it"),
        (lambda: ops.pad(ones((3, 3), 0), [(1, 1), (0, 0)]), "scales along axis 0"),
        (lambda: convolve_ones(ones((3, 3, 3, 4), None)), "along H of HWOI; expected O"),
    ],
)
def test_rejection(call, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        call()
