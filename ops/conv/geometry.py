"""Validation of strides, dilations and padding, and the output size that follows from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import one_of
from ..core.splitting import Shape, ceil_div
from ..core.tensor_info import is_integer
from ..kernels.windows import Window
from .info import ConvInfo, ConvTransposeInfo

# Shaders hold coordinates in 32 bits, and need the upper half of the range for negative ones.
MAX_COORDINATE = 2**31 - 1

AXIS_NAMES = ("depth", "height", "width")


def check_axes(
    sizes: Shape, kernel: Shape, stride: object, info: Any
) -> Iterator[tuple[str, Window, int]]:
    """Check each spatial axis, and yield its name, its Window and its trailing padding.

    `info` supplies the padding and the dilation. Each Window's `dst_size` is left at 0.
    """
    rank = len(sizes)
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", info.dilation, rank)
    paddings = _padding_pairs(0 if _is_same(info) else info.padding, rank)
    axes = zip(AXIS_NAMES[-rank:], sizes, kernel, strides, dilations, paddings, strict=True)
    for name, size, taps, step, dilation, (before, after) in axes:
        if taps == 0:
            raise ValidationError(f"the kernel's {name} is 0; expected at least 1.")
        window = Window(size, 0, taps, step, dilation)
        if _is_same(info):
            before, after = same_padding(size, step, window.extent)
        yield name, replace(window, padding=before), after


def check_geometry(sizes: Shape, kernel: Shape, info: ConvInfo) -> Iterator[Window]:
    """Check a convolution's spatial options, and yield the Window of each axis."""
    rounding = one_of("rounding", info.rounding, ("floor", "ceil"))
    for name, window, after in check_axes(sizes, kernel, info.stride, info):
        padded = window.padding + window.src_size + after
        _check_length(name, padded)
        room, stride = padded - window.extent, window.stride
        if _is_same(info) or (window.src_size == 0 and room < 0):
            outputs = ceil_div(window.src_size, stride)
        elif room < 0:
            dilated = " when dilated" if window.dilation > 1 else ""
            raise ValidationError(
                f"the kernel's {name} is {window.extent}{dilated}, larger than the padded input's "
                f"{padded}. Add padding, or check the layouts."
            )
        else:
            outputs = 1 + (ceil_div(room, stride) if rounding == "ceil" else room // stride)
        yield replace(window, dst_size=outputs)


def check_transposed_geometry(
    sizes: Shape, kernel: Shape, info: ConvTransposeInfo
) -> Iterator[Window]:
    """Check a transposed convolution's spatial options, and yield the Window of each axis."""
    extras = per_axis("output_padding", info.output_padding, len(sizes), least=0)
    if _is_same(info) and any(extras):
        raise ValidationError("output_padding is set, but padding='same' already fixes the size.")
    axes = check_axes(sizes, kernel, info.stride, info)
    for (name, window, after), extra in zip(axes, extras, strict=True):
        size, stride, before = window.src_size, window.stride, window.padding
        if extra >= max(stride, window.dilation):
            raise ValidationError(
                f"output_padding is {extra} along the {name}; expected less than the stride "
                f"({stride}) or the dilation ({window.dilation})."
            )
        if _is_same(info):
            before = max(window.extent - stride, 0) // 2
            after = window.extent - stride - before
        uncropped = (size - 1) * stride + window.extent + extra
        _check_length(name, uncropped - min(after, 0))
        if size > 0 and uncropped <= before + after:
            raise ValidationError(
                f"padding takes {before + after} off a {name} of {uncropped}, which leaves nothing."
            )
        yield replace(window, dst_size=uncropped - before - after if size else 0, padding=before)


def _is_same(info: Any) -> bool:
    return isinstance(info.padding, str) and info.padding == "same"


def same_padding(size: int, stride: int, extent: int) -> tuple[int, int]:
    """Return the (before, after) padding that gives ceil(size / stride) outputs.

    `extent` is the size of the dilated kernel. If the total is odd, the extra element goes after.
    """
    total = max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    return total // 2, total - total // 2


def _check_length(name: str, length: int) -> None:
    if length > MAX_COORDINATE:
        raise ValidationError(f"the padded {name} is {length:,}; the most is {MAX_COORDINATE:,}.")


def per_axis(name: str, value: object, rank: int, least: int = 1) -> Shape:
    """Check an option that is one integer or one for each axis, and return one for each axis."""
    numbers = _integers(value, rank)
    if numbers is None or not all(least <= number <= MAX_COORDINATE for number in numbers):
        raise ValidationError(
            f"{name} is {value!r}; expected an integer from {least} to {MAX_COORDINATE:,}, "
            f"or one for each of {_listed(rank)}."
        )
    return numbers


def _padding_pairs(padding: object, rank: int) -> Sequence[Shape]:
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
    """Return a sequence of `count` items, repeating a lone value, or None for a wrong length."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value] * count
    return value if len(value) == count else None


def _listed(rank: int) -> str:
    return f"({', '.join(AXIS_NAMES[-rank:])})"
