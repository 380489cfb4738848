"""Convolution, quantisation and pooling."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from ..conv.geometry import same_padding
from ..conv.info import ConvInfo, ConvTransposeInfo
from ..conv.op import ConvOp
from ..core.arrays import Array
from ..core.splitting import Shape
from ..core.tensor_info import Quantization
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import Ref, infos_of
from ..graph.labels import labels_of
from ..kernels.windows import Window
from ..layers.pooling import PoolInfo, check_pool2d, check_pool3d, check_windows
from ..layers.quantization import QUANTIZED_TYPES, QuantizeOp, check_dequantize, check_quantize
from ..layers.reductions import ReduceOp
from ..layers.windowed import WindowOp
from .nodes_indexing import expanded, scattered_flat, taken
from .nodes_reductions import reduced
from .rules import REAL, Options, lowers
from .values import computed, joined, number

SPATIAL = {
    "ranks": (3, 4, 5),
    "only": {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},
}


class Geometry:
    """A node's windows. One spatial axis becomes two, the first of size 1."""

    def __init__(self, options: Options, src: Value, kernel: Shape) -> None:
        self.options, self.rank = options, src.rank - 2
        self.sizes, self.kernel = self.widened(src.shape[2:], 1), self.widened(kernel, 1)
        self.strides, self.dilations = self.per_axis("strides", 1), self.per_axis("dilations", 1)
        self.extents = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]
        self.axes = "DHW"[-len(self.sizes) :]
        self.is_3d = self.rank == 3

    def widened(self, numbers: Any, neutral: int) -> Shape:
        if len(numbers) != self.rank or not 1 <= self.rank <= 3:
            raise ValidationError(f"{tuple(numbers)} does not suit {self.rank} spatial axes.")
        return (neutral, *numbers) if self.rank == 1 else tuple(numbers)

    def per_axis(self, name: str, neutral: int) -> Shape:
        return self.widened(self.options.integers(name, [neutral] * self.rank), neutral)

    def explicit_padding(self) -> list[tuple[int, int]]:
        pads = self.options.integers("pads", [0] * 2 * self.rank)
        before, after = self.widened(pads[: self.rank], 0), self.widened(pads[self.rank :], 0)
        return list(zip(before, after, strict=True))

    def padding(self) -> list[tuple[int, int]]:
        if not self.options["auto_pad"].startswith("SAME"):
            return self.explicit_padding()
        pairs = map(same_padding, self.sizes, self.strides, self.extents)
        return [(b, a) if self.options["auto_pad"] == "SAME_LOWER" else (a, b) for a, b in pairs]

    def expand(self, build: GraphBuilder, value: Value) -> Value:
        return build.reshape(value, value.shape[:2] + self.widened(value.shape[2:], 1))

    def result(self, build: GraphBuilder, dst: Ref, like: Value) -> Value:
        value = Value(dst.viewed(dst.info.shape), like.order)
        return build.reshape(value, value.shape[:2] + value.shape[-self.rank :])


def _in_precision(
    build: GraphBuilder, src: Value, weights: Value, bias: Value | None
) -> tuple[Value, Value, Value | None]:
    """A convolution keeps to it even after a Cast to float32, or all that follows would too."""
    if src.dtype.kind != "f":
        return src, weights, bias
    cast = functools.partial(build.cast, dtype=build.precision)
    return cast(src), cast(weights), bias and cast(bias)


