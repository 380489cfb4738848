"""Descriptions of tensors: shape, dtype and quantisation. They need no device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wgpu_backend.errors import ValidationError

MAX_RANK = 8
# NumPy can make no larger array, even an empty one.
MAX_ELEMENTS = 2**59
# Scales are applied in float32, so they must lie in its normal range.
SMALLEST_SCALE, LARGEST_FLOAT32 = 2.0**-126, float(np.finfo(np.float32).max)


@dataclass(frozen=True, init=False)
class Quantization:
    """The mapping from a tensor's integers to real numbers: `real = scale * (q - zero_point)`.

    Args:
        scale: A positive number or, for weights, one for each output channel.
        zero_point: The integer that stands for zero. All channels share it.
        axis: The axis that per-channel scales run along. The default is the output channels in a
            convolution, and elsewhere the first or last axis, if only one has the right size.

    Raises:
        ValidationError: If a scale is not a positive number that float32 can hold, or
            `zero_point` or `axis` is not a single integer.

    Example:
        >>> q = ops.Tensor.from_numpy(np.uint8([10, 14]), ops.Quantization(0.5, zero_point=10))
        >>> ops.dequantize(q).numpy().tolist()
        [0.0, 2.0]
    """

    scale: float | tuple[float, ...] = field(compare=False)
    zero_point: int
    # Not compared, so that filling in the axis leaves a quantisation equal to the user's.
    axis: int | None = field(compare=False)
    _float32_scales: bytes = field(repr=False)

    def __init__(
        self, scale: float | Sequence[float], zero_point: int = 0, *, axis: int | None = None
    ) -> None:
        scales = np.array(scale, object)
        wrong = [each for each in scales.flat if not is_real(each, SMALLEST_SCALE, LARGEST_FLOAT32)]
        if wrong or scales.ndim > 1 or scales.size == 0:
            arrived = f"holds {wrong[0]!r}" if wrong and scales.ndim else f"is {scale!r}"
            raise ValidationError(
                f"Quantization: scale {arrived}; expected a positive number that float32 "
                "can hold, or a list of them."
            )
        # ONNX repeats the zero point for each channel.
        zeros = list(np.array(zero_point, object).flat)
        if not all(map(is_integer, zeros)) or len(set(zeros)) != 1:
            raise ValidationError(
                f"Quantization: zero_point is {zero_point!r}; expected an integer, "
                "one for all channels."
            )
        if axis is not None and not is_integer(axis):
            raise ValidationError(f"Quantization: axis is {axis!r}; expected an integer or None.")
        as_floats = tuple(map(float, scales)) if scales.ndim else float(scales)
        object.__setattr__(self, "scale", as_floats)
        object.__setattr__(self, "zero_point", int(zeros[0]))
        object.__setattr__(self, "axis", None if axis is None else int(axis))
        object.__setattr__(self, "_float32_scales", np.array(as_floats, np.float32).tobytes())


def scales_of(quantization: Quantization) -> NDArray[np.float32]:
    """Return the scales as a 1D float32 array, of one element if there is a single scale."""
    return np.frombuffer(quantization._float32_scales, np.float32)


def along(quantization: Quantization, axis: int) -> Quantization:
    """Return the same quantisation with its scales along `axis`."""
    return Quantization(quantization.scale, quantization.zero_point, axis=axis)


def quantized_value(real: float, quantization: Quantization) -> float:
    """Quantise a number as ACL does, but without saturating to the range of a dtype.

    The division is in float32, and halves round away from zero.
    """
    with np.errstate(over="ignore"):
        steps = float(np.float32(real) / scales_of(quantization)[0])
    return float(np.trunc(steps + math.copysign(0.5, steps))) + quantization.zero_point


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """The shape, dtype and quantisation of a dense row-major tensor, without its data.

    Args:
        shape: The size of each axis, in NumPy order. There may be at most 8 axes.
        dtype: Any boolean, integer, float or complex dtype of up to 16 bytes.
        quantization: The scale and zero point, if the integers stand for real numbers.

    Raises:
        ValidationError: If the shape or dtype is invalid, or `quantization` does not suit them.

    Example:
        >>> ops.TensorInfo((2, 3), "float32").nbytes
        24
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None

    def __init__(
        self, shape: int | Sequence[int], dtype: DTypeLike, quantization: Quantization | None = None
    ) -> None:
        object.__setattr__(self, "shape", _checked_shape(shape))
        object.__setattr__(self, "dtype", _checked_dtype(dtype))
        object.__setattr__(self, "quantization", _checked_quantization(quantization, self))

    @property
    def nbytes(self) -> int:
        """The total size of the elements in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        quantization = f", {self.quantization}" if self.quantization else ""
        return f"TensorInfo({self.shape}, {self.dtype.name!r}{quantization})"


Infos = Mapping[str, TensorInfo]


def has_channel_scales(info: TensorInfo) -> bool:
    """Return whether a tensor is quantised with more than one scale."""
    return info.quantization is not None and len(scales_of(info.quantization)) > 1


def scale_axes(info: TensorInfo) -> list[int]:
    """Return the axes that a tensor's per-channel scales could run along, if it has any."""
    if info.quantization is None or not has_channel_scales(info) or not info.shape:
        return []
    rank, given = len(info.shape), info.quantization.axis
    candidates = {0, rank - 1} if given is None else {given % rank}
    return [axis for axis in candidates if info.shape[axis] == len(scales_of(info.quantization))]


