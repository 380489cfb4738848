"""Quantised Values: integers that stand for real numbers, by a scale and a zero point."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.check import check_conv2d, check_conv3d
from ..conv.info import ConvInfo
from ..conv.op import ConvOp
from ..core.arrays import Array
from ..core.tensor_info import Quantization, TensorInfo
from ..kernels.expression import Expression
from ..kernels.formulas import dequantized, quantized
from ..layers.quantization import QUANTIZED_TYPES
from .graph import infos_of
from .value import Value, elementwise

# The lowest and highest real value that an activation lets through.
Bounds = tuple[float, float]
UNBOUNDED: Bounds = -np.inf, np.inf


class Levels(NamedTuple):
    """A quantised tensor's scale and zero point: an integer means `scale * (integer - zero)`.

    The integers have the type of `zero`. Several scales or zero points run along `axis`.
    """

    scale: Array
    zero: Array
    axis: int = 0

    @property
    def is_uniform(self) -> bool:
        """Whether all elements share one scale and one zero point."""
        return self.scale.size == self.zero.size == 1

    @property
    def has_one_zero(self) -> bool:
        """Whether all zero points are equal, as the convolution's kernels need."""
        return len(np.unique(self.zero)) == 1

    def equals(self, other: "Levels") -> bool:
        """Return whether both are uniform, with the same scale, zero point and type."""
        is_alike = self.is_uniform and other.is_uniform and self.zero.dtype == other.zero.dtype
        return is_alike and bool(self.scale == other.scale and self.zero == other.zero)

    def real(self, src: Value) -> Value:
        """Return the floats that integers stand for."""
        if src.dtype.kind not in "iu" or self.zero.dtype.kind not in "iu":
            raise ValidationError(
                f"a quantised input is {src.dtype} and its zero point is {self.zero.dtype}; "
                "expected integers."
            )
        return elementwise(dequantized, src, *self._beside(src), name="Dequantize")

    def nearest(self, src: Value) -> Value:
        """Return the integers nearest to floats. Ties go to even, and NaN to the zero point."""
        if (dtype := self.zero.dtype).name not in QUANTIZED_TYPES:
            raise ValidationError(f"the result is {dtype}; expected uint8 or int8.")

        def formula(x: Expression, scale: Expression, zero: Expression) -> Expression:
            return quantized(x, scale, zero, dtype, ties_to_even=True)

        return elementwise(formula, src, *self._beside(src), dtype=dtype, name="Quantize")

    def for_kernel(self) -> Quantization:
        """Return the Quantization for a convolution. Several scales run along the first axis."""
        zeros: Any = self.zero.ravel().tolist()  # Quantization accepts a list of equal ones.
        if self.scale.size == 1:
            return Quantization(self.scale.item(), zeros)
        return Quantization(self.scale.ravel().tolist(), zeros, axis=0)

    def _beside(self, src: Value) -> tuple[Value, Value]:
        """Return the scale and the zero point as constants that broadcast against `src`."""
        Quantization(self.scale.ravel().tolist())  # which refuses a scale that is not positive
        shape = [1] * src.rank
        if not self.is_uniform:
            shape[src.axis(self.axis)] = count = src.shape[src.axis(self.axis)]
            if not {self.scale.size, self.zero.size} <= {1, count}:
                raise ValidationError(
                    f"it has {self.scale.size} scales and {self.zero.size} zero points, and axis "
                    f"{self.axis} of {src.shape} needs one, or {count}."
                )
        scale, zero = (x.reshape(shape if x.size > 1 else ()) for x in (self.scale, self.zero))
        return src.new_constant(scale).astype(np.float32), src.new_constant(zero)


