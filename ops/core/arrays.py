"""Converts the user's host data to NumPy arrays, and arrays to bytes for transfers."""

import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_parallel

from .splitting import Box, Shape, blocks, box_at, ceil_div, largest_block
from .tensor_info import LARGEST_FLOAT32

Array = NDArray[Any]
Arrays = dict[str, Array]

ELEMENTS_PER_COPY = 2**20
# A transposition is up to eight times faster in tiles, unless the rows that it writes are short.
ELEMENTS_PER_TILE, TILE_SIDE, SHORT_ROW = 2**18, 256, 32


class Float16OverflowError(ValidationError):
    """The error for weights or scores that float16 cannot hold, which float32 may avoid."""


def as_array(name: str, data: Any, python_dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return `data` as an array of numbers, without a copy if it already is one.

    Arrays keep their dtype. Python lists and numbers have none, so they take `python_dtype`. `name`
    is the argument's name in errors.
    """
    if any(map(np.ma.is_masked, _arrays_in(data))):
        raise ValidationError(
            f"{name} is a masked array, and its mask would be ignored. Pass {name}.filled(value)."
        )
    if hasattr(data, "detach"):  # NumPy can read a torch parameter only once it is detached.
        data = data.detach()
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValidationError(f"{name} cannot be read as an array: {error}") from error
    if array.dtype == object and array.size and all(type(n) in (int, float) for n in array.flat):
        if python_dtype is None or np.dtype(python_dtype).kind not in "fc" or not is_untyped(data):
            raise ValidationError(f"{name} holds Python objects, or an integer of over 64 bits.")
        with suppress(OverflowError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "biufc":
        arrived = "None" if data is None else f"a {type(data).__name__} of {array.dtype.name}"
        raise ValidationError(f"{name} is {arrived}; expected an array of numbers.")
    if python_dtype is None or not is_untyped(data):
        return array
    dtype = np.dtype(python_dtype)
    if array.dtype.kind == "f" and dtype.kind in "iu":
        # NumPy rounds large integers if the list also has a float, or if no one integer type holds
        # them all. So convert from the original numbers.
        numbers = np.array(data, object)
        for number in numbers.flat:
            converted(name, np.asarray(number), dtype)
        return numbers.astype(dtype)
    if dtype == np.float32 and array.ndim:
        _check_distinct(name, array)
    return converted(name, array, dtype)


def _check_distinct(name: str, array: NDArray[Any]) -> None:
    """Refuse a list of large numbers, such as timestamps, whose differences float32 would lose."""
    # Not `unique`, which aborts the process if Python exits while a daemon thread is in it.
    large = np.sort(array[(np.abs(array) > 2**24) & (np.abs(array) < LARGEST_FLOAT32)].real)
    merged = (np.diff(large) >= 1) & (np.diff(large.astype(np.float32)) == 0)
    if merged.any():
        first, second = large[merged.argmax() :][:2].tolist()
        raise ValidationError(
            f"{name} holds {first} and {second}, which are one number in float32. To round them "
            "all the same, pass numpy.float32(...) of the list."
        )


def is_untyped(data: object) -> bool:
    """Return whether `data` consists only of plain Python numbers, and so has no dtype.

    A list of arrays is not untyped: it has the arrays' dtype.
    """
    is_python = isinstance(data, list | tuple | range | int | float | complex)
    return is_python and not isinstance(data, np.generic) and next(_arrays_in(data), None) is None


def _arrays_in(data: object) -> Iterator[object]:
    if isinstance(data, list | tuple):
        for item in data:
            if not isinstance(item, int | float):
                yield from _arrays_in(item)
    elif getattr(data, "shape", ()) or isinstance(data, np.ma.MaskedArray):
        yield data


def converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast an array to `dtype`, refusing any change of a value other than rounding to a float."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise ValidationError(f"{name} holds complex numbers, which {dtype} cannot hold.")
    if array.dtype.kind == dtype.kind == "f" and array.size > ELEMENTS_PER_COPY:
        # NumPy is slow to convert a network's weights to float16, and to test the results.
        most = float(np.finfo(dtype).max)
        if -most <= float(array.min()) and float(array.max()) <= most:
            with np.errstate(under="ignore"):
                copy_into(result := np.empty_like(array, dtype), array)
            return result
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        changed = np.isinf(result) != np.isinf(array) if dtype.kind in "fc" else result != array
    if np.any(changed):
        kind = Float16OverflowError if dtype == np.float16 else ValidationError
        raise kind(f"{name} holds {array[changed][0]}, which {dtype} cannot hold.")
    return result


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the bytes of `array` in row-major order and this machine's byte order."""
    return dense(array).reshape(-1).view(np.uint8)


def dense(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Make an array C-contiguous, native in byte order and of `dtype`, by at most one copy."""
    wanted = np.dtype(array.dtype if dtype is None else dtype).newbyteorder("=")
    if array.dtype == wanted and is_dense(array):
        return array
    copy_into(result := np.empty(array.shape, wanted), array)
    return result


def copy_into(dst: NDArray[Any], src: NDArray[Any]) -> None:
    """Copy `src` into `dst`, on several threads if it is large.

    One core copies slowly, especially into a newly allocated array.
    """
    if dst.size <= ELEMENTS_PER_COPY:
        dst[...] = src
        return
    tile = _tile_to_transpose(dst, src)
    block = tile or largest_block(dst.shape, lambda part: math.prod(part) <= ELEMENTS_PER_COPY)

    def copy(box: Box) -> None:
        # Rows that lie a power of two apart would push each other out of the cache.
        np.copyto(dst[box], src[box].copy("K") if tile else src[box], "unsafe")

    in_parallel("transfer", [partial(copy, box_at(*part)) for part in blocks(dst.shape, block)])


def _tile_to_transpose(dst: NDArray[Any], src: NDArray[Any]) -> Shape | None:
    """Return a block that fits the cache, if the arrays' rows run along different axes."""
    shape = dst.shape
    long = [axis for axis, size in enumerate(shape) if size > 1]
    axes = [min(long, key=lambda axis: abs(x.strides[axis]) or math.inf) for x in (dst, src)]
    if axes[0] == axes[1] or shape[axes[0]] <= SHORT_ROW:
        return None
    square = [min(n, TILE_SIDE) if axis in axes else 1 for axis, n in enumerate(shape)]
    counts = tuple(map(ceil_div, shape, square))
    most = ELEMENTS_PER_TILE // math.prod(square)
    return tuple(map(operator.mul, square, largest_block(counts, lambda n: math.prod(n) <= most)))


def is_dense(array: object) -> bool:
    """Return whether `array` is a C-contiguous NumPy array in native byte order.

    Transfers can use the memory of such an array directly.
    """
    return isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype.isnative


def without_memory(shape: tuple[int, ...]) -> Array:
    """Return an array of this shape that takes no memory, to apply NumPy's rules for shapes to."""
    return np.ndarray(shape, bool, b"\0", strides=(0,) * len(shape))