def scale_axis(info: TensorInfo) -> int | None:
    """Return the axis of a tensor's per-channel scales, if any. Raise unless just one matches."""
    if not has_channel_scales(info):
        return None
    axes = scale_axes(info)
    if len(axes) != 1:
        raise ValidationError(
            f"the number of scales matches {'both ends' if axes else 'neither end'} of the shape "
            f"{info.shape}. Name their axis: Quantization(scales, axis=...)."
        )
    return axes[0]


def is_real(value: Any, lowest: float, highest: float) -> bool:
    """Return whether `value` is a real number from `lowest` to `highest`, inclusive."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    return bool(isinstance(value, Real) and lowest <= number <= highest)


def is_integer(value: object) -> bool:
    """Return whether `value` is a Python or NumPy integer, and not a bool."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    # Planning makes thousands of TensorInfos, nearly all of such plain shapes.
    is_plain = type(shape) is tuple and {*map(type, shape)} == {int} and len(shape) <= MAX_RANK
    if is_plain and min(shape) > 0 and math.prod(shape) < MAX_ELEMENTS:
        return tuple(shape)
    given = shape.tolist() if isinstance(shape, np.ndarray) else shape
    sizes = tuple(given) if isinstance(given, list | tuple | range) else (given,)
    if not all(is_integer(size) and size >= 0 for size in sizes):
        raise ValidationError(f"The shape is {shape!r}; expected integers of at least 0.")
    if len(sizes) > MAX_RANK:
        raise ValidationError(f"The shape {sizes} has {len(sizes)} axes; the most is {MAX_RANK}.")
    if math.prod(max(int(size), 1) for size in sizes) >= MAX_ELEMENTS:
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


def _checked_quantization(quantization: object, info: TensorInfo) -> Quantization | None:
    shape, dtype = info.shape, info.dtype
    if quantization is None:
        return None
    if not isinstance(quantization, Quantization):
        raise ValidationError(f"quantization is {quantization!r}; expected a Quantization or None.")
    if dtype.kind not in "iu":
        raise ValidationError(f"A quantised tensor holds integers, but the dtype is {dtype}.")
    if not np.iinfo(dtype).min <= quantization.zero_point <= np.iinfo(dtype).max:
        raise ValidationError(f"The zero point {quantization.zero_point} does not fit {dtype}.")
    axis, count = quantization.axis, len(scales_of(quantization))
    if axis is not None and not (-len(shape) <= axis < len(shape) and count in (1, shape[axis])):
        raise ValidationError(f"The shape {shape} has no axis {axis} that suits {count} scales.")
    return quantization
