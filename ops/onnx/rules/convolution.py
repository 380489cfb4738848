"""Rules for convolutions."""

from dataclasses import replace

from ...conv.check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from ...conv.info import ConvTransposeInfo
from ...graph.value import Value
from .table import Options, lowers
from .windows import SPATIAL, NodeWindows


def _in_precision(
    src: Value, weights: Value, bias: Value | None
) -> tuple[Value, Value, Value | None]:
    """Cast floats to the model's precision, or one Cast to float32 would widen all later layers."""
    dtype = src.build.precision
    return src.astype(dtype), weights.astype(dtype), bias and bias.astype(dtype)


@lowers("Conv", **SPATIAL)
def _convolve(options: Options, src: Value, weights: Value, bias: Value | None = None) -> Value:
    geometry = NodeWindows(options, src, weights.shape[2:])
    padding = geometry.padding()
    if src.padded_from and src.padded_from[1][:2] == [(0, 0)] * 2:
        src, amounts = src.padded_from
        for axis in range(-geometry.rank, 0):
            padding[axis] = padding[axis][0] + amounts[axis][0], padding[axis][1] + amounts[axis][1]
    src, weights, bias = _in_precision(src, weights, bias)
    info = replace(geometry.conv_info(), padding=padding, fast_math=src.build.fast_math)
    kernel = geometry.expand(weights).contiguous().ref
    checker = check_conv3d if geometry.is_3d else check_conv2d
    src = geometry.expand(src).channels_last()
    return geometry.result(
        src.apply(checker, info, weights=kernel, bias=bias.ref if bias else None)
    )


@lowers("ConvTranspose", **SPATIAL)
def _conv_transpose(
    options: Options, src: Value, weights: Value, bias: Value | None = None
) -> Value:
    geometry = NodeWindows(options, src, weights.shape[2:])
    padding, extras = geometry.explicit_padding(), list(geometry.per_axis("output_padding", 0))
    if "output_shape" in options or options["auto_pad"].startswith("SAME"):
        axes = [*zip(geometry.sizes, geometry.strides, strict=True)]
        sizes = options.integers("output_shape", [size * stride for size, stride in axes])
        wanted = geometry.widened(sizes[-geometry.rank :], 1)
        for axis, (size, stride) in enumerate(axes):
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
        fast_math=src.build.fast_math,
    )
    src, weights, bias = _in_precision(src, weights, bias)
    src = geometry.expand(src).channels_last()
    kernel = geometry.expand(weights).contiguous().ref
    checker = check_transposed3d if geometry.is_3d else check_transposed2d
    result = src.apply(checker, info, weights=kernel, bias=bias.ref if bias else None)
    return geometry.result(result)
