"""Takes host data as users have it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import ValidationError


def as_array(name: str, data: Any, python_dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return `data` as an array of numbers, without a copy where it is one already.

    Arrays keep their type. Python's lists and numbers have none, and take `python_dtype`.
    """
    if np.ma.is_masked(data):
        raise ValidationError(
            f"{name} is a masked array, and its mask would be ignored. Pass {name}.filled(value)."
        )
    if hasattr(data, "detach"):  # A torch parameter gives up its values only when detached.
        data = data.detach()
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValidationError(f"{name} cannot be read as an array: {error}") from error
    if array.dtype.kind not in "biufc":
        arrived = "None" if data is None else f"a {type(data).__name__} of {array.dtype.name}"
        raise ValidationError(f"{name} is {arrived}; expected an array of numbers.")
    is_python = isinstance(data, list | tuple | range) or type(data) in (bool, int, float, complex)
    if python_dtype is None or not is_python:
        return array
    return _converted(name, array, np.dtype(python_dtype))


def _converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats may round. Nothing else may change."""
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise ValidationError(f"{name} holds complex numbers, which {dtype} cannot hold.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    changed = np.isinf(converted) != np.isinf(array) if dtype.kind in "fc" else converted != array
    if np.any(changed):
        raise ValidationError(f"{name} holds {array[changed][0]}, which {dtype} cannot hold.")
    return converted


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return the bytes of `array` in row-major order and this machine's byte order."""
    dense = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return dense.reshape(-1).view(np.uint8)