def _convolve(
    build: GraphBuilder,
    options: Options,
    src: Value,
    weights: Value,
    bias: Value | None,
    quantizations: tuple[Quantization | None, ...] = (None, None, None),
) -> Value:
    geometry = Geometry(options, src, weights.shape[2:])
    padding = geometry.padding()
    if src.padded_from and src.padded_from[1][:2] == [(0, 0)] * 2 and quantizations[0] is None:
        src, amounts = src.padded_from
        for axis in range(-geometry.rank, 0):
            padding[axis] = padding[axis][0] + amounts[axis][0], padding[axis][1] + amounts[axis][1]
    src, weights, bias = _in_precision(build, src, weights, bias)
    info = ConvInfo(
        stride=geometry.strides,
        padding=padding,
        dilation=geometry.dilations,
        groups=options["group"],
        weights_layout=f"OI{geometry.axes}",
        dst_quantization=quantizations[2],
        fast_math=build.fast_math,
    )
    src = build.channels_last(geometry.expand(build, src))
    kernel = build.plain(geometry.expand(build, weights))
    operands = {
        "src": src.ref.viewed(src.ref.info.shape, quantizations[0]),
        "weights": kernel.viewed(kernel.info.shape, quantizations[1]),
        **({"bias": bias.ref} if bias else {}),
    }
    op = (check_conv3d if geometry.is_3d else check_conv2d)(infos_of(operands), info)
    if isinstance(op, ConvOp) and op.requantization:
        op = replace(op, requantization=replace(op.requantization, is_fixed_point=False))
    return geometry.result(build, build.add(op, **operands), src)


@lowers("Conv", **SPATIAL)
def conv(
    build: GraphBuilder, options: Options, src: Value, weights: Value, bias: Value | None = None
) -> Value:
    return _convolve(build, options, src, weights, bias)


@lowers(
    "QLinearConv",
    parameters={1: "x_scale", 2: "x_zero", 4: "w_scale", 5: "w_zero", 6: "y_scale", 7: "y_zero"},
    types=QUANTIZED_TYPES,
    **SPATIAL,
)
def quantized_conv(
    build: GraphBuilder, options: Options, src: Value, weights: Value, bias: Value | None = None
) -> Value:
    if options["y_zero"].dtype != src.dtype:
        raise ValidationError(f"the result must be {src.dtype}, as the input is.")
    if weights.dtype != src.dtype:
        if weights.constant is None:
            raise ValidationError(f"weights that are not constant must be {src.dtype} too.")
        shift = 128 if src.dtype == np.uint8 else -128
        weights = build.constant((weights.constant.astype(int) + shift).astype(src.dtype))
        options["w_zero"] = options["w_zero"].astype(int) + shift
    quantizations = tuple(_quantization(options, name) for name in "xwy")
    return _convolve(build, options, src, weights, bias, quantizations)


def _quantization(options: Options, name: str) -> Quantization:
    scales, zeros = options[f"{name}_scale"], options.get(f"{name}_zero", 0)
    if scales.size > 1 and name != "w":
        raise ValidationError("only the weights of QLinearConv may have several scales.")
    scale = scales.tolist() if scales.size > 1 else scales.item()
    return Quantization(scale, np.asarray(zeros).tolist(), axis=0 if scales.size > 1 else None)


@lowers("QuantizeLinear", parameters={1: "y_scale", 2: "y_zero"}, only={"output_dtype": (0, 2, 3)})
def quantize_linear(build: GraphBuilder, options: Options, src: Value) -> Value:
    default = np.int8(0) if options.get("output_dtype") == 3 else np.uint8(0)
    dtype = options.get("y_zero", default).dtype
    if dtype.name not in QUANTIZED_TYPES:
        raise ValidationError(f"the result is {dtype}; expected uint8 or int8.")
    op = check_quantize({"src": src.ref.info}, (_quantization(options, "y"), dtype))
    assert isinstance(op, QuantizeOp)
    dst = build.add(replace(op, ties_to_even=True), src=src.ref)
    return Value(dst.viewed(dst.info.shape), src.order)


@lowers("DequantizeLinear", parameters={1: "x_scale", 2: "x_zero"}, types=QUANTIZED_TYPES)
def dequantize_linear(build: GraphBuilder, options: Options, src: Value) -> Value:
    quantized = src.ref.viewed(src.ref.info.shape, _quantization(options, "x"))
    return build.cast(
        build.apply(check_dequantize, None, replace(src, ref=quantized)), build.precision
    )


