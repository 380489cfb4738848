"""Rules for convolutions, and for the quantisation around them."""

from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ...conv.check import check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from ...conv.info import ConvInfo, ConvTransposeInfo
from ...conv.op import ConvOp
from ...core.tensor_info import Quantization
from ...graph.graph import infos_of
from ...graph.value import Value
from ...layers.quantization import QUANTIZED_TYPES, QuantizeOp, check_dequantize, check_quantize
from .table import Options, lowers
from .windows import SPATIAL, NodeWindows


def _in_precision(
    src: Value, weights: Value, bias: Value | None
) -> tuple[Value, Value, Value | None]:
    """Cast floats to the model's precision, or one Cast to float32 would widen all later layers."""
    if src.dtype.kind != "f":
        return src, weights, bias
    dtype = src.build.precision
    return src.astype(dtype), weights.astype(dtype), bias and bias.astype(dtype)


@lowers("Conv", **SPATIAL)
def _convolve(
    options: Options,
    src: Value,
    weights: Value,
    bias: Value | None = None,
    quantizations: tuple[Quantization | None, ...] = (None, None, None),
) -> Value:
    geometry = NodeWindows(options, src, weights.shape[2:])
    padding = geometry.padding()
    if src.padded_from and src.padded_from[1][:2] == [(0, 0)] * 2 and quantizations[0] is None:
        src, amounts = src.padded_from
        for axis in range(-geometry.rank, 0):
            padding[axis] = padding[axis][0] + amounts[axis][0], padding[axis][1] + amounts[axis][1]
    src, weights, bias = _in_precision(src, weights, bias)
    info = ConvInfo(
        stride=geometry.strides,
        padding=padding,
        dilation=geometry.dilations,
        groups=options["group"],
        weights_layout=f"OI{geometry.axes}",
        dst_quantization=quantizations[2],
        fast_math=src.build.fast_math,
    )
    src = geometry.expand(src).channels_last()
    kernel = geometry.expand(weights).contiguous().ref
    operands = {
        "src": src.ref.viewed(src.ref.info.shape, quantizations[0]),
        "weights": kernel.viewed(kernel.info.shape, quantizations[1]),
        **({"bias": bias.ref} if bias else {}),
    }
    op = (check_conv3d if geometry.is_3d else check_conv2d)(infos_of(operands), info)
    if isinstance(op, ConvOp) and op.requantization:
        op = replace(op, requantization=replace(op.requantization, is_fixed_point=False))
    return geometry.result(Value(src.build, src.build.add(op, **operands), src.order))


@lowers(
    "QLinearConv",
    parameters={1: "x_scale", 2: "x_zero", 4: "w_scale", 5: "w_zero", 6: "y_scale", 7: "y_zero"},
    types=QUANTIZED_TYPES,
    **SPATIAL,
)
def _quantized_conv(
    options: Options, src: Value, weights: Value, bias: Value | None = None
) -> Value:
    if options["y_zero"].dtype != src.dtype:
        raise ValidationError(f"the result must be {src.dtype}, as the input is.")
    if weights.dtype != src.dtype:
        if weights.data is None:
            raise ValidationError(f"weights that are not constant must be {src.dtype} too.")
        shift = 128 if src.dtype == np.uint8 else -128
        weights = src.new_constant((weights.data.astype(int) + shift).astype(src.dtype))
        options["w_zero"] = options["w_zero"].astype(int) + shift
    quantizations = tuple(_quantization(options, name) for name in "xwy")
    return _convolve(options, src, weights, bias, quantizations)


def _quantization(options: Options, name: str) -> Quantization:
    """Return the scale and zero point of the operand "x", "w" or "y"."""
    scales, zeros = options[f"{name}_scale"], options.get(f"{name}_zero", 0)
    if scales.size > 1 and name != "w":
        raise ValidationError("only the weights of QLinearConv may have several scales.")
    scale = scales.tolist() if scales.size > 1 else scales.item()
    return Quantization(scale, np.asarray(zeros).tolist(), axis=0 if scales.size > 1 else None)


@lowers("QuantizeLinear", parameters={1: "y_scale", 2: "y_zero"}, only={"output_dtype": (0, 2, 3)})
def _quantize_linear(options: Options, src: Value) -> Value:
    default = np.int8(0) if options.get("output_dtype") == 3 else np.uint8(0)
    dtype = options.get("y_zero", default).dtype
    if dtype.name not in QUANTIZED_TYPES:
        raise ValidationError(f"the result is {dtype}; expected uint8 or int8.")
    op = check_quantize({"src": src.ref.info}, (_quantization(options, "y"), dtype))
    assert isinstance(op, QuantizeOp)
    dst = src.apply_op(replace(op, ties_to_even=True))
    return replace(dst, ref=dst.ref.viewed(dst.ref.info.shape))


@lowers("DequantizeLinear", parameters={1: "x_scale", 2: "x_zero"}, types=QUANTIZED_TYPES)
def _dequantize_linear(options: Options, src: Value) -> Value:
    quantized = src.ref.viewed(src.ref.info.shape, _quantization(options, "x"))
    return replace(src, ref=quantized).apply(check_dequantize, None).astype(src.build.precision)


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
