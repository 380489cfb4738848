"""Small checks, and the wording of errors, that operators share."""

from collections.abc import Collection, Iterator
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
    """The answer of `validate`: true if a configuration is valid, or else `message` says why."""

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


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return our own string, not the user's: a subclass such as an Enum prints as it likes."""
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise ValidationError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}.")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValidationError(f"{name} is {value!r}; expected True or False.")
    return bool(value)


def check_info(info: object, expected: type[Info]) -> Info:
    """None stands for the defaults, where all options have one."""
    if info is None:
        with suppress(TypeError):
            return expected()
    if not isinstance(info, expected):
        raise ValidationError(f"info is {info!r}; expected a {expected.__name__}.")
    return info


def require(infos: Infos, *names: str) -> None:
    for name in names:
        if name not in infos:
            raise ValidationError(f"{name} is None, but is required.")


def to_float32(info: TensorInfo) -> str:
    """The remedy for an operand that should be float32. A cast would drop a scale."""
    return "Use dequantize()." if info.quantization else "Cast the array with .astype('float32')."


def check_addressable(name: str, info: TensorInfo) -> None:
    """For operators whose shaders count the bytes or elements of a whole tensor in 32 bits."""
    if info.nbytes > MAX_ADDRESSABLE_BYTES:
        raise ValidationError(
            f"{name} of shape {info.shape} has {info.nbytes:,} bytes; the most is "
            f"{MAX_ADDRESSABLE_BYTES:,}. Only a host array, as a function's src, may be larger."
        )


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
