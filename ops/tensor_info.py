"""Descriptions of tensors. They need no device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import ValidationError

MAX_RANK = 8
# The normal numbers of float32, in which scales are applied.
SMALLEST_SCALE, LARGEST_SCALE = 2.0**-126, float(np.finfo(np.float32).max)


@dataclass(frozen=True, init=False)
class Quantization:
    """How integers stand for real numbers: `real = scale * (q - zero_point)`.

    Args:
        scale: A positive number or, for weights, one for each output channel.
        zero_point: The integer that stands for zero.
    """

    scale: float | tuple[float, ...]
    zero_point: int

    def __init__(self, scale: float | Sequence[float], zero_point: int = 0) -> None:
        scales = np.array(scale, object)
        is_real = all(
            isinstance(each, Real) and SMALLEST_SCALE <= float(each) <= LARGEST_SCALE
            for each in scales.flat
        )
        if not is_real or scales.ndim > 1 or scales.size == 0:
            raise ValidationError(
                f"Quantization: scale is {scale!r}; expected a positive number that float32 "
                "can hold, or a list of them."
            )
        if not is_integer(zero_point):
            raise ValidationError(
                f"Quantization: zero_point is {zero_point!r}; expected an integer."
            )
        as_floats = tuple(map(float, scales)) if scales.ndim else float(scales)
        object.__setattr__(self, "scale", as_floats)
        object.__setattr__(self, "zero_point", int(zero_point))


def scales_of(quantization: Quantization) -> NDArray[np.float32]:
    return np.atleast_1d(np.array(quantization.scale, np.float32))


def level_of(real: float, quantization: Quantization) -> float:
    """Quantise as ACL does, but for saturating: divide in float32, and round halves outwards."""
    with np.errstate(over="ignore"):
        steps = float(np.float32(real) / scales_of(quantization)[0])
    return float(np.trunc(steps + math.copysign(0.5, steps))) + quantization.zero_point


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """The shape (in NumPy order), type and quantisation of a dense row-major tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        quantization: Quantization | None = None,
    ) -> None:
        object.__setattr__(self, "shape", _checked_shape(shape))
        object.__setattr__(self, "dtype", _checked_dtype(dtype))
        object.__setattr__(self, "quantization", _checked_quantization(quantization, self.dtype))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        quantization = f", {self.quantization}" if self.quantization else ""
        return f"TensorInfo({self.shape}, {self.dtype.name!r}{quantization})"


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    given = shape.tolist() if isinstance(shape, np.ndarray) else shape
    sizes = tuple(given) if isinstance(given, list | tuple | range) else (given,)
    if not all(is_integer(size) and size >= 0 for size in sizes):
        raise ValidationError(f"The shape is {shape!r}; expected integers of at least 0.")
    if len(sizes) > MAX_RANK:
        raise ValidationError(f"The shape {sizes} has {len(sizes)} axes; the most is {MAX_RANK}.")
    # NumPy can make no larger array, even an empty one.
    if math.prod(max(int(size), 1) for size in sizes) >= 2**59:
        raise ValidationError(f"The shape {sizes} is too large for any array.")
    return tuple(map(int, sizes))


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    expected = "expected a boolean, integer, float or complex type of up to 16 bytes"
    try:
        checked: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ValidationError(f"The dtype is {dtype!r}; {expected}.") from None
    if dtype is None or checked.kind not in "biufc" or checked.itemsize > 16:
        raise ValidationError(f"The dtype is {dtype}; {expected}.")
    return checked.newbyteorder("=")


def _checked_quantization(quantization: object, dtype: np.dtype[Any]) -> Quantization | None:
    if quantization is None:
        return None
    if not isinstance(quantization, Quantization):
        raise ValidationError(f"quantization is {quantization!r}; expected a Quantization or None.")
    if dtype.kind not in "iu":
        raise ValidationError(f"A quantised tensor holds integers, but the dtype is {dtype}.")
    if not np.iinfo(dtype).min <= quantization.zero_point <= np.iinfo(dtype).max:
        raise ValidationError(f"The zero point {quantization.zero_point} does not fit {dtype}.")
    return quantization
