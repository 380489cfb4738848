"""Reads strides, dilations and padding, and works out the size of the output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import one_of
from ..core.splitting import Shape, ceil_div
from ..core.tensor_info import is_integer
from .info import ConvInfo, ConvTransposeInfo

# Shaders hold coordinates in 32 bits, and need the upper half for those before the edge.
MAX_COORDINATE = 2**31 - 1

AXIS_NAMES = ("depth", "height", "width")


class Axis(NamedTuple):
    src_size: int = 1
    dst_size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def check_geometry(src_size: Shape, kernel: Shape, info: ConvInfo) -> list[Axis]:
    rank = len(src_size)
    strides = per_axis("stride", info.stride, rank)
    dilations = per_axis("dilation", info.dilation, rank)
    rounding = one_of("rounding", info.rounding, ("floor", "ceil"))
    is_same = isinstance(info.padding, str) and info.padding == "same"
    paddings = [(0, 0)] * rank if is_same else padding_pairs(info.padding, rank)

    axes = []
    for name, size, taps, stride, dilation, (before, after) in zip(
        AXIS_NAMES[-rank:], src_size, kernel, strides, dilations, paddings, strict=True
    ):
        extent = _extent(name, taps, dilation)
        if is_same:
            before, after = same_padding(size, stride, extent)
        padded = before + size + after
        _check_length(name, padded)
        if is_same or (size == 0 and padded < extent):
            outputs = ceil_div(size, stride)
        elif padded < extent:
            raise ValidationError(
                f"the kernel's {name} is {extent}{' when dilated' if dilation > 1 else ''}, "
                f"larger than the padded input's {padded}. Add padding, or check the layouts."
            )
        else:
            room = padded - extent
            outputs = 1 + (ceil_div(room, stride) if rounding == "ceil" else room // stride)
        # A lone tap has no dilation, and dropping it lets more problems share a shader.
        axes.append(Axis(size, outputs, taps, stride, dilation if taps > 1 else 1, before))
    return axes


def check_transposed_geometry(
    src_size: Shape, kernel: Shape, info: ConvTransposeInfo
) -> list[Axis]:
    rank = len(src_size)
    strides = per_axis("stride", info.stride, rank)
    dilations = per_axis("dilation", info.dilation, rank)
    extras = per_axis("output_padding", info.output_padding, rank, least=0)
    is_same = isinstance(info.padding, str) and info.padding == "same"
    paddings = [(0, 0)] * rank if is_same else padding_pairs(info.padding, rank)
    if is_same and any(extras):
        raise ValidationError("output_padding is set, but padding='same' already fixes the size.")

    axes = []
    for name, size, taps, stride, dilation, extra, (before, after) in zip(
        AXIS_NAMES[-rank:], src_size, kernel, strides, dilations, extras, paddings, strict=True
    ):
        extent = _extent(name, taps, dilation)
        if extra >= max(stride, dilation):
            raise ValidationError(
                f"output_padding is {extra} along the {name}; expected less than the stride "
                f"({stride}) or the dilation ({dilation})."
            )
        if is_same:
            before = max(extent - stride, 0) // 2
            after = extent - stride - before
        uncropped = (size - 1) * stride + extent + extra
        _check_length(name, uncropped - min(after, 0))
        if size > 0 and uncropped <= before + after:
            raise ValidationError(
                f"padding takes {before + after} off a {name} of {uncropped}, which leaves nothing."
            )
        outputs = uncropped - before - after if size > 0 else 0
        axes.append(Axis(size, outputs, taps, stride, dilation if taps > 1 else 1, before))
    return axes


def same_padding(size: int, stride: int, extent: int) -> tuple[int, int]:
    total = max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    return total // 2, total - total // 2


def _extent(name: str, taps: int, dilation: int) -> int:
    if taps == 0:
        raise ValidationError(f"the kernel's {name} is 0; expected at least 1.")
    return (taps - 1) * dilation + 1


def _check_length(name: str, length: int) -> None:
    if length > MAX_COORDINATE:
        raise ValidationError(f"the padded {name} is {length:,}; the most is {MAX_COORDINATE:,}.")


def per_axis(name: str, value: object, rank: int, least: int = 1) -> Shape:
    numbers = _integers(value, rank)
    if numbers is None or not all(least <= number <= MAX_COORDINATE for number in numbers):
        raise ValidationError(
            f"{name} is {value!r}; expected an integer from {least} to {MAX_COORDINATE:,}, "
            f"or one for each of {_listed(rank)}."
        )
    return numbers


def padding_pairs(padding: object, rank: int) -> Sequence[Shape]:
    entries = items(0 if isinstance(padding, str) and padding == "valid" else padding, rank)
    pairs = [pair for entry in entries or () if (pair := _integers(entry, 2)) and min(pair) >= 0]
    if len(pairs) != rank:
        raise ValidationError(
            f"padding is {padding!r}; expected 'same', 'valid', an integer of at least 0, "
            f"or one such integer or (before, after) pair for each of {_listed(rank)}."
        )
    return pairs


def _integers(value: object, count: int) -> Shape | None:
    entries = items(value, count)
    if entries is None or not all(map(is_integer, entries)):
        return None
    return tuple(map(int, entries))


def items(value: object, count: int) -> Sequence[Any] | None:
    """Return the `count` items of a sequence, or a lone value that many times."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value] * count
    return value if len(value) == count else None


def _listed(rank: int) -> str:
    return f"({', '.join(AXIS_NAMES[-rank:])})"
