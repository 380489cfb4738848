"""Device buffers, and a pool that reuses the ones that were dropped."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from .commands import Handle
from .errors import OutOfMemoryError
from .queue import Queue

if TYPE_CHECKING:
    from .native import Connection

MAX_IDLE_BUFFERS = 64


class Buffer:
    """Device memory that goes back to its pool when the last reference is dropped."""

    __slots__ = ("_returns", "handle", "size")

    def __init__(self, handle: Handle, size: int, returns: deque[tuple[Handle, int]]) -> None:
        self.handle = handle
        self.size = size
        self._returns = returns

    def __del__(self) -> None:
        # This runs in any thread at any moment, so it leaves the real work to the pool's next call.
        self._returns.append((self.handle, self.size))


class Pool:
    """A dropped buffer can be reused at once, since commands take effect in order.

    `forget` is told of the buffers that leave for good, so that no cache keeps them alive.
    """

    def __init__(
        self,
        connection: Connection,
        queue: Queue,
        capacity: int,
        forget: Callable[[set[Handle]], None],
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._capacity = capacity
        self._forget = forget
        self._returns: deque[tuple[Handle, int]] = deque()
        self._idle: list[tuple[Handle, int]] = []
        self._released_bytes = 0

    def allocate(self, size: int) -> Buffer:
        self._collect()
        for index in reversed(range(len(self._idle))):
            if self._idle[index][1] == size:
                return Buffer(*self._idle.pop(index), self._returns)
        self.trim()
        try:
            handle = self._connection.create_buffer(size, "device")
        except OutOfMemoryError:
            self._release_down_to(0)
            self._queue.wait()
            handle = self._connection.create_buffer(size, "device")
        return Buffer(handle, size, self._returns)

    def trim(self) -> None:
        self._release_down_to(self._capacity)
        # Queued work keeps released buffers alive. Don't run so far ahead that they pile up.
        if self._released_bytes > self._capacity:
            self._queue.wait()
            self._released_bytes = 0

    def _collect(self) -> None:
        while self._returns:
            self._idle.append(self._returns.popleft())

    def _release_down_to(self, capacity: int) -> None:
        self._collect()
        idle_bytes = sum(size for _, size in self._idle)
        released = set()
        while idle_bytes > capacity or len(self._idle) > MAX_IDLE_BUFFERS:
            handle, size = self._idle.pop(0)
            released.add(handle)
            idle_bytes -= size
            self._released_bytes += size
        if released:
            self._forget(released)
