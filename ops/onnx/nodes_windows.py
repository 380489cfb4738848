"""Convolution, pooling and resizing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from ..conv.geometry import same_padding
from ..conv.info import ConvInfo, ConvTransposeInfo
from ..core.arrays import Array
from ..core.splitting import Shape
from ..core.tensor_info import Quantization
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import Ref
from ..kernels.windows import Sampling
from ..layers.interpolation import check_lengths, check_resample
from ..layers.pooling import PoolInfo, check_pool2d, check_pool3d
from ..layers.quantization import QUANTIZED_TYPES, check_dequantize, check_quantize
from .rules import Options, lowers

SPATIAL = {
    "ranks": (3, 4, 5),
    "only": {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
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
    dst = build.call(
        check_conv3d if geometry.is_3d else check_conv2d,
        info,
        src=src.ref.viewed(src.ref.info.shape, quantizations[0]),
        weights=kernel.viewed(kernel.info.shape, quantizations[1]),
        bias=bias.ref if bias else None,
    )
    return geometry.result(build, dst, src)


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
    dst = build.call(check_quantize, (_quantization(options, "y"), dtype), src=src.ref)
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
    src = build.channels_last(geometry.expand(build, src))
    dst = build.call(
        check_transposed3d if geometry.is_3d else check_transposed2d,
        info,
        src=src.ref,
        weights=build.plain(geometry.expand(build, weights)),
        bias=bias.ref if bias else None,
    )
    return geometry.result(build, dst, src)


@lowers("MaxPool", "AveragePool", **SPATIAL)
def pool(build: GraphBuilder, options: Options, src: Value) -> Value:
    geometry = Geometry(options, src, tuple(options["kernel_shape"]))
    info = PoolInfo(
        "max" if options["kind"] == "MaxPool" else "average",
        geometry.kernel,
        stride=geometry.strides,
        padding=geometry.padding(),
        dilation=geometry.dilations,
        ceil_mode=bool(options.get("ceil_mode")),
        count_include_pad=bool(options.get("count_include_pad")),
    )
    src = build.channels_last(geometry.expand(build, src))
    dst = build.call(check_pool3d if geometry.is_3d else check_pool2d, info, src=src.ref)
    return geometry.result(build, dst, src)


@lowers(
    "Resize",
    parameters={1: "roi", 2: "scales", 3: "sizes"},
    only={
        "mode": ("nearest", "linear"),
        "antialias": (0,),
        "nearest_mode": ROUNDINGS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "coordinate_transformation_mode": (
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ),
    },
    since=11,
)
def resize(build: GraphBuilder, options: Options, src: Value) -> Value:
    sizes = src.ref.info.shape
    changed = {
        axis: Sampling.at(_positions(options, sizes[axis], resized, scale), sizes[axis])
        for axis, (resized, scale) in _resize_targets(options, src).items()
        if (resized, scale) != (sizes[axis], 1)
    }
    while changed:  # One call takes up to three neighbouring axes.
        axes = range(min(changed), max(axis for axis in changed if axis < min(changed) + 3) + 1)
        samplings = [changed.pop(a, Sampling.at(np.arange(sizes[a]), sizes[a])) for a in axes]
        src = build.apply(check_resample, (axes.start, samplings), src)
    return src


def _resize_targets(options: Options, src: Value) -> dict[int, tuple[int, float]]:
    """The new size and the scale of each stored axis."""
    axes = [*map(src.stored_axis, options.integers("axes", range(src.rank)))]
    sizes = np.array([src.ref.info.shape[axis] for axis in axes])
    if wanted := options.integers("sizes"):
        resized, scales = np.array(wanted), np.divide(wanted, np.maximum(sizes, 1))
        policy = options.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            resized = np.floor(scales * sizes + 0.5)
    else:
        scales = np.asarray(options.get("scales", ()), np.float32)
        resized = np.floor(scales * sizes.astype(np.float32))
    return {a: (int(n), float(s)) for a, n, s in zip(axes, resized, scales, strict=True)}


def _positions(options: Options, size: int, resized: int, scale: float) -> Array:
    check_lengths(size, resized)
    is_nearest, mode = options["mode"] == "nearest", options["coordinate_transformation_mode"]
    # Which neighbour is nearest may hang on the last bit, so this rounds as ONNX Runtime does.
    outputs: Array = np.arange(resized, dtype=np.float32 if is_nearest else np.float64)
    if mode == "align_corners":
        if abs(size * scale - resized) > 1e-3 + 1e-6 * resized:
            raise ValidationError(
                f"with align_corners, runtimes disagree on a scale of {scale:g} for a size of "
                f"{size}. Export the model with the sizes of the result."
            )
        positions = outputs * (size - 1) / max(resized - 1, 1)
    elif mode == "asymmetric" or (mode == "pytorch_half_pixel" and resized == 1):
        positions = outputs / scale
    else:
        positions = (outputs + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        positions += (size - resized / scale) / 2
    return ROUNDINGS[options["nearest_mode"]](positions) if is_nearest else positions
