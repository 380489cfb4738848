"""Converts the user's host data to NumPy arrays, and arrays to bytes for transfers."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_parallel

from .splitting import box_at, split
from .tensor_info import LARGEST_FLOAT32

Array = NDArray[Any]
Arrays = dict[str, Array]

ELEMENTS_PER_COPY = 2**20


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
    large = np.unique(array[(np.abs(array) > 2**24) & (np.abs(array) < LARGEST_FLOAT32)].real)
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
    if not is_dense(array):
        dense = np.empty(array.shape, array.dtype.newbyteorder("="))
        copy_into(dense, array)
        array = dense
    return array.reshape(-1).view(np.uint8)


def copy_into(dst: NDArray[Any], src: NDArray[Any]) -> None:
    """Copy `src` into `dst`, on several threads if it is large.

    One core copies slowly, especially into a newly allocated array.
    """
    if dst.size <= ELEMENTS_PER_COPY:
        dst[...] = src
        return
    parts = split(dst.shape, lambda part: math.prod(part) <= ELEMENTS_PER_COPY)
    boxes = itertools.starmap(box_at, parts)
    in_parallel("transfer", [partial(np.copyto, dst[box], src[box], "unsafe") for box in boxes])


def is_dense(array: object) -> bool:
    """Return whether `array` is a C-contiguous NumPy array in native byte order.

    Transfers can use the memory of such an array directly.
    """
    return isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype.isnative


def without_memory(shape: tuple[int, ...]) -> Array:
    """Return an array of this shape that takes no memory, to apply NumPy's rules for shapes to."""
    return np.ndarray(shape, bool, b"\0", strides=(0,) * len(shape))
