"""The contract of pad."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_array, converted
from ..core.checks import MAX_ADDRESSABLE_BYTES, check_addressable, check_info, one_of, require
from ..core.tensor_info import (
    TensorInfo,
    has_channel_scales,
    is_integer,
    level_of,
    scale_axis,
    scales_of,
)
from .info import MODES, PadInfo


@dataclass(frozen=True)
class PadProblem:
    src: TensorInfo
    dst: TensorInfo
    amounts: tuple[tuple[int, int], ...]
    mode: str
    fill: bytes  # one element


def check_pad(infos: Mapping[str, TensorInfo], options: object) -> PadProblem:
    info = check_info(options, PadInfo)
    require(infos, "src")
    src = infos["src"]
    mode = one_of("mode", info.mode, MODES)
    amounts = _check_amounts(info.padding, len(src.shape))
    shape = [size + sum(pair) for size, pair in zip(src.shape, amounts, strict=True)]
    for axis, (size, pair) in enumerate(zip(src.shape, amounts, strict=True)):
        if shape[axis] < 0:
            raise ValidationError(f"padding {pair} crops more than the {size} of axis {axis}.")
        if size == 0 and max(pair) > 0 and mode != "constant":
            raise ValidationError(f"axis {axis} is empty, so only mode 'constant' can extend it.")
    if has_channel_scales(src) and amounts[scale_axis(src)] != (0, 0):
        raise ValidationError(
            f"src has its scales along axis {scale_axis(src)}, which cannot be padded or cropped."
        )
    dst = TensorInfo(shape, src.dtype, src.quantization)
    fill = _check_value(info.value, src) if mode == "constant" else bytes(src.dtype.itemsize)
    return PadProblem(src, dst, amounts, mode, fill)


def check_size(problem: PadProblem) -> PadProblem:
    """What one run can take. The function cuts larger host arrays into parts that pass this."""
    src, dst = problem.src, problem.dst
    check_addressable("src", src)
    check_addressable("dst", dst)
    for axis, (size, pair) in enumerate(zip(src.shape, problem.amounts, strict=True)):
        # The shader counts positions in the padded axis, which cropping may hide from dst.
        uncropped = size + sum(max(amount, 0) for amount in pair)
        step = math.prod(dst.shape[axis + 1 :]) * src.dtype.itemsize
        if uncropped > max(size, dst.shape[axis]) and uncropped * step > MAX_ADDRESSABLE_BYTES:
            raise ValidationError(f"padding {pair} takes axis {axis} past 4 GiB before it crops.")
    return problem


def _check_amounts(padding: Any, rank: int) -> tuple[tuple[int, int], ...]:
    try:
        if isinstance(padding, Mapping):
            pairs = np.zeros((rank, 2), object)
            for axis, amount in padding.items():
                pairs[range(rank)[axis]] = amount
        else:
            pairs = np.broadcast_to(np.array(padding, object), (rank, 2))
        if all(map(is_integer, pairs.flat)):
            return tuple((int(before), int(after)) for before, after in pairs)
    except (ValueError, TypeError, IndexError):
        pass
    raise ValidationError(
        f"padding is {padding!r}; expected an integer, one (before, after) pair, "
        f"or a pair for each of the {rank} axes."
    )


def _check_value(value: object, src: TensorInfo) -> bytes:
    number = as_array(
        "value", value, np.float64 if src.dtype.kind in "fc" and type(value) is int else None
    )
    if number.ndim != 0:
        raise ValidationError(f"value is {value!r}; expected one number.")
    if src.quantization is None:
        return converted("value", number, src.dtype).tobytes()
    if has_channel_scales(src) and number != 0:
        raise ValidationError("src has a scale for each channel, so value can only be 0.")
    real = float(converted("value", number, np.dtype(np.float64)))
    if src.dtype.itemsize <= 2:
        level = level_of(real, src.quantization)
    else:  # whose levels float32 cannot tell apart
        steps = real / float(scales_of(src.quantization)[0])
        level = np.trunc(steps + math.copysign(0.5, steps)) + src.quantization.zero_point
    return converted(f"value {value}, quantised,", np.asarray(level), src.dtype).tobytes()
