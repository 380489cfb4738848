"""Remembers the Ops of recent calls, since checking is much of a small call's time."""

import dataclasses
import functools
import struct
from collections.abc import Hashable

from ..core.op import Checker, Op
from ..core.tensor_info import Infos, TensorInfo

MAX_CALLS = 256
# A longer list is data, and not worth comparing.
MAX_ITEMS = 16


@dataclasses.dataclass(frozen=True)
class _Options:
    """A call's options, which compare by their `key`."""

    key: Hashable
    given: object = dataclasses.field(compare=False)


def checked(checker: Checker, infos: Infos, options: object) -> Op:
    """Return the checked Op, from an earlier call if that is sure to have had the same meaning."""
    # Quantisations that differ in their axis compare equal.
    if any(info.quantization for info in infos.values()):
        return checker(infos, options)
    try:
        key = _key_of(options)
    except TypeError:
        return checker(infos, options)
    return _remembered(checker, tuple(infos.items()), _Options(key, options))


@functools.lru_cache(MAX_CALLS)
def _remembered(
    checker: Checker, infos: tuple[tuple[str, TensorInfo], ...], options: _Options
) -> Op:
    return checker(dict(infos), options.given)


def _key_of(value: object) -> Hashable:
    """Return a key that tells 1 from 1.0 and True, and 0.0 from -0.0, or raise TypeError."""
    kind = type(value)
    if value is None or kind in (int, str, bool):
        return kind, value
    if kind is float:
        return struct.pack("d", value)
    if isinstance(value, tuple | list) and len(value) <= MAX_ITEMS:
        return kind, *map(_key_of, value)
    if dataclasses.is_dataclass(kind):
        return kind, *map(_key_of, vars(value).values())
    raise TypeError("It may change, or be large.")
