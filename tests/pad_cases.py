"""Pad's oracle, and the one way in which a pad is checked."""

import numpy as np

import wgpu_ops as ops
from tests.support import assert_keeps_limits, assert_same_bits, plan_of, poisoned, random_bits

MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]
SCIPY_MODES = dict(zip(MODES, ["constant", "mirror", "reflect", "nearest", "wrap"], strict=True))


def numpy_pad(array, amounts, mode, value=0):
    """`numpy.pad` by the positive amounts, then a crop by the negative ones."""
    amounts = np.broadcast_to(amounts, (array.ndim, 2))
    options = {"constant_values": value} if mode == "constant" else {}
    padded = np.pad(array, np.maximum(amounts, 0), mode, **options)
    crops = np.maximum(-amounts, 0)
    return padded[tuple(slice(a, n - b) for n, (a, b) in zip(padded.shape, crops, strict=True))]


def check(shape, dtype, amounts, mode, device):
    """Pad random bits, NaN payloads among them, into poisoned memory. Return the plan."""
    array = random_bits(shape, dtype)
    expected = numpy_pad(array, amounts, mode, 1)
    dst = poisoned(ops.TensorInfo(expected.shape, dtype), device)
    operator = ops.Pad()
    operator.configure(
        ops.Tensor.from_numpy(array, device=device), dst, ops.PadInfo(amounts, mode, 1)
    )
    assert_keeps_limits(plan_of(operator), device._target.limits)
    assert_same_bits(operator.run().numpy(), expected)
    return plan_of(operator)
