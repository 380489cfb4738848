"""Argument checks and error messages that operators share."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from wgpu_backend.errors import ValidationError

from .tensor_info import Infos, TensorInfo

MAX_ADDRESSABLE_BYTES = 2**32 - 2**16
Info = TypeVar("Info")


@dataclass(frozen=True)
class Status:
    """The result of an operator's `validate`, which is true if the configuration is valid.

    Attributes:
        message: Why the configuration is invalid, or "" if it is valid.

    Example:
        >>> status = ops.Softmax.validate(ops.TensorInfo((2, 3), "float32"))
        >>> bool(status), status.message
        (True, '')
    """

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message


@contextmanager
def error_prefix(subject: str) -> Iterator[None]:
    """Start the message of any ValidationError with the name of the operator or call."""
    try:
        yield
    except ValidationError as error:
        error.args = (f"{subject}: {error}",)
        raise


def unexpected(name: str, value: object, expected: str) -> ValidationError:
    """Return the error for an argument's value, which says what arrived and what was expected."""
    return ValidationError(f"{name} is {value!r}; expected {expected}.")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return the entry of `choices` that equals `value`, or raise ValidationError.

    The user's object is not returned, because a str subclass such as an Enum may print differently.
    """
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise ValidationError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}.")


def flag(name: str, value: object) -> bool:
    """Return `value` as a bool, refusing anything but a Python or NumPy boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValidationError(f"{name} is {value!r}; expected True or False.")
    return bool(value)


def check_info(info: object, expected: type[Info]) -> Info:
    """Return an operator's `info` argument, refusing it unless it is of the `expected` class.

    None stands for `expected()`, if every option of that class has a default.
    """
    if info is None:
        with suppress(TypeError):
            return expected()
    if not isinstance(info, expected):
        raise ValidationError(f"info is {info!r}; expected a {expected.__name__}.")
    return info


def require(infos: Infos, *names: str) -> None:
    """Raise ValidationError if any of the named operands was left out."""
    for name in names:
        if name not in infos:
            raise ValidationError(f"{name} is None, but is required.")


def broadcast_shape(shapes: Iterable[tuple[int, ...]], refusal: str) -> tuple[int, ...]:
    """Return the shape that `shapes` broadcast to, or raise ValidationError with `refusal`."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValidationError(refusal) from None


def float32_advice(info: TensorInfo) -> str:
    """Return the advice, for an error message, on how to convert an operand to float32.

    A quantised tensor needs `dequantize`, since a cast would drop its scale.
    """
    return "Use dequantize()." if info.quantization else "Cast the array with .astype('float32')."


def check_addressable(name: str, info: TensorInfo) -> None:
    """Refuse a tensor too large for shaders that count its bytes or elements in 32 bits."""
    if info.nbytes > MAX_ADDRESSABLE_BYTES:
        raise ValidationError(
            f"{name} of shape {info.shape} has {info.nbytes:,} bytes; the most is "
            f"{MAX_ADDRESSABLE_BYTES:,}. Only a host array, as a function's src, may be larger."
        )


def one_line(error: Exception) -> str:
    """Return an exception's message on one line, with runs of whitespace collapsed."""
    return " ".join(str(error).split())