@lowers("ConvTranspose", **SPATIAL)
def conv_transpose(
    build: GraphBuilder, options: Options, src: Value, weights: Value, bias: Value | None = None
) -> Value:
    geometry = Geometry(options, src, weights.shape[2:])
    padding, extras = geometry.explicit_padding(), list(geometry.per_axis("output_padding", 0))
    if "output_shape" in options or options["auto_pad"].startswith("SAME"):
        sizes = [
            size * stride for size, stride in zip(geometry.sizes, geometry.strides, strict=True)
        ]
        wanted = geometry.widened(options.integers("output_shape", sizes)[-geometry.rank :], 1)
        for axis, (size, stride) in enumerate(zip(geometry.sizes, geometry.strides, strict=True)):
            excess = (size - 1) * stride + geometry.extents[axis] + extras[axis] - wanted[axis]
            extras[axis] += max(-excess, 0)
            halves = max(excess, 0) // 2, (max(excess, 0) + 1) // 2
            padding[axis] = halves if options["auto_pad"] == "SAME_UPPER" else halves[::-1]
    info = ConvTransposeInfo(
        stride=geometry.strides,
        padding=padding,
        output_padding=extras,
        dilation=geometry.dilations,
        groups=options["group"],
        weights_layout=f"IO{geometry.axes}",
        fast_math=build.fast_math,
    )
    src, weights, bias = _in_precision(build, src, weights, bias)
    src = build.channels_last(geometry.expand(build, src))
    dst = build.call(
        check_transposed3d if geometry.is_3d else check_transposed2d,
        info,
        src=src.ref,
        weights=build.plain(geometry.expand(build, weights)),
        bias=bias.ref if bias else None,
    )
    return geometry.result(build, dst, src)


@lowers(
    "MaxPool",
    "AveragePool",
    "LpPool",
    types=(*REAL, "int8", "uint8"),
    has_many_outputs=True,
    **SPATIAL,
)
def pool(build: GraphBuilder, options: Options, src: Value) -> list[Value]:
    geometry, kind = Geometry(options, src, tuple(options["kernel_shape"])), options["kind"]
    info = PoolInfo(
        "max" if kind == "MaxPool" else "average",
        geometry.kernel,
        stride=geometry.strides,
        padding=geometry.padding(),
        dilation=geometry.dilations,
        ceil_mode=bool(options.get("ceil_mode")),
        count_include_pad=bool(options.get("count_include_pad")),
    )
    terms = src if src.dtype.kind == "f" else build.cast(src, np.float32)
    if kind == "LpPool":
        terms = computed(
            build, lambda x: x.apply("abs").apply("pow", options["p"]), src, dtype=np.float32
        )
    terms = build.channels_last(geometry.expand(build, terms))
    op = (check_pool3d if geometry.is_3d else check_pool2d)({"src": terms.ref.info}, info)
    assert isinstance(op, WindowOp | ReduceOp)  # One window over everything is a reduction.
    op = replace(op, function="sum") if kind == "LpPool" else op
    result = geometry.result(build, build.add(op, src=terms.ref), terms)
    result = result if src.dtype.kind == "f" else build.cast(result, src.dtype)
    if kind == "LpPool":
        return [
            computed(build, lambda x: x.apply("pow", 1 / options["p"]), result, dtype=src.dtype)
        ]
    if not any(options["outputs"][1:]):
        return [result]
    windows = [*check_windows(terms.shape[2:], geometry.kernel, info)]
    return [result, _places_of_maxima(build, options, src, windows[-geometry.rank :])]


def _taps_of(windows: Sequence[Window]) -> tuple[Array, Array]:
    """Return the coordinates of each tap, as (axes, outputs, taps), and whether it is inside."""
    outputs = np.indices([each.dst_size for each in windows]).reshape(len(windows), -1, 1)
    taps = np.indices([each.taps for each in windows]).reshape(len(windows), 1, -1)
    places = np.array(
        [
            w.stride * at - w.padding + w.dilation * tap
            for w, at, tap in zip(windows, outputs, taps, strict=True)
        ]
    )
    sizes = np.reshape([each.src_size for each in windows], (-1, 1, 1))
    return places, np.all((places >= 0) & (places < sizes), axis=0)


