"""Caches the executables that one network has been compiled to."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

from wgpu_backend.cache import Cache
from wgpu_backend.errors import OutOfMemoryError, ValidationError

from ..core.arrays import Array
from ..core.device import Device
from .executable import Executable
from .graph import Graph
from .weights import Weights

# Few executables are cached, since each may hold packed weights of its own.
MAX_PLANS = 4


class ExecutableCache:
    """A cache of a network's most recently used executables.

    Only the latest keeps the memory for its intermediate tensors. They share the weights that come
    from `lasting`, which are arrays that never change.
    """

    def __init__(
        self, device: Device, capacity: int = MAX_PLANS, lasting: Iterable[Array] = ()
    ) -> None:
        self.device, self._weights = device, Weights(device, lasting)
        self.latest: Executable | None = None
        self._executables: Cache[Hashable, Executable] = Cache(capacity)

    def get(self, key: Hashable, graph: Callable[[], Graph], remedy: str) -> Executable:
        """Return the executable for `key`, compiling `graph()` if it is not cached.

        Call this, and use the result, under the device's lock. `remedy` is the advice if a tensor
        is too large.
        """
        if self.latest is not None and self.latest.is_paused:  # Its arenas are in use.
            raise ValidationError("it is running already, so its progress= function cannot run it.")
        executable = self._executables.get(key, lambda: Executable(graph(), self._weights, remedy))
        if self.latest is not None and self.latest is not executable:
            self.latest.release()
        self.latest = executable
        return executable


@contextmanager
def out_of_memory_advice(remedy: str) -> Iterator[None]:
    """Append `remedy` to the message of any OutOfMemoryError raised in the block."""
    try:
        yield
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{error} {remedy}") from None
