"""Reads and checks the values in the JSON files of a model folder."""

import json
import reprlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Self

from wgpu_backend.errors import ValidationError

from ..core.checks import one_line
from ..core.splitting import Shape
from ..core.tensor_info import LARGEST_FLOAT32, is_integer, is_real

REQUIRED = object()


class Fields:
    """A JSON object. Its errors name the file and the key, and say what was expected."""

    def __init__(self, values: dict[str, Any], prefix: str) -> None:
        self.values, self._prefix = values, prefix

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file that holds a JSON object."""
        try:
            values = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            reason = error.strerror if isinstance(error, OSError) else one_line(error)
            raise ValidationError(f"{path} cannot be read: {reason}.") from None
        if not isinstance(values, dict):
            raise ValidationError(f"{path} holds no JSON object.")
        return cls(values, f"{path}: ")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, key: str, fault: str) -> ValidationError:
        """Return a ValidationError that names the file and the key, followed by `fault`."""
        return ValidationError(f"{self._prefix}{key} {fault}")

    def get(
        self, key: str, is_valid: Callable[[Any], object], expected: str, default: Any = REQUIRED
    ) -> Any:
        """Return the value at `key` if it `is_valid`, or `default` if the key is missing.

        Otherwise raise a ValidationError, in which `expected` describes a valid value.
        """
        if key not in self:
            if default is REQUIRED:
                raise self.error(key, f"is missing; expected {expected}.")
            return default
        if not is_valid(value := self.values[key]):
            raise self.error(key, f"is {shown(value)}; expected {expected}.")
        return value

    def with_values(self, values: dict[str, Any]) -> Self:
        """Return Fields with other values, whose errors name the same file and parent keys."""
        return type(self)(values, self._prefix)

    def child(self, key: str, default: Any = REQUIRED) -> Self:
        """Return the nested object at `key`. Any `default` replaces a missing key or a null."""
        kinds = dict if default is REQUIRED else dict | None
        values = self.get(key, lambda x: isinstance(x, kinds), "an object", default)
        return type(self)(default if values is None else values, f"{self._prefix}{key}.")

    def choice(self, key: str, choices: Collection[Any], default: Any = REQUIRED) -> Any:
        """Return the value at `key`, which must be one of `choices`."""
        expected = " or ".join(map(shown, choices))
        return self.get(key, lambda x: x in [*choices], expected, default)

    def number(self, key: str, lowest: float = -LARGEST_FLOAT32, default: Any = REQUIRED) -> float:
        """Return the finite number at `key`, which must be at least `lowest`."""
        expected = "a finite number" if lowest < 0 else f"a number of at least {lowest}"
        value = self.get(key, lambda x: is_real(x, lowest, LARGEST_FLOAT32), expected, default)
        return float(value)

    def size(self, key: str, most: int) -> int:
        """Return the integer at `key`, which must be from 1 to `most`."""
        return int(self.get(key, lambda x: is_size(x, most), f"a size from 1 to {most:,}"))

    def sizes(self, key: str, count: int, most: int) -> Shape:
        """Return the `count` sizes at `key`, each from 1 to `most`. A lone number is repeated."""
        expected = f"{count} sizes from 1 to {most:,}"
        return repeated(self.get(key, lambda x: are_sizes(x, count, most), expected), count)

    def only(self, *keys: str) -> None:
        """Refuse any key other than these, since an unknown option may change the result."""
        for key in self.values:
            if key not in keys:
                raise self.error(key, "is an option that wgpu-ops does not know.")


def is_size(value: Any, most: int) -> bool:
    """Return whether a value is an integer from 1 to `most`."""
    return is_integer(value) and 1 <= value <= most


def is_list(value: Any, count: int, is_valid: Callable[[Any], object]) -> bool:
    """Return whether a value is a list of `count` valid items."""
    return isinstance(value, list) and len(value) == count and all(map(is_valid, value))


def are_sizes(value: Any, count: int, most: int) -> bool:
    """Return whether a value is one size, or a list of `count` sizes, from 1 to `most`."""
    return is_size(value, most) or is_list(value, count, lambda each: is_size(each, most))


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    """Return a list as a tuple, or any other value repeated `count` times."""
    return tuple(value) if isinstance(value, list) else (value,) * count


def shown(value: Any) -> str:
    """Format a value for a message: as JSON, or abbreviated if that is long."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 160 else reprlib.repr(value)
