"""Conversions between floats and quantised 8-bit tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.checks import require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Shape
from ..core.tensor import Tensor
from ..core.tensor_info import Infos, Quantization, TensorInfo, along, scale_axis, scales_of
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import Expression
from ..kernels.formulas import dequantized, quantized
from .checks import check_floats

QUANTIZED_TYPES = ("uint8", "int8")


@dataclass(frozen=True)
class QuantizeOp(Op):
    """An Op that quantises floats to 8 bits or, if dst is a float, dequantises them.

    Attributes:
        quantization: The scale or scales, and the zero point.
        axis: The axis along which several scales run, or None if there is one scale.
    """

    quantization: Quantization
    axis: int | None

    @property
    def whole_axes(self) -> Shape:
        """The axis of the scales, if there are several, since a part keeps them all."""
        return () if self.axis is None else (self.axis,)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the same box of src."""
        return {"src": box}

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one elementwise pass, with the scales in a constant buffer."""
        scales, zero = scales_of(self.quantization), self.quantization.zero_point
        src, scale = Expression.input("src", self.inputs["src"].dtype), Expression.input("scale")
        if self.dst.dtype.kind == "f":
            value = dequantized(src, scale, zero)
        else:
            value = quantized(src, scale, zero, self.dst.dtype, ties_to_even=False)
        scale_info = TensorInfo(() if self.axis is None else scales.shape, np.float32)
        inputs = {**self.inputs, "scale": scale_info}
        inner_axes = 0 if self.axis is None else len(self.dst.shape) - 1 - self.axis
        op = ElementwiseOp(inputs, self.dst, value, inner_axes, label="quantize")
        builder.run(op, scale=builder.constant(scales.tobytes()).name)


@checker("Quantize")
def check_quantize(infos: Infos, options: tuple[object, Any]) -> Op:
    """Check a float src and the options (quantization, dtype), and return the quantising Op."""
    src, (quantization, dtype) = check_floats(infos), options
    if not isinstance(quantization, Quantization):
        raise unexpected("quantization", quantization, "a Quantization(scale, zero_point)")
    if not _is_quantized_type(dtype):
        raise unexpected("dtype", dtype, "uint8 or int8, as NumPy has them")
    dst = TensorInfo(src.shape, dtype, quantization)
    if (axis := scale_axis(dst)) is not None:
        dst = TensorInfo(src.shape, dtype, along(quantization, axis))
    return QuantizeOp(infos, dst, quantization, axis)


@checker("Dequantize")
def check_dequantize(infos: Infos, options: None) -> Op:
    """Check that src is a quantised 8-bit tensor, and return the Op that makes float32 of it."""
    require(infos, "src")
    src = infos["src"]
    if src.quantization is None:
        raise ValidationError("src has no scale. Give Tensor.from_numpy its Quantization.")
    if src.dtype.name not in QUANTIZED_TYPES:
        raise ValidationError(f"src is {src.dtype}; expected uint8 or int8.")
    return QuantizeOp(infos, TensorInfo(src.shape, np.float32), src.quantization, scale_axis(src))


def _is_quantized_type(dtype: Any) -> bool:
    try:
        return TensorInfo((), dtype).dtype.name in QUANTIZED_TYPES
    except ValidationError:
        return False


def quantize(
    src: Data,
    quantization: Quantization,
    dtype: DTypeLike,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Quantise floats to 8 bits: `src / scale + zero_point`, rounded as ACL does.

    Halves of `src / scale` round away from zero, the result saturates, and NaN becomes the zero
    point.

    Args:
        src: A float32 or float16 array or Tensor.
        quantization: The scale and the zero point. Several scales run along its `axis`, or else
            along the first or the last axis, whichever has their number of elements.
        dtype: The result's type: uint8 or int8.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out` if given, and otherwise a Tensor that carries the quantisation, even if `src` is an
        array.

    Raises:
        ValidationError: A type or `quantization` is invalid, or the axis of several scales is
            ambiguous or does not match them.

    Example:
        >>> levels = ops.quantize(np.float32([-1, 0, 500]), ops.Quantization(0.5, 10), "uint8")
        >>> levels.numpy().tolist()
        [8, 10, 255]
    """
    options = quantization, dtype
    return call(check_quantize, {"src": src}, options, out, progress, device, returns="tensor")


def dequantize(
    src: Tensor, *, out: Any = None, progress: Progress = False, device: Device | None = None
) -> Any:
    """Convert a quantised Tensor to float32: `scale * (src - zero_point)`.

    Args:
        src: A uint8 or int8 Tensor that has a `Quantization`.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out` if given, and otherwise a float32 Tensor of src's shape.

    Raises:
        ValidationError: `src` has no quantisation, or is not uint8 or int8.

    Example:
        >>> levels = ops.Tensor.from_numpy(np.uint8([8, 10, 13]), ops.Quantization(0.5, 10))
        >>> ops.dequantize(levels).numpy().tolist()
        [-1.0, 0.0, 1.5]
    """
    return call(check_dequantize, {"src": src}, None, out, progress, device)
