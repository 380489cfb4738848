"""Convolution in float64, from its definition. Shares no code with the library."""

import itertools
import math

import numpy as np


def convolve(
    src,
    weights,
    bias=None,
    *,
    stride=1,
    padding=0,
    dilation=1,
    rounding="floor",
    activation=None,
    layout=None,
    weights_layout=None,
):
    rank = np.ndim(src) - 2
    spatial = "DHW"[-rank:]
    layout = layout or f"N{spatial}C"
    weights_layout = weights_layout or (f"OI{spatial}" if layout[1] == "C" else f"{spatial}IO")
    src = np.einsum(f"{layout}->N{spatial}C", np.asarray(src, np.float64))
    weights = np.einsum(f"{weights_layout}->{spatial}IO", np.asarray(weights, np.float64))
    strides = np.broadcast_to(stride, rank).tolist()
    dilations = np.broadcast_to(dilation, rank).tolist()

    # For each axis and tap, the index that each output reads.
    reads = []
    for axis in range(rank):
        size, taps = src.shape[1 + axis], weights.shape[axis]
        extent = dilations[axis] * (taps - 1) + 1
        before, outputs = _place(padding, axis, size, extent, strides[axis], rounding)
        first = np.arange(outputs) * strides[axis] - before
        indices = [first + tap * dilations[axis] for tap in range(taps)]
        reads.append([np.where((index >= 0) & (index < size), index, size) for index in indices])

    # One zero at the end of each axis stands for all of the padding.
    src = np.pad(src, [(0, 0)] + [(0, 1)] * rank + [(0, 0)])
    dst = 0.0
    for tap in itertools.product(*map(range, weights.shape[:rank])):
        window = src[(slice(None), *np.ix_(*(reads[axis][tap[axis]] for axis in range(rank))))]
        dst = dst + np.tensordot(window, weights[tap], 1)
    if bias is not None:
        dst = dst + np.asarray(bias, np.float64)
    if activation == "relu":
        dst = np.maximum(dst, 0)
    return np.einsum(f"N{spatial}C->{layout}", dst)


def _place(padding, axis, size, extent, stride, rounding):
    """Return the padding before one axis, and its number of outputs."""
    if padding == "same":
        outputs = math.ceil(size / stride)
        return max(0, (outputs - 1) * stride + extent - size) // 2, outputs
    amount = 0 if padding == "valid" else padding if np.isscalar(padding) else padding[axis]
    before, after = np.broadcast_to(amount, 2).tolist()
    rounded = {"floor": math.floor, "ceil": math.ceil}[rounding]
    return before, rounded((size + before + after - extent) / stride) + 1


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
