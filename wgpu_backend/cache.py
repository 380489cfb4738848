"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
_ABSENT: Any = object()


class Cache(Generic[Key, Value]):
    """A cache of the `capacity` most recently used values. The owner does the locking."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Key, create: Callable[[], Value]) -> Value:
        """Return the value for `key`, calling `create` and storing its result if there is none."""
        value: Value = self._values.get(key, _ABSENT)
        if value is not _ABSENT:
            self._values.move_to_end(key)
            return value
        value = self._values[key] = create()
        if len(self._values) > self.capacity:
            self._values.popitem(last=False)
        return value

    def discard(self, is_stale: Callable[[Key], bool]) -> None:
        """Remove every entry whose key satisfies `is_stale`."""
        for key in [key for key in self._values if is_stale(key)]:
            del self._values[key]
