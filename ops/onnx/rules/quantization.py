"""Rules for the standard's operators on quantised tensors."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ...core.splitting import Shape
from ...graph import levels
from ...graph.functions import broadcast
from ...graph.levels import UNBOUNDED, Levels, Quantized
from ...graph.products import matmul
from ...graph.value import Value, elementwise
from ...kernels.expression import Expression, where
from ...kernels.formulas import quantized
from ...layers.quantization import QUANTIZED_TYPES
from .table import Options, lowers
from .windows import SPATIAL, NodeWindows

# The parameters of a product of x and w, whose result is y.
OF_A_PRODUCT = {1: "x_scale", 2: "x_zero", 4: "w_scale", 5: "w_zero", 6: "y_scale", 7: "y_zero"}
# The attribute `output_dtype` is absent, uint8 or int8.
OUTPUT_TYPES = {0: np.uint8, 2: np.uint8, 3: np.int8}


def levels_of(options: Options, name: str, dtype: DTypeLike, axis: int = 0) -> Levels:
    """Return the scale and zero point of the operand `name`. An absent zero is 0 in `dtype`."""
    zero = options.get(f"{name}_zero", np.zeros((), dtype))
    return Levels(options[f"{name}_scale"], zero, axis)


def operand(options: Options, name: str, value: Value, axis: int = 0) -> Quantized:
    """Pair an 8-bit input with the scale and zero point that the node gives for `name`."""
    return Quantized(value, levels_of(options, name, value.dtype, axis))


@lowers(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    parameters={1: "y_scale", 2: "y_zero"},
    only={"output_dtype": (*OUTPUT_TYPES,), "block_size": (0,)},
)
def _quantize(options: Options, src: Value) -> Value:
    dtype = OUTPUT_TYPES[options.get("output_dtype", 0)]
    return levels_of(options, "y", dtype, options.get("axis", 1)).nearest(src)


@lowers(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    parameters={1: "x_scale", 2: "x_zero"},
    only={"block_size": (0,)},
    types=(*QUANTIZED_TYPES, "int32"),
)
def _dequantize(options: Options, src: Value) -> Value:
    return operand(options, "x", src, options.get("axis", 1)).real()


@lowers("QLinearConv", parameters=OF_A_PRODUCT, types=QUANTIZED_TYPES, **SPATIAL)
def _convolve(options: Options, src: Value, weights: Value, bias: Value | None = None) -> Value:
    geometry = NodeWindows(options, src, weights.shape[2:])
    x, w = (operand(options, n, geometry.expand(v)) for n, v in (("x", src), ("w", weights)))
    result, bounds = levels_of(options, "y", src.dtype), options.get("bounds", UNBOUNDED)
    return geometry.result(levels.convolve(x, w, bias, geometry.conv_info(), result, bounds))


@lowers("QLinearMatMul", parameters=OF_A_PRODUCT, types=QUANTIZED_TYPES)
def _multiply(options: Options, src: Value, other: Value) -> Value:
    """Multiply by one matrix in integers, and by a batch of them in floats."""
    x, w = operand(options, "x", src, -2), operand(options, "w", other, -1)
    result = levels_of(options, "y", src.dtype, -2)
    if other.rank == 2 and w.levels.has_one_zero and x.levels.is_uniform and result.is_uniform:
        return levels.multiply(x, w, None, result)
    return result.nearest(matmul(x.real(), w.real()))


@lowers("DynamicQuantizeLinear", has_many_outputs=True)
def quantize_by_range(_: Options, src: Value) -> tuple[Value, Value, Value]:
    """Quantise floats to uint8 over their own range. Return that, the scale and the zero point."""

    def scale_of(low: Expression, high: Expression) -> Expression:
        # As in ONNX Runtime, a tensor of zeros gets the scale 1.
        width = high.maximum(0) - low.minimum(0)
        return where(width.equal(0), 1, width / 255)

    def zero_of(low: Expression, scale: Expression) -> Expression:
        return to_uint8(-low, scale, 0)

    to_uint8 = functools.partial(quantized, dtype=np.uint8, ties_to_even=True)
    axes = [*range(src.rank)]
    low, high = (src.reduce(function, axes).squeeze(axes) for function in ("min", "max"))
    scale = elementwise(scale_of, low, high, dtype=np.float32)
    zero = elementwise(zero_of, low, scale, dtype=np.uint8)
    return elementwise(to_uint8, src, scale, zero, dtype=np.uint8, name="Quantize"), scale, zero


@lowers("MatMulInteger", types=QUANTIZED_TYPES)
def integer_product(
    _: Options, src: Value, other: Value, zero: Value | None = None, other_zero: Value | None = None
) -> Value:
    """Return the matrix product `(src - zero) @ (other - other_zero)`, exactly, in int32."""
    if zero and zero.rank == 1 and src.rank > 1:  # It has one for each row.
        zero = zero.reshape(zero.shape[0], 1)
    ones = (*[1] * (src.rank - 1), src.shape[-1])
    return _less_zeros(
        lambda x, w: levels.multiply(x, w, None, None), (src, zero), (other, other_zero), ones
    )


@lowers("ConvInteger", types=QUANTIZED_TYPES, **SPATIAL)
def _integer_convolution(
    options: Options,
    src: Value,
    weights: Value,
    zero: Value | None = None,
    weights_zero: Value | None = None,
) -> Value:
    geometry = NodeWindows(options, src, weights.shape[2:])

    def sums(*operands: Quantized) -> Value:
        x, w = (each._replace(value=geometry.expand(each.value)) for each in operands)
        return geometry.result(levels.convolve(x, w, None, geometry.conv_info(), None))

    if zero and math.prod(zero.shape) != 1:
        raise ValidationError("its input must have one zero point.")
    if weights_zero:  # It may have one for each output channel.
        weights_zero = weights_zero.reshape(math.prod(weights_zero.shape), *[1] * geometry.rank)
    return _less_zeros(sums, (src, zero), (weights, weights_zero), (1, *src.shape[1:]))


def _less_zeros(
    sums: Callable[[Quantized, Quantized], Value],
    src: tuple[Value, Value | None],
    weights: tuple[Value, Value | None],
    one_sample: Shape,
) -> Value:
    """Return the `sums` of products of two operands, each given with the zero point to subtract.

    A kernel subtracts only one number that is known on the host. Any other zero point multiplies
    the sums for an operand of ones, which are computed only once if the other one is constant.
    `one_sample` is the shape of those ones for src.
    """

    def with_zero(value: Value, zero: object) -> Quantized:
        return Quantized(value, Levels(np.ones((), np.float32), np.array(zero, value.dtype)))

    def split(value: Value, zero: Value | None, shape: Shape) -> tuple[Quantized, Quantized | None]:
        """Return an operand for the kernel, and the ones if its zero point is left to subtract."""
        if zero is None:
            return with_zero(value, 0), None
        if zero.data is not None and len(known := np.unique(zero.data)) == 1:
            return with_zero(value, known[0]), None
        ones = broadcast(value.new_constant(np.ones((), value.dtype)), shape)
        return with_zero(value, 0), with_zero(ones, 0)

    def less(total: Value, of_ones: Value, zero: Value) -> Value:
        return elementwise(lambda x, unit, factor: x - unit * factor, total, of_ones, zero)

    (x, x_ones), (w, w_ones) = split(*src, one_sample), split(*weights, weights[0].shape)

    def with_weights(rows: Quantized) -> Value:
        total = sums(rows, w)
        return less(total, sums(rows, w_ones), weights[1]) if w_ones and weights[1] else total

    total = with_weights(x)
    return less(total, with_weights(x_ones), src[1]) if x_ones and src[1] else total
