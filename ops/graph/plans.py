"""The executables of one network."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from wgpu_backend.cache import Cache
from wgpu_backend.errors import OutOfMemoryError, ValidationError

from ..core.device import Device
from .executable import Executable
from .graph import Graph

# Each has its own packed weights.
MAX_PLANS = 4


class Plans:
    """Keeps those that ran last. Only the latest keeps the memory between its layers."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.latest: Executable | None = None
        self._executables: Cache[Hashable, Executable] = Cache(MAX_PLANS)

    def get(self, key: Hashable, graph: Callable[[], Graph], remedy: str) -> Executable:
        """Use it under the device's lock. `remedy` is the advice if a tensor is too large."""
        if self.latest is not None and self.latest.is_paused:  # Its layers are in use.
            raise ValidationError("it is running already, so its progress= function cannot run it.")
        executable = self._executables.get(key, lambda: Executable(graph(), self.device, remedy))
        if self.latest is not None and self.latest is not executable:
            self.latest.release()
        self.latest = executable
        return executable


@contextmanager
def advising(remedy: str) -> Iterator[None]:
    """End the message of any OutOfMemoryError with what to do about it."""
    try:
        yield
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{error} {remedy}") from None
