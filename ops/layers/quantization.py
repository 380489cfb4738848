"""Into and out of 8-bit tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError

from ..core.builder import PlanBuilder
from ..core.checks import require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.splitting import Box, Shape
from ..core.tensor import Tensor
from ..core.tensor_info import (
    Infos,
    Quantization,
    TensorInfo,
    along,
    has_channel_scales,
    scale_axis,
    scales_of,
)
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.elementwise import ElementwiseOp
from ..kernels.expression import Expression
from .checks import check_floats

QUANTIZED_TYPES = ("uint8", "int8")


@dataclass(frozen=True)
class QuantizeOp(Op):
    """Either way between floats and 8 bits. Several scales run along `axis`."""

    quantization: Quantization
    axis: int | None
    ties_to_even: bool = False  # as in ONNX. ACL's go away from zero.

    @property
    def whole_axes(self) -> Shape:
        return () if self.axis is None else (self.axis,)

    def sources(self, box: Box) -> dict[str, Box]:
        return {"src": box}

    def plan(self, builder: PlanBuilder) -> None:
        scales, zero = scales_of(self.quantization), self.quantization.zero_point
        src, scale = Expression.input("src", self.inputs["src"].dtype), Expression.input("scale")
        if self.dst.dtype.kind == "f":
            value = (src - zero).as_kind("f") * scale
        else:
            bounds = np.iinfo(self.dst.dtype)
            steps = src.apply("quantize_to_even" if self.ties_to_even else "quantize", scale)
            value = (steps + zero).clip(bounds.min, bounds.max)
        inputs = {
            **self.inputs,
            "scale": TensorInfo(() if self.axis is None else scales.shape, "f4"),
        }
        inner_axes = 0 if self.axis is None else len(self.dst.shape) - 1 - self.axis
        op = ElementwiseOp(inputs, self.dst, value, inner_axes, label="quantize")
        builder.run(op, scale=builder.constant(scales.tobytes()).name)


@checker("Quantize")
def check_quantize(infos: Infos, options: tuple[object, Any]) -> Op:
    src, (quantization, dtype) = check_floats(infos), options
    if not isinstance(quantization, Quantization):
        raise ValidationError(
            f"quantization is {quantization!r}; expected a Quantization(scale, zero_point)."
        )
    if not _is_quantized_type(dtype):
        raise ValidationError(f"dtype is {dtype!r}; expected uint8 or int8, as NumPy has them.")
    dst = TensorInfo(src.shape, dtype, quantization)
    if (axis := scale_axis(dst) if has_channel_scales(dst) else None) is not None:
        dst = TensorInfo(src.shape, dtype, along(quantization, axis))
    return QuantizeOp(infos, dst, quantization, axis)


@checker("Dequantize")
def check_dequantize(infos: Infos, options: None) -> Op:
    require(infos, "src")
    src = infos["src"]
    if src.quantization is None:
        raise ValidationError("src has no scale. Give Tensor.from_numpy its Quantization.")
    if src.dtype.name not in QUANTIZED_TYPES:
        raise ValidationError(f"src is {src.dtype}; expected uint8 or int8.")
    axis = scale_axis(src) if has_channel_scales(src) else None
    return QuantizeOp(infos, TensorInfo(src.shape, np.float32), src.quantization, axis)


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
    """Return `src / scale + zero_point` as a quantised Tensor, or in `out`, rounded as ACL does.

    Halves go away from zero, the result saturates, and NaN becomes the zero point.

    Args:
        src: float32 or float16.
        dtype: uint8 or int8.
    """
    options = quantization, dtype
    return call(check_quantize, {"src": src}, options, out, progress, device, returns="tensor")


def dequantize(
    src: Tensor, *, out: Any = None, progress: Progress = False, device: Device | None = None
) -> Any:
    """Return `scale * (src - zero_point)` as a float32 Tensor, or in `out`."""
    return call(check_dequantize, {"src": src}, None, out, progress, device)
