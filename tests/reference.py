"""Convolution in float64, from its definition. Shares no code with the library.

It needs only NumPy, so that it runs in Pyodide too.
"""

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
    groups=1,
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
        pairs = zip(np.split(window, groups, -1), np.split(weights[tap], groups, -1), strict=True)
        dst = dst + np.concatenate([np.tensordot(*pair, 1) for pair in pairs], -1)
    return _finish(dst, bias, activation, layout)


def convolve_transposed(
    src,
    weights,
    bias=None,
    *,
    stride=1,
    padding=0,
    output_padding=0,
    dilation=1,
    groups=1,
    activation=None,
    layout=None,
    weights_layout=None,
):
    """Add each pixel's products into a window of the result, then cut the padding off."""
    rank = np.ndim(src) - 2
    spatial = "DHW"[-rank:]
    layout = layout or f"N{spatial}C"
    weights_layout = weights_layout or (f"IO{spatial}" if layout[1] == "C" else f"{spatial}OI")
    src = np.einsum(f"{layout}->N{spatial}C", np.asarray(src, np.float64))
    weights = np.einsum(f"{weights_layout}->{spatial}IO", np.asarray(weights, np.float64))
    stride, dilation, extra = (np.broadcast_to(v, rank) for v in (stride, dilation, output_padding))
    size, kernel = np.array(src.shape[1:-1]), np.array(weights.shape[:rank])
    full = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra
    dst = np.zeros((len(src), *full, groups * weights.shape[-1]))
    for tap in np.ndindex(*kernel):
        pairs = zip(np.split(src, groups, -1), np.split(weights[tap], groups, 0), strict=True)
        at = map(slice, tap * dilation, tap * dilation + (size - 1) * stride + 1, stride)
        dst[(slice(None), *at)] += np.concatenate([np.tensordot(*pair, 1) for pair in pairs], -1)
    amounts = [
        np.broadcast_to(padding if np.isscalar(padding) else padding[a], 2) for a in range(rank)
    ]
    kept = [slice(before, n - after) for n, (before, after) in zip(full, amounts, strict=True)]
    return _finish(dst[(slice(None), *kept)], bias, activation, layout)


def _finish(dst, bias, activation, layout):
    if bias is not None:
        dst = dst + np.asarray(bias, np.float64)
    if activation:
        dst = activate(dst, activation)
    return np.einsum(f"N{layout[1:].replace('C', '')}C->{layout}", dst)


def activate(x, name, a=None, b=None):
    def factor(given, usual):
        return usual if given is None else given

    def logistic(x):
        return np.exp(-np.logaddexp(0, -x))

    formulas = {
        "identity": lambda: x,
        "relu": lambda: np.maximum(x, 0),
        "bounded_relu": lambda: np.clip(x, 0, factor(a, 6)),
        "lu_bounded_relu": lambda: np.clip(x, factor(b, 0), factor(a, 6)),
        "leaky_relu": lambda: np.where(x < 0, factor(a, 0.01) * x, x),
        "logistic": lambda: logistic(x),
        "tanh": lambda: factor(a, 1) * np.tanh(factor(b, 1) * x),
        "hard_swish": lambda: x * (np.clip(x + 3, 0, 6) / 6),
        "soft_relu": lambda: np.logaddexp(0, x),
        "elu": lambda: np.where(x < 0, factor(a, 1) * np.expm1(x), x),
        "abs": lambda: np.abs(x),
        "square": lambda: x * x,
        "sqrt": lambda: np.sqrt(x),
        "linear": lambda: factor(a, 1) * x + factor(b, 0),
        "gelu": lambda: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
        "swish": lambda: x * logistic(factor(a, 1) * x),
    }
    with np.errstate(all="ignore"):
        return formulas[name]()


def requantize(total, src_scale, weights_scale, dst_scale):
    """ACL's fixed-point steps for one sum, in Python's unbounded integers."""
    multiplier = np.float32(src_scale) * np.float32(weights_scale) / np.float32(dst_scale)
    fraction, exponent = math.frexp(multiplier)
    if exponent > 0:
        total = (total * 2**exponent + 2**31) % 2**32 - 2**31
    product = (total * int(fraction * 2**31) + 2**30) // 2**31
    if exponent >= 0:
        return product
    return (abs(product) + 2 ** (-exponent - 1)) // 2**-exponent * (-1 if product < 0 else 1)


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
