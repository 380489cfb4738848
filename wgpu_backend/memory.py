"""Device buffers, and a pool that reuses the ones that were dropped."""

import math
import weakref
from collections import deque
from collections.abc import Callable

from .commands import Handle, Purpose
from .errors import OutOfMemoryError
from .queue import Queue
from .runtimes.connection import OUT_OF_MEMORY, Connection

MAX_IDLE_BUFFERS = 64
# What the pool leaves of a card's memory for the desktop, the driver and the staging buffers.
RESERVED_BYTES = 2**29
# The shares of the rest between which the limit on idle buffers lies.
IDLE_SHARES = 1 / 32, 1 / 8
# The callback that drops released buffers from any cache, which would keep them alive.
Forget = Callable[[set[Handle]], None]


class Buffer:
    """Device memory that goes back to its pool when the last reference is dropped."""

    __slots__ = ("__weakref__", "_whole", "handle", "offset", "size")
    _whole: "Buffer"  # In a view: keeps the whole buffer from returning to the pool.

    def __init__(self, handle: Handle, size: int) -> None:
        self.handle = handle
        self.size = size
        self.offset = 0

    def starting_at(self, offset: int) -> "Buffer":
        """Return a view of this buffer from byte `offset` on.

        The view is only for programs to bind: uploads and downloads ignore the offset.
        """
        part = Buffer(self.handle, self.size - offset)
        part.offset, part._whole = self.offset + offset, self
        return part


class Pool:
    """An allocator of device buffers that keeps up to `capacity` bytes of dropped ones for reuse.

    A dropped buffer can be reused at once, since commands take effect in order. `forget` is called
    with the buffers that the pool releases, so that no cache keeps them alive.

    The pool keeps within the card's memory, if the size of that is known. Past it, some drivers
    page buffers to the host instead of failing, which makes every kernel crawl.
    """

    def __init__(self, connection: Connection, queue: Queue, capacity: int, forget: Forget) -> None:
        self._connection = connection
        self._queue = queue
        card = connection.card_bytes or math.inf
        self._room = max(card - RESERVED_BYTES, card / 2)
        if connection.card_bytes:
            least, most = (self._room * share for share in IDLE_SHARES)
            self._capacity = min(max(capacity, least), most)
        else:
            self._capacity = capacity
        self._forget = forget
        # The pool also holds the handles in use. Otherwise the garbage collector could free one
        # that is part of a reference cycle just as it returns to the pool.
        self._lent: dict[weakref.ref[Buffer], tuple[Handle, int]] = {}
        self._returned: deque[weakref.ref[Buffer]] = deque()
        self._idle: list[tuple[Handle, int]] = []
        self._released_bytes = 0
        self.lent_bytes = self.peak_lent_bytes = self.peak_bytes = 0

    def allocate(self, size: int) -> Buffer:
        """Return a buffer of exactly `size` bytes, reusing an idle one if possible."""
        self._collect()
        for index in reversed(range(len(self._idle))):
            if self._idle[index][1] == size:
                return self._lend(*self._idle.pop(index))
        self.trim(size)
        if size > self.spare_bytes():
            raise OutOfMemoryError(
                f"{OUT_OF_MEMORY} Its card has room for {self._room / 2**20:,.0f} MiB, and "
                f"{math.ceil((self.lent_bytes + size) / 2**20):,} MiB or more are needed."
            )
        buffer = self._lend(self.create(size, "device"), size)
        self.peak_bytes = max(self.peak_bytes, self.lent_bytes + self._idle_bytes())
        return buffer

    def create(self, size: int, purpose: Purpose) -> Handle:
        """Create a buffer that the pool does not track, releasing idle ones if memory runs out."""
        try:
            return self._connection.create_buffer(size, purpose)
        except OutOfMemoryError:
            self._release_down_to(0)
            self._queue.wait()
            return self._connection.create_buffer(size, purpose)

    def handles(self) -> list[Handle]:
        """Return the handles of all the pool's buffers, whether in use or idle."""
        return [handle for handle, _ in (*self._lent.values(), *self._idle)]

    def spare_bytes(self) -> float:
        """Return how many more bytes the card has room for, or infinity if that is unknown."""
        self._collect()
        return self._room - self.lent_bytes

    def trim(self, needed: int = 0) -> None:
        """Release the oldest idle buffers, to keep the pool's limits and leave `needed` bytes."""
        spare = max(self.spare_bytes() - needed, 0)
        self._release_down_to(min(self._capacity, spare))
        # Queued work keeps released buffers alive. Don't run so far ahead that they pile up.
        if self._released_bytes > min(self._capacity, spare - self._idle_bytes()):
            self._queue.wait()
            self._released_bytes = 0

    def _lend(self, handle: Handle, size: int) -> Buffer:
        buffer = Buffer(handle, size)
        # The callback runs in any thread at any moment, so it leaves the work to `_collect`.
        self._lent[weakref.ref(buffer, self._returned.append)] = handle, size
        self.lent_bytes += size
        self.peak_lent_bytes = max(self.peak_lent_bytes, self.lent_bytes)
        return buffer

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._lent.pop(self._returned.popleft()))
            self.lent_bytes -= self._idle[-1][1]

    def _idle_bytes(self) -> int:
        return sum(size for _, size in self._idle)

    def _release_down_to(self, capacity: float) -> None:
        self._collect()
        idle_bytes = self._idle_bytes()
        released = set()
        while idle_bytes > capacity or len(self._idle) > MAX_IDLE_BUFFERS:
            handle, size = self._idle.pop(0)
            released.add(handle)
            idle_bytes -= size
            self._released_bytes += size
        if released:
            self._forget(released)
