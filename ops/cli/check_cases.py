"""The cases of `wgpu-ops check`: computations on a device, each with NumPy's answer."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ..conv.check import check_conv2d, check_conv3d
from ..conv.functions import conv2d
from ..conv.info import ConvInfo
from ..conv.op import ConvOp
from ..conv.tuning.choose import kernels_by_name
from ..core.arrays import Array
from ..core.device import Device
from ..core.tensor import Tensor
from ..core.tensor_info import Quantization, TensorInfo
from ..graph.builder import GraphBuilder
from ..graph.graph import Ref
from ..graph.plans import ExecutableCache
from ..graph.value import Value
from ..host.sources import new_result
from ..kernels.running_sum import RunningSumOp
from ..kernels.sorting import TopPositionsOp
from ..labelling.interface import label
from ..layers.arithmetic import activate, add, maximum, mul
from ..layers.attention import attention
from ..layers.checks import FLOATS
from ..layers.indexing import gather
from ..layers.layer_norm import layer_norm
from ..layers.matmul import matmul
from ..layers.movement import permute
from ..layers.pooling import max_pool2d
from ..layers.quantization import quantize
from ..layers.reductions import argmax, mean, softmax
from ..layers.resampling import interpolate, resample
from ..layers.warping import grid_sample
from ..padding.interface import pad
from ..scans.job import Job
from ..scans.network import Network, Traced
from ..scans.outputs import Request
from ..scans.windows import Windows
from ..scattering.check import ScatterInfo, ScatterOp, check_scatter
from ..scattering.interface import scatter

# Allowed errors, relative to the largest value. float32's catches a driver that multiplies in TF32.
TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "int8": 1.01 / 127}
WINOGRAD_TOLERANCE = 2e-4
# The input channels, output channels and groups of a layer that suits each kernel family.
LAYERS = {"direct": (3, 5, 1), "depthwise": (12, 12, 12), "stem": (3, 36, 1)}
WIDE_LAYER = 64, 68, 1
# Each layer's image size, input channels and output channels.
TYPICAL_LAYERS = (56, 3, 32), (56, 32, 32), (56, 64, 64), (14, 128, 256)
SPECIAL = np.array([np.nan, np.inf, -np.inf, -2, 0, 3], np.float32)


class CheckCase(NamedTuple):
    """A computation on the device, and the result that it must give.

    `tolerance` is the allowed error, as a fraction of the largest finite expected magnitude.
    """

    name: str
    compute: Callable[[], ArrayLike]
    expected: ArrayLike
    tolerance: float = 0.0


def random(*shape: int) -> Array:
    """Return standard normal float32 values, seeded by their shape."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def convolutions(device: Device, dtypes: tuple[str, ...]) -> Iterator[CheckCase]:
    """Yield a case for each type and kernel family, with the first kernel that suits the layer."""
    kernels = kernels_by_name(device._target.matrix_shape).values()
    done = set()
    for dtype, kernel in itertools.product(dtypes, kernels):
        family = re.sub(r"-\d+", "", str(kernel))
        channels, columns, groups = LAYERS.get(family.removeprefix("matrix_"), WIDE_LAYER)
        size, checker = ((5, 7, 6), check_conv3d) if "3d" in family else ((19, 13), check_conv2d)
        is_winograd = "winograd" in family
        filters = (*[3] * len(size), channels // groups, columns)
        shapes = {"src": (2, *size, channels), "weights": filters}
        quantization = Quantization(1 / 32) if dtype == "int8" else None
        dst_quantization = quantization and Quantization((9 * channels // groups) ** 0.5 / 24)
        options = ConvInfo(
            padding=1, groups=groups, dst_quantization=dst_quantization, fast_math=is_winograd
        )
        op = checker({n: TensorInfo(s, dtype, quantization) for n, s in shapes.items()}, options)
        assert isinstance(op, ConvOp)
        if (family, dtype) in done or not kernel.suits(op, device._target.limits):
            continue
        done.add((family, dtype))
        scale = 32 if quantization else 1
        arrays = {n: (random(*s) * scale).clip(-127, 127).astype(dtype) for n, s in shapes.items()}
        expected = _convolved(arrays["src"] / scale, arrays["weights"] / scale, groups)
        if dst_quantization:
            expected = (expected / dst_quantization.scale).clip(-128, 127)
        compute = partial(_run, replace(op, kernel_choice=kernel), arrays, device)
        tolerance = max(TOLERANCES[dtype], WINOGRAD_TOLERANCE if is_winograd else 0)
        yield CheckCase(f"{kernel} {dtype}", compute, expected, tolerance)


def chosen_convolutions(device: Device) -> Iterator[CheckCase]:
    """Yield cases for typical layers, with the tiles that the built-in rule picks on this device.

    Only the last sample of a batch is compared, which is enough to show a faulty tile.
    """
    batch = 1 if device.adapter.kind == "software" else 32
    for (size, channels, columns), dtype in itertools.product(TYPICAL_LAYERS, FLOATS):
        src = random(batch, size, size, channels).astype(dtype)
        weights = random(3, 3, channels, columns).astype(dtype)

        def compute(src: Array = src, weights: Array = weights) -> Any:
            return conv2d(src, weights, padding=1, device=device)[-1:]

        name = f"{batch} x {size} x {size}, {channels} to {columns} {dtype}"
        yield CheckCase(name, compute, _convolved(src[-1:], weights, 1), TOLERANCES[dtype])


def _run(op: ConvOp, arrays: dict[str, Array], device: Device) -> Array:
    infos = op.inputs
    tensors = {n: Tensor.from_numpy(a, infos[n].quantization, device) for n, a in arrays.items()}
    return op.run(tensors, device).numpy()


def _convolved(src: Array, weights: Array, groups: int) -> Array:
    """Compute the reference convolution in float64, for a kernel of size 3 and a padding of 1."""
    *kernel, channels, _ = weights.shape
    axes, taps = tuple(range(1, src.ndim - 1)), 3 ** len(kernel)
    padded = np.pad(src.astype(np.float64), [(0, 0), *[(1, 1)] * len(axes), (0, 0)])
    windows = sliding_window_view(padded, kernel, axes).reshape(-1, groups, channels, taps)
    filters = weights.reshape(taps, channels, groups, -1)
    sums: Array = np.einsum("pgit,tigo->pgo", windows, filters, optimize=True)
    return sums.reshape(*src.shape[:-1], -1)


def pads(device: Device) -> Iterator[CheckCase]:
    """Yield a case for each of four padding modes, each in a different type."""
    modes: list[Any] = ["constant", "edge", "reflect", "wrap"]
    for mode, dtype in zip(modes, ("uint8", "int16", "float32", "int64"), strict=True):
        src = (abs(random(37, 301)) * 40).astype(dtype)
        compute = partial(pad, src, 5, mode, device=device)
        yield CheckCase(f"{mode} {dtype}", compute, np.pad(src, 5, mode))


def scatters(device: Device) -> Iterator[CheckCase]:
    """Yield cases for each scatter method: last update wins, in order, atomics, buckets, groups."""
    for function, dtype, cells, is_ordered in [
        ("update", "uint8", 300, True),
        ("max", "int16", 300, True),
        ("add", "int32", 300, True),
        ("add", "float16", 300, True),
        ("add", "float32", 300, True),
        ("add", "float32", 3, False),
        ("add", "float32", 3000, False),
    ]:
        indices = np.random.default_rng(0).integers(0, cells, 5000)
        updates = abs(random(5000, 16)) * 9
        # Whole numbers have the same sum in any order.
        updates = (updates if is_ordered else updates.round()).astype(dtype)
        src, expected = np.zeros((2, cells, 16), dtype)
        if function == "update":
            expected[indices] = updates
        else:
            (np.add if function == "add" else np.maximum).at(expected, indices, updates)
        options: dict[str, Any] = {"deterministic": is_ordered, "device": device}
        compute = partial(scatter, src, updates, indices, function, **options)
        name = f"{function} {dtype} into {cells} rows{'' if is_ordered else ' in any order'}"
        yield CheckCase(name, compute, expected)
    yield _scatter_by_groups(device)


def _scatter_by_groups(device: Device) -> CheckCase:
    """Return the case that adds within each row of a matrix, as ONNX's ScatterElements does."""
    rows, length, count = 9, 50, 700
    columns = np.random.default_rng(0).integers(0, length, (rows, count))
    indices = (columns + length * np.arange(rows)[:, None]).ravel()
    (src, expected), updates = np.zeros((2, rows * length), np.float32), random(indices.size)
    np.add.at(expected, indices, updates)

    def compute() -> Any:
        arrays = {"src": src, "updates": updates, "indices": indices}
        tensors = {name: Tensor.from_numpy(each, device=device) for name, each in arrays.items()}
        op = check_scatter({name: each.info for name, each in tensors.items()}, ScatterInfo("add"))
        assert isinstance(op, ScatterOp)
        return replace(op, group_tuples=count).run(tensors, device)

    return CheckCase("add float32 along rows", compute, expected)


def components(device: Device) -> Iterator[CheckCase]:
    """Yield cases that label noise, whose tangled components make threads race to join them."""

    def labels_of(array: Array, connectivity: int) -> Any:
        return label(array, connectivity, device=device)[0]

    noise = random(17, 30, 37)
    arrays: list[Array] = [noise > 0.3, abs(noise[0]).astype(np.uint8), noise.astype(np.int16)]
    for connectivity, array in enumerate(arrays, 1):
        name = f"{array.ndim}D {array.dtype}, connectivity {connectivity}"
        compute = partial(labels_of, array, connectivity)
        yield CheckCase(name, compute, _flooded(array, connectivity))


def _flooded(array: Array, connectivity: int) -> Array:
    """Compute the reference labels, by a flood fill from each component's first voxel."""
    framed = np.pad(array, 1)
    moves = np.array([*itertools.product((-1, 0, 1), repeat=array.ndim)])
    steps = moves[abs(moves).sum(1) <= connectivity] @ framed.strides // framed.itemsize
    values, labels, count = framed.ravel(), np.zeros(framed.size, np.int32), 0
    for first in np.flatnonzero(values):
        if labels[first]:
            continue
        front, count = np.array([first]), count + 1
        while front.size:
            labels[front] = count
            near = np.unique(front[:, None] + steps)
            front = near[(values[near] == values[first]) & (labels[near] == 0)]
    return labels.reshape(framed.shape)[(slice(1, -1),) * array.ndim]


def layers(device: Device) -> Iterator[CheckCase]:
    """Yield cases for the layers other than convolution, pad and scatter."""
    for dtype in FLOATS:
        src = random(2, 10, 14, 300).astype(dtype)
        x = src.astype(np.float64)
        centred = x - x.mean(-1, keepdims=True)
        keys, order = src[::-1], x.argsort(2)
        weights = np.exp(x @ x[::-1].swapaxes(2, 3) / 300**0.5)
        middle = np.zeros((2, 1, 1, 2), dtype)
        calls: list[tuple[Callable[..., Any], tuple[Any, ...], Array]] = [
            (activate, ("tanh",), np.tanh(x)),
            (argmax, (-1,), x.argmax(-1)),
            (attention, (keys, src), weights / weights.sum(-1, keepdims=True) @ x),
            (gather, (2, order), np.sort(x, 2)),
            (grid_sample, (middle,), x[:, 4:6, 6:8].mean((1, 2), keepdims=True)),
            (matmul, (keys.swapaxes(2, 3),), x @ x[::-1].swapaxes(2, 3)),
            (interpolate, (None, 2), x.repeat(2, 1).repeat(2, 2)),
            (layer_norm, (300,), centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5)),
            (matmul, (src[0, 0].T,), x @ x[0, 0].T),
            (max_pool2d, (2,), x.reshape(2, 5, 2, 7, 2, -1).max((2, 4))),
            (mean, ((1, 2),), x.mean((1, 2))),
            (permute, ((0, 3, 1, 2),), x.transpose(0, 3, 1, 2)),
            (softmax, (), np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        ]
        for function, arguments, expected in calls:
            compute = partial(function, src, *arguments, device=device)
            yield CheckCase(f"{function.__name__} {dtype}", compute, expected, TOLERANCES[dtype])
    yield from transformer_layers(device)
    ranks = np.int32(100 * random(3, 700))

    def top_positions(count: int) -> Any:
        src = Tensor.from_numpy(ranks, device=device)
        top = TopPositionsOp({"src": src.info}, TensorInfo((3, count), np.int32))
        return top.run({"src": src}, device)

    for count in 5, 50:
        expected = np.argsort(-ranks, kind="stable")[:, :count]
        yield CheckCase(f"top {count} positions", partial(top_positions, count), expected)
    rows = TensorInfo((1, ranks.size, 1), np.int32)

    def running_sum() -> Any:
        src = Tensor.from_numpy(ranks.reshape(rows.shape), device=device)
        return RunningSumOp({"src": rows}, rows).run({"src": src}, device)

    yield CheckCase("running sum", running_sum, ranks.reshape(rows.shape).cumsum(1))


def transformer_layers(device: Device) -> Iterator[CheckCase]:
    """Yield cases of the sizes that a GPU computes on its matrix units, or a row in one pass."""
    for dtype in FLOATS:
        tokens = random(3, 2, 60, 24).astype(dtype)
        # Later keys have larger scores, so that attention must scale the sums that it has so far.
        tokens[1] *= np.linspace(0.1, 6, 60, dtype=dtype)[:, None]
        query, key, value = tokens.astype(np.float64)
        scores = query @ key.swapaxes(1, 2)
        weights = np.exp(scores / 24**0.5)
        centred = query - query.mean(-1, keepdims=True)
        calls: list[tuple[Callable[..., Any], tuple[Any, ...], Array]] = [
            (attention, tuple(tokens[1:]), weights / weights.sum(-1, keepdims=True) @ value),
            (matmul, (tokens[1].swapaxes(1, 2),), scores),
            (layer_norm, (24,), centred / np.sqrt(query.var(-1, keepdims=True) + 1e-5)),
        ]
        for function, arguments, expected in calls:
            compute = partial(function, tokens[0], *arguments, device=device)
            name = f"{function.__name__} of tokens {dtype}"
            yield CheckCase(name, compute, expected, TOLERANCES[dtype])


def windows(device: Device) -> Iterator[CheckCase]:
    """Yield cases for sliding windows and for resampling.

    The windows pass through an identity network, so blending must give back the scan.
    """

    def trace(batch: int | None, size: tuple[int, ...]) -> Traced:
        src = Ref.new(TensorInfo((batch or 1, 4, *size), np.float32))
        build = GraphBuilder("float32", fast_math=False)
        return Traced(build, {"x": src}, {"y": Value.of(build, src)})

    def blended(dtype: np.dtype[Any] | None) -> Array:
        plans = ExecutableCache(device)
        network = Network(trace, ["x"], (8, 8, 8), True, plans, "float32", remedy="")
        place = partial(Windows.like_monai, overlap=0.5, mirror=(1, 3))
        job = Job(network, {"x": scan.shape}, {"y": Request(dtype)}, place)
        out = new_result(job.outputs["y"].info)
        job.run({"x": scan}, {"y": out}, budget=None, progress=False)
        return out

    scan = random(1, 4, 21, 6, 13)
    yield CheckCase("scores", partial(blended, scan.dtype), scan, TOLERANCES["float32"])
    yield CheckCase("labels", partial(blended, None), scan.argmax(1))
    # Far from its ends, a ramp stays a ramp.
    ramp = np.arange(60, dtype=np.float32)[:, None] + np.zeros(3, np.float32)
    expected = np.arange(30, 90)[:, None] / 2 - 0.25 + np.zeros(5)

    def middle(order: int) -> Any:
        return resample(ramp, (120, 5), order, device=device)[30:90]

    for order in 1, 3:
        compute = partial(middle, order)
        yield CheckCase(f"resample {order}", compute, expected, TOLERANCES["float32"])


def special_values(device: Device) -> Iterator[CheckCase]:
    """Yield cases whose inputs hold NaN and infinity."""
    for dtype in FLOATS:
        x = SPECIAL.astype(dtype)
        calls: list[tuple[Callable[..., Any], object, ArrayLike]] = [
            (activate, "relu", np.maximum(x, 0)),
            (add, x, x + x),
            (argmax, 0, 0),
            (maximum, x[::-1], np.maximum(x, x[::-1])),
        ]
        for function, argument, expected in calls:
            compute = partial(function, x, argument, device=device)
            yield CheckCase(f"{function.__name__} {dtype}", compute, expected)
        compute = partial(matmul, x[:, None], x[None, 5:], device=device)
        yield CheckCase(f"matmul {dtype}", compute, 3 * x[:, None])


def rounding(device: Device) -> Iterator[CheckCase]:
    """Yield cases that test the rounding to float16 and to int8, including ties."""
    # Every normal float16. The products are exact in float32: some are ties, and some overflow.
    halves = np.arange(0x0400, 0x7C00, dtype=np.uint16).view(np.float16)
    with np.errstate(over="ignore"):
        expected = halves * np.float16(-1.5)
    for width, part in (4, slice(None)), (1, slice(1, None)):
        compute = partial(mul, halves[part], -1.5, device=device)
        yield CheckCase(f"to float16, {width} at a time", compute, expected[part])
        pixels, weights = halves[part].reshape(1, -1, 1, 1), np.full((1, 1, 1, width), -1.5, "f2")
        arrays = {"src": pixels, "weights": weights}
        op = check_conv2d({n: TensorInfo(a.shape, "f2") for n, a in arrays.items()}, ConvInfo())
        assert isinstance(op, ConvOp)
        name = f"to float16 in a convolution, {width} at a time"
        products = expected[part].reshape(pixels.shape).repeat(width, -1)
        yield CheckCase(name, partial(_run, op, arrays, device), products)
    ties = np.arange(-300, 300, dtype=np.float32) / 2
    compute = partial(quantize, ties, Quantization(1), "int8", device=device)
    away_from_zero = np.trunc(ties + np.copysign(0.5, ties))
    yield CheckCase("to int8", compute, away_from_zero.clip(-128, 127))
