"""Into and out of 8-bit tensors."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import WORK_PER_BYTE

from ..core.arrays import as_array
from ..core.checks import check_addressable, speaking_for, to_float32
from ..core.device import Device
from ..core.operator import Infos, Operator
from ..core.plan import Dispatch, Plan, Range, Shader, Target
from ..core.splitting import Memory, ceil_div, fold_grid, largest_count, runs
from ..core.tensor import Tensor
from ..core.tensor_info import (
    Quantization,
    TensorInfo,
    along,
    has_channel_scales,
    scale_axis,
    scales_of,
)

LEVEL_TYPES = ("uint8", "int8")
MAX_THREADS = 256
WORK_PER_QUAD = 20 * WORK_PER_BYTE


class Levels(NamedTuple):
    quantization: object
    dtype: Any


@dataclass(frozen=True)
class Conversion:
    src: TensorInfo
    dst: TensorInfo
    quantization: Quantization
    channel_length: int  # how many elements in a row share a scale


class Converter(Operator[Conversion]):
    @staticmethod
    def _plan(problem: Conversion, target: Target) -> Plan:
        limits, quads = target.limits, ceil_div(math.prod(problem.src.shape), 4)
        if quads == 0:
            return Plan()
        src = Memory("src", quads, 4 * problem.src.dtype.itemsize, limits)
        dst = Memory("dst", quads, 4 * problem.dst.dtype.itemsize, limits)
        scales = scales_of(problem.quantization)
        threads = min(MAX_THREADS, limits.threads)
        shader = Shader.of(
            "quantize.wgsl",
            src_dtype=problem.src.dtype.name,
            dst_dtype=problem.dst.dtype.name,
            has_f16=False,
            threads=threads,
        )

        def channels_met(count: int) -> int:
            return min(len(scales), 4 * count // problem.channel_length + 2)

        def fits(count: int) -> bool:
            return (
                count <= min(src.reach, dst.reach, threads * limits.workgroups)
                and scales.itemsize * channels_met(count) <= limits.binding_bytes
                and count * WORK_PER_QUAD <= limits.max_work_per_submission
            )

        steps, constants = [], {}
        for first, count in runs(quads, largest_count(quads, fits)):
            channel, phase = divmod(4 * first, problem.channel_length)
            name = f"scales from {channel % len(scales)}, {channels_met(count)}"
            constants[name] = np.roll(scales, -channel)[: channels_met(count)].tobytes()
            ranges = {"scales": Range(name, 0, len(constants[name]))}
            params = {
                "quads": count,
                "channel_length": problem.channel_length,
                "channel_phase": phase,
                "channels": len(scales),
                "zero_point": problem.quantization.zero_point,
            }
            for memory in (src, dst):
                ranges[memory.name], params[f"{memory.name}_base"] = memory.bind(first, count)
            grid = fold_grid(ceil_div(count, threads), limits)
            steps.append(Dispatch(shader, ranges, params, grid, count * WORK_PER_QUAD))
        return Plan(steps, constants=constants)


class Quantize(Converter):
    @classmethod
    def _check(cls, infos: Infos, options: Levels) -> Conversion:
        src, (quantization, dtype) = infos["src"], options
        if src.dtype.name not in ("float32", "float16"):
            raise ValidationError(
                f"src is {src.dtype}; expected float32 or float16. {to_float32(src)}"
            )
        if not isinstance(quantization, Quantization):
            raise ValidationError(
                f"quantization is {quantization!r}; expected a Quantization(scale, zero_point)."
            )
        if not _is_level_type(dtype):
            raise ValidationError(f"dtype is {dtype!r}; expected uint8 or int8, as NumPy has them.")
        dst = TensorInfo(src.shape, dtype, quantization)
        if has_channel_scales(dst):
            dst = TensorInfo(src.shape, dtype, along(quantization, scale_axis(dst)))
        return Conversion(src, dst, quantization, _channel_length(dst))


class Dequantize(Converter):
    @classmethod
    def _check(cls, infos: Infos, options: None) -> Conversion:
        src = infos["src"]
        if src.quantization is None:
            raise ValidationError("src has no scale. Give Tensor.from_numpy its Quantization.")
        if src.dtype.name not in LEVEL_TYPES:
            raise ValidationError(f"src is {src.dtype}; expected uint8 or int8.")
        dst = TensorInfo(src.shape, np.float32)
        return Conversion(src, dst, src.quantization, _channel_length(src))


def _is_level_type(dtype: Any) -> bool:
    try:
        return TensorInfo((), dtype).dtype.name in LEVEL_TYPES
    except ValidationError:
        return False


def _channel_length(info: TensorInfo) -> int:
    if not has_channel_scales(info):
        return 1
    check_addressable("the quantised tensor", info)
    return math.prod(info.shape[scale_axis(info) + 1 :])


def quantize(
    src: Tensor | ArrayLike,
    quantization: Quantization,
    dtype: DTypeLike,
    *,
    device: Device | None = None,
) -> Tensor:
    """Return `src / scale + zero_point` as a quantised Tensor, rounded as ACL does.

    Halves go away from zero, the result saturates, and NaN becomes the zero point.

    Args:
        src: float32 or float16.
        dtype: uint8 or int8.
    """
    with speaking_for(Quantize.__name__):
        data = src if isinstance(src, Tensor) else as_array("src", src, np.float32)
    return Quantize._apply({"src": data}, Levels(quantization, dtype), device)


def dequantize(src: Tensor, *, device: Device | None = None) -> Tensor:
    """Return `scale * (src - zero_point)` as a float32 Tensor."""
    with speaking_for(Dequantize.__name__):
        data = src if isinstance(src, Tensor) else as_array("src", src)
    return Dequantize._apply({"src": data}, None, device)
