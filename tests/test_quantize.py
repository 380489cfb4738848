"""`quantize` and `dequantize`, against NumPy's float32 bit for bit."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import assert_same_bits, random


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
    quantised = ops.quantize(real, ops.Quantization(scales), "int8", axis=given, device=device)
    expected = as_acl_does(real, spread, 0, "i1")
    assert_same_bits(quantised.numpy(), expected)
    assert_same_bits(ops.dequantize(quantised, axis=given).numpy(), expected * spread)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.quantize(np.ones(2), ops.Quantization(1), "i1"), "src is float64"),
        (lambda: ops.quantize([1], None, "i1"), "quantization is None"),
        (lambda: ops.quantize([1], ops.Quantization(1), "i2"), "expected uint8 or int8"),
        (lambda: ops.quantize([1], ops.Quantization(1), "i1", axis=1), "axis is 1"),
        (lambda: ops.quantize([1], ops.Quantization([1, 2]), "i1"), "no such axis"),
        (lambda: ops.quantize(random(2, 2), ops.Quantization([1, 2]), "i1"), "Pass axis="),
        (lambda: ops.dequantize(np.int8([1])), "src has no scale"),
        (lambda: ops.Quantization(-0.5), "positive"),
        (lambda: ops.Quantization(1e-50), "float32"),
    ],
)
def test_rejection(call, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        call()
