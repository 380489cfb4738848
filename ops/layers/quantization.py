"""Into and out of 8-bit tensors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import WORK_PER_BYTE

from ..core.builder import PlanBuilder
from ..core.checks import check_addressable, require, to_float32
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import Dispatch, Shader
from ..core.splitting import Box, Memory, Shape, ceil_div, fold_grid, largest_count, runs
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
from ..host.sources import Data

QUANTIZED_TYPES = ("uint8", "int8")
MAX_THREADS = 256
WORK_PER_QUAD = 20 * WORK_PER_BYTE


@dataclass(frozen=True)
class QuantizeOp(Op):
    """Either way between floats and 8 bits. Several scales run along `axis`."""

    quantization: Quantization
    axis: int | None

    @property
    def whole_axes(self) -> Shape:
        return () if self.axis is None else (self.axis,)

    def sources(self, box: Box) -> dict[str, Box]:
        return {"src": box}

    def check_size(self, device: Device | None) -> None:
        if self.axis is not None:
            check_addressable("the quantised tensor", TensorInfo(self.dst.shape, np.uint8))
        super().check_size(device)

    def plan(self, builder: PlanBuilder) -> None:
        limits, quads = builder.limits, ceil_div(math.prod(self.inputs["src"].shape), 4)
        src = Memory("src", quads, 4 * self.inputs["src"].dtype.itemsize, limits)
        dst = Memory("dst", quads, 4 * self.dst.dtype.itemsize, limits)
        scales = scales_of(self.quantization)
        # How many elements in a row share a scale.
        channel_length = 1 if self.axis is None else math.prod(self.dst.shape[self.axis + 1 :])
        threads = min(MAX_THREADS, limits.threads)
        shader = Shader.of(
            "quantize.wgsl",
            src_dtype=self.inputs["src"].dtype.name,
            dst_dtype=self.dst.dtype.name,
            has_f16=False,
            threads=threads,
        )

        def channels_met(count: int) -> int:
            return min(len(scales), 4 * count // channel_length + 2)

        def fits(count: int) -> bool:
            return (
                count <= min(src.reach, dst.reach, threads * limits.workgroups)
                and scales.itemsize * channels_met(count) <= limits.binding_bytes
                and count * WORK_PER_QUAD <= limits.max_work_per_submission
            )

        for first, count in runs(quads, largest_count(quads, fits)):
            channel, phase = divmod(4 * first, channel_length)
            met = np.roll(scales, -channel)[: channels_met(count)]
            ranges = {"scales": builder.constant(met.tobytes())}
            params = {
                "quads": count,
                "channel_length": channel_length,
                "channel_phase": phase,
                "channels": len(scales),
                "zero_point": self.quantization.zero_point,
            }
            for memory in (src, dst):
                ranges[memory.name], params[f"{memory.name}_base"] = memory.bind(first, count)
            grid = fold_grid(ceil_div(count, threads), limits)
            builder.add(Dispatch(shader, ranges, params, grid, count * WORK_PER_QUAD))


@checker("Quantize")
def check_quantize(infos: Infos, options: tuple[object, Any]) -> Op:
    require(infos, "src")
    src, (quantization, dtype) = infos["src"], options
    if src.dtype.name not in ("float32", "float16"):
        raise ValidationError(f"src is {src.dtype}; expected float32 or float16. {to_float32(src)}")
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
    progress: bool = False,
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
    src: Tensor, *, out: Any = None, progress: bool = False, device: Device | None = None
) -> Any:
    """Return `scale * (src - zero_point)` as a float32 Tensor, or in `out`."""
    return call(check_dequantize, {"src": src}, None, out, progress, device)