class Quantized(NamedTuple):
    """A Value of 8-bit integers, with its scale and zero point."""

    value: Value
    levels: Levels

    def real(self) -> Value:
        """Return the floats that the integers stand for."""
        return self.levels.real(self.value)

    def at(self, levels: Levels) -> Value:
        """Requantise the integers to another scale and zero point."""
        return self.value if self.levels.equals(levels) else levels.nearest(self.real())

    def astype(self, dtype: np.dtype[Any]) -> "Quantized":
        """Return the same real numbers as uint8 or int8, by shifting integers and zero point."""
        value, shift = self.value, 128 if dtype == np.uint8 else -128
        if value.dtype == dtype:
            return self
        if value.data is None:
            value = elementwise(lambda x: x + shift, value, dtype=dtype, name="Cast")
        else:
            value = value.new_constant((value.data.astype(np.int16) + shift).astype(dtype))
        zero = (self.levels.zero.astype(np.int16) + shift).astype(dtype)
        return Quantized(value, self.levels._replace(zero=zero))


def convolve(
    src: Quantized,
    weights: Quantized,
    bias: Value | None,
    info: ConvInfo,
    result: Levels | None,
    bounds: Bounds = UNBOUNDED,
) -> Value:
    """Convolve 8-bit integers in 2D or 3D, with exact sums.

    Args:
        src: The input, as (N, C, ...), with one scale.
        weights: The weights, as (O, I, ...), with one zero point.
        bias: The int32 to add to each output channel's sums.
        info: The geometry.
        result: The levels to round to once, as ONNX does, or None for the int32 sums themselves.
        bounds: The range to clamp the result to.
    """
    # The kernels have one type for all three.
    dtype = src.value.dtype if result is None else result.zero.dtype
    if not {dtype.name, src.value.dtype.name, weights.value.dtype.name} <= {*QUANTIZED_TYPES}:
        raise ValidationError("its input, weights and result must each be uint8 or int8.")
    src, weights = src.astype(dtype), weights.astype(dtype)
    last, kernel = src.value.channels_last(), weights.value.contiguous().ref
    operands = {
        "src": last.ref.viewed(last.ref.info.shape, src.levels.for_kernel()),
        "weights": kernel.viewed(kernel.info.shape, weights.levels.for_kernel()),
        **({"bias": bias.ref} if bias else {}),
    }
    info = replace(info, dst_quantization=result.for_kernel() if result else Quantization(1))
    op = (check_conv3d if last.rank == 5 else check_conv2d)(infos_of(operands), info)
    assert isinstance(op, ConvOp)
    assert op.requantization is not None
    rounding = replace(op.requantization, is_fixed_point=False)
    if result:
        with np.errstate(over="ignore"):  # An open end of a Clip may be the largest float.
            steps = np.rint(np.array(bounds, np.float32) / result.scale.astype(np.float32).ravel())
        low, high = np.clip(steps + result.zero.item(), *rounding.dst_bounds).astype(int).tolist()
        rounding = replace(rounding, dst_bounds=(low, high))
    dst = op.dst if result else TensorInfo(op.dst.shape, np.int32)
    ref = last.build.add(replace(op, requantization=rounding, dst=dst), **operands)
    return Value(last.build, ref.viewed(ref.info.shape), last.order)


def multiply(
    src: Quantized,
    matrix: Quantized,
    bias: Value | None,
    result: Levels | None,
    bounds: Bounds = UNBOUNDED,
) -> Value:
    """Multiply (..., terms) by (terms, columns). The other arguments are as in `convolve`."""
    shape, of_matrix = src.value.shape, matrix.value.shape
    if len(of_matrix) != 2 or shape[-1:] != of_matrix[:1]:
        raise ValidationError(
            f"the shapes {shape} and {of_matrix} make no product of rows with one matrix."
        )
    pixels = src.value.reshape(1, 1, math.prod(shape[:-1]), shape[-1]).moveaxis(-1, 1)
    weights = matrix.value.transpose([1, 0]).reshape(*of_matrix[::-1], 1, 1)
    operands = src._replace(value=pixels), matrix._replace(value=weights), bias
    product = convolve(*operands, ConvInfo(weights_layout="OIHW"), result, bounds)
    return product.moveaxis(1, -1).reshape(*shape[:-1], of_matrix[1])