def _places_of_maxima(
    build: GraphBuilder, options: Options, src: Value, windows: Sequence[Window]
) -> Value:
    """In the flattened src. A tap in the padding repeats the first one inside, so never wins."""
    taps, is_inside = _taps_of(windows)
    first = np.take_along_axis(taps, is_inside.argmax(-1)[None, :, None], -1)
    places, sizes = tuple(np.where(is_inside, taps, first)), src.shape[2:]
    planes, area = math.prod(src.shape[:2]), math.prod(sizes)
    table = build.constant(np.ravel_multi_index(places, sizes))
    candidates = taken(build, build.reshape(src, (planes, area)), table, 1)
    tap = build.reshape(
        labels_of(build, build.cast(candidates, np.float32), 2, allows_nan=True),
        candidates.shape[:2],
    )
    rows = build.constant(np.arange(is_inside.size, step=is_inside.shape[1]))
    counted = np.ravel_multi_index(places, sizes, order="F" if options["storage_order"] else "C")
    within = taken(
        build, build.constant(counted.ravel()), computed(build, operator.add, tap, rows), 0
    )
    found = computed(build, operator.add, within, build.constant(area * np.arange(planes)[:, None]))
    return build.reshape(found, (*src.shape[:2], *(each.dst_size for each in windows)))


@lowers("MaxUnpool", parameters={2: "output_shape"})
def unpool(build: GraphBuilder, options: Options, src: Value, places: Value) -> Value:
    """As in PyTorch and ONNX Runtime, the places count the elements of the result."""
    geometry = Geometry(options, src, tuple(options["kernel_shape"]))
    axes = zip(
        geometry.sizes, geometry.strides, geometry.kernel, geometry.explicit_padding(), strict=True
    )
    sizes = [(n - 1) * stride + kernel - sum(pads) for n, stride, kernel, pads in axes]
    shape = tuple(options.integers("output_shape", (*src.shape[:2], *sizes[-geometry.rank :])))
    zeros = expanded(build, number(build, 0.0), shape)
    return scattered_flat(build, zeros, places, src, "none", options["type"])


@lowers("Col2Im", parameters={1: "image_shape", 2: "block_shape"})
def fold(build: GraphBuilder, options: Options, src: Value) -> Value:
    """Each pixel gathers, from each tap, the block that put that tap there."""
    sizes, kernel = options.integers("image_shape"), options.integers("block_shape")
    rank, (batch, rows, blocks) = len(sizes), src.shape
    pads = options.integers("pads", [0] * 2 * rank)
    steps = (options.integers(name, [1] * rank) for name in ("strides", "dilations"))
    windows = [
        Window(n, (n + before + after - (k - 1) * d - 1) // s + 1, k, s, d, before)
        for n, k, s, d, before, after in zip(
            sizes, kernel, *steps, pads[:rank], pads[rank:], strict=True
        )
    ]
    places, is_inside = _taps_of(windows)
    taps = math.prod(kernel)
    if rows % taps or len(is_inside) != blocks:
        raise ValidationError(f"blocks of {kernel} in {sizes} do not make the shape {src.shape}.")
    block, tap = np.nonzero(is_inside)
    # Where there is none, it takes a zero that is put after the blocks.
    table = np.full((taps, math.prod(sizes)), taps * blocks)
    table[tap, np.ravel_multi_index(tuple(places[:, block, tap]), sizes)] = tap * blocks + block
    flat = build.reshape(src, (batch, rows // taps, taps * blocks))
    zeros = build.constant(np.zeros((batch, rows // taps, 1), np.float32))
    terms = taken(build, joined(build, [flat, zeros], 2), build.constant(table), 2)
    return build.reshape(reduced(build, "sum", terms, [2]), (batch, rows // taps, *sizes))
