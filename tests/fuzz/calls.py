"""Random calls, each with its reference.

Values are small integers and scales are powers of two, so every sum is exact in any order and
results are compared for equality.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.ndimage

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import operator_for
from tests.pad_cases import MODES, SCIPY_MODES, numpy_pad
from tests.scatter_cases import DTYPES, FUNCTIONS, one_after_another

IMAGE_TYPES = ["f4", "u1", "i1", "u2", "i2"]
EXACT_ACTIVATIONS = [None, None, "relu", "bounded_relu", "abs"]


@dataclass
class Call:
    """`function` and `model` take the inputs by name. Those in `levels` must be Tensors."""

    title: str
    inputs: dict
    function: Callable
    model: Callable
    operator: type | None = None
    info: object = None
    levels: dict = field(default_factory=dict)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def small_integers(random, shape, dtype, most=3):
    low = 0 if np.dtype(dtype).kind in "ub" else -most
    return np.asarray(random.integers(low, most, shape, endpoint=True), dtype)


def random_shape(random, rank, most_elements):
    """Sizes of 1, one long axis and, rarely, an empty one all turn up."""
    shares = random.dirichlet([0.8] * rank) if rank else []
    elements = most_elements ** random.uniform(0.3, 1)
    return tuple(int(elements**share) * (random.random() > 0.01) for share in shares)


def is_small(array):
    """Whether sums over the array stay exact, so that it can be another call's src."""
    return array.dtype.kind in "fiu" and array.size < 40_000 and np.all(np.abs(array + 0.0) <= 99)


def convolution(random, src=None, is_transposed=False, is_quantised=False):
    is_first = random.random() < 0.3
    if src is None or src.ndim not in (4, 5) or src.dtype not in [*IMAGE_TYPES, "f2"]:
        pixels = [max(size, 1) for size in random_shape(random, pick(random, [2, 3]), 600)]
        batch, channels = pick(random, [1, 1, 2, 5]), pick(random, [1, 2, 3, 4, 6, 8, 12, 20])
        shape = (batch, channels, *pixels) if is_first else (batch, *pixels, channels)
        types = ["u1", "i1"] if is_quantised else ["f4", "f4", "f2", "f2", *IMAGE_TYPES]
        src = small_integers(random, shape, pick(random, types))
    axes = "DHW"[5 - src.ndim :]
    channels, *size = src.shape[1:] if is_first else np.roll(src.shape[1:], 1).tolist()
    if 0 in src.shape[1:] or channels > 64:
        return convolution(random, None, is_transposed, is_quantised)
    groups = pick(random, [1, 1, *(n for n in (2, 3, channels) if channels % n == 0)])
    columns = groups * pick(random, [1, 2, 3, 4, 8] if groups > 1 else [1, 3, 4, 5, 16, 20, 33, 68])
    kernel, stride, dilation = (
        [pick(random, values) for _ in axes] for values in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    extents = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    options = {
        "stride": stride,
        "dilation": dilation,
        "groups": groups,
        "activation": pick(random, EXACT_ACTIVATIONS[:3] if is_quantised else EXACT_ACTIVATIONS),
        "layout": f"NC{axes}" if is_first else f"N{axes}C",
        "weights_layout": "".join(random.permutation([*axes, "I", "O"])),
    }
    if is_transposed:
        options["stride"] = stride = [min(step, 5 - len(axes)) for step in stride]
        options["padding"] = [random.integers((n + 1) // 2, size=2).tolist() for n in extents]
        options["output_padding"] = [int(random.integers(step)) for step in stride]
        filters = (channels, columns // groups)
    else:
        needed = [max(extent - n, 0) for extent, n in zip(extents, size, strict=True)]
        amounts = [(pick(random, [0, 1, 4]), least + pick(random, [0, 1])) for least in needed]
        options["padding"] = pick(random, ["same", amounts, amounts])
        options["rounding"] = pick(random, ["floor", "ceil"])
        filters = (channels // groups, columns)

    real = src.dtype if is_quantised or src.dtype.kind == "f" else "f4"
    weights = small_integers(random, (*kernel, *filters), real, 2)
    inputs = {"src": src, "weights": np.einsum(f"{axes}IO->{options['weights_layout']}", weights)}
    if random.random() < 0.5:
        inputs["bias"] = small_integers(random, columns, "i4" if is_quantised else real)
    oracle = reference.convolve_transposed if is_transposed else reference.convolve
    levels, given = {}, dict(options)

    def model(**arrays):
        with np.errstate(over="ignore"):
            return oracle(**arrays, **options).astype(real)

    if is_quantised:
        levels, given["dst_quantization"], model = _quantised(random, options, columns, real)
    function = getattr(ops, f"conv{'_transpose' * is_transposed}{len(axes)}d")
    return Call(
        f"{function.__name__} {given}",
        inputs,
        lambda **operands: function(**operands, **given),
        model,
        operator_for(src.ndim, is_transposed),
        (ops.ConvTransposeInfo if is_transposed else ops.ConvInfo)(**given),
        levels,
    )


def _quantised(random, options, columns, dtype):
    scales = pick(random, [np.float64(0.5), 0.5 ** random.integers(4, size=columns)])
    src_zero, weights_zero, dst_zero = random.integers(3, size=3).tolist()
    axis = options["weights_layout"].index("O") if scales.ndim else None
    levels = {
        "src": ops.Quantization(0.5, src_zero),
        "weights": ops.Quantization(scales, weights_zero, axis=axis),
    }

    def model(src, weights, bias=None):
        centred = src.astype(int) - src_zero, weights.astype(int) - weights_zero
        sums = reference.convolve(*centred, bias, **options).astype(int).astype(object)
        is_first = options["layout"][1] == "C"
        along = scales.reshape(-1, *[1] * (sums.ndim - 2) * is_first)
        steps = np.frompyfunc(reference.requantize, 4, 1)(sums, 0.5, along, 0.25).astype(int)
        return np.clip(steps + dst_zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    return levels, ops.Quantization(0.25, dst_zero), model


def transposed_convolution(random, src=None):
    return convolution(random, src, is_transposed=True)


def quantised_convolution(random, src=None):
    return convolution(random, is_quantised=True)


def correlation(random, src=None):
    if src is None or src.ndim not in (2, 3) or src.dtype not in IMAGE_TYPES:
        shape = random_shape(random, pick(random, [2, 3]), 9000)
        src = small_integers(random, shape, pick(random, IMAGE_TYPES))
    # SciPy goes wrong where a kernel is several times as long as its axis.
    taps = [min(pick(random, [1, 2, 3, 5]), size + 1) for size in src.shape]
    mode = pick(random, MODES)
    return Call(
        f"correlate {mode}",
        {"src": src, "kernel": small_integers(random, taps, "f4")},
        lambda src, kernel, **options: ops.correlate(src, kernel, mode, 2, **options),
        lambda src, kernel: scipy.ndimage.correlate(src, kernel, "f4", SCIPY_MODES[mode], 2),
    )


def labelling(random, src=None):
    if src is None or src.ndim not in (1, 2, 3) or src.dtype.kind not in "biu":
        shape = random_shape(random, pick(random, [1, 2, 2, 3, 3, 3]), 20_000)
        dtype = pick(random, ["?", "?", "u1", "i2", "u4", "i8"])
        src = small_integers(random, shape, dtype, pick(random, [1, 2]))
        src[random.random(shape) < pick(random, [0, 0.5])] = src.flat[:1].sum()
    connectivity = int(random.integers(src.ndim)) + 1

    def model(src):
        structure = scipy.ndimage.generate_binary_structure(src.ndim, connectivity)
        labels = np.zeros(src.shape, np.int64)
        for value in np.unique(src[src != 0]):
            own = scipy.ndimage.label(src == value, structure)[0]
            labels[own > 0] = own[own > 0] + labels.max()
        # With a zero in front, the background comes first.
        _, firsts, ranks = np.unique(np.append(0, labels), return_index=True, return_inverse=True)
        return np.int32(firsts.argsort().argsort()[ranks[1:]]).reshape(src.shape)

    return Call(
        f"label {connectivity}",
        {"src": src},
        lambda src, **options: ops.label(src, connectivity, **options)[0],
        model,
    )


def pad(random, src=None):
    if src is None or src.ndim == 0:
        shape = random_shape(random, pick(random, [1, 2, 2, 3, 4, 5, 8]), 20_000)
        src = small_integers(random, shape, pick(random, [*DTYPES, "?", "f8", "c16"]), 99)
    mode = "constant" if src.size == 0 else pick(random, MODES)
    most = math.ceil(300 ** (1 / src.ndim) / 2)
    amounts = [
        pick(random, [[0, 0], random.integers(-(size // 2), most, 2, endpoint=True).tolist()])
        for size in src.shape
    ]
    return Call(
        f"pad {amounts} {mode}",
        {"src": src},
        lambda src, **options: ops.pad(src, amounts, mode, 1, **options),
        lambda src: numpy_pad(src, amounts, mode, 1),
        ops.Pad,
        ops.PadInfo(amounts, mode, 1),
    )


def scatter(random, src=None):
    if src is None or src.ndim == 0 or src.dtype not in DTYPES:
        shape = random_shape(random, pick(random, [1, 1, 2, 3, 5]), 6000)
        src = small_integers(random, shape, pick(random, ["f4", "f4", *DTYPES]))
    length = random.integers(src.ndim) + 1
    block = src.shape[length:]
    most_tuples = min(3000, 20_000 // max(math.prod(block), 1) + 1)
    batch = random_shape(random, min(pick(random, [1, 2]), 8 - len(block)), most_tuples)
    # A few indices are out of range, or else most are equal.
    high = pick(random, [np.add(src.shape[:length], 1), 2])
    indices = random.integers(-1, high, (*batch, length)).astype(pick(random, ["i4", "i8", "u2"]))
    info = ops.ScatterInfo(
        pick(random, FUNCTIONS),
        negative=pick(random, ["skip", "wrap"]),
        deterministic=random.random() < 0.7,
    )
    updates = small_integers(random, pick(random, [(), *[batch + block] * 3]), src.dtype, 1)
    options = dataclasses.asdict(info)
    del options["zero_initialization"]
    return Call(
        f"scatter {options}",
        {"src": src, "updates": updates, "indices": indices},
        lambda **operands: ops.scatter(**operands, **options, skip_invalid=True),
        lambda **arrays: one_after_another(
            **arrays, function=info.function, negative=info.negative
        ),
        ops.Scatter,
        info,
    )


ACL_KINDS = [
    *[convolution, pad, scatter] * 2,
    transposed_convolution,
    quantised_convolution,
    correlation,
]
