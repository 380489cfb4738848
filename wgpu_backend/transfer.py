"""Uploads and downloads, in program order, through staging buffers that are reused."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .commands import Copy, Handle
from .limits import WORK_PER_BYTE
from .memory import Pool
from .queue import Queue, Receipt
from .runtimes.connection import HEADER_BYTES, Connection

LEAST_STAGING_BYTES = 2**20
MAX_IDLE_CHUNKS = 4

Direction = Literal["upload", "download"]


class Staging(NamedTuple):
    """A buffer that the host can map for an upload or a download, with its room in bytes."""

    handle: Handle
    size: int


class Fetch(NamedTuple):
    """A chunk on its way into a staging buffer."""

    staging: Staging
    receipt: Receipt


class Transfers:
    """A device's uploads and downloads, which move in chunks of at most `chunk` bytes.

    Two staging buffers in each direction let the host copy one chunk while the device copies
    another.

    A staging buffer leaves `_idle` while in use and returns only on success. A buffer that an error
    or Ctrl-C left mapped is thus never submitted again, which would abort the process.
    """

    def __init__(self, connection: Connection, queue: Queue, pool: Pool, chunk: int) -> None:
        self._connection = connection
        self._queue = queue
        self._pool = pool
        self._chunk = chunk
        self._idle: dict[Direction, deque[Staging]] = {"upload": deque(), "download": deque()}

    def handles(self) -> list[Handle]:
        """Return the handles of the idle staging buffers."""
        return [each.handle for idle in self._idle.values() for each in idle]

    def upload(self, buffer: Handle, data: NDArray[np.uint8]) -> None:
        """Write `data` to the start of a buffer, through the queue's inbox if it fits there."""
        if len(data) <= self._queue.inbox_size:
            self._queue.write(buffer, data)
            return
        for offset in range(0, len(data), self._chunk):
            chunk = data[offset : offset + self._chunk]
            staging = self._take("upload", len(chunk))
            self._connection.write_staging(staging.handle, chunk)
            size = len(chunk) + -len(chunk) % 4
            self._queue.record(Copy(staging.handle, 0, buffer, offset, size), size * WORK_PER_BYTE)
            self._queue.submit()
            self._idle["upload"].append(staging)

    def download(self, buffer: Handle, data: NDArray[np.uint8]) -> None:
        """Fill `data` from the start of a buffer, fetching each chunk while the last is read."""
        if 0 < len(data) <= self._chunk:  # A small call would feel the cost of the generator.
            self.finish_download([self._fetch(buffer, 0, len(data))], data)
            return
        offsets = range(0, len(data), self._chunk)
        fetches = (self._fetch(buffer, offset, len(data)) for offset in offsets)
        following = next(fetches, None)
        for offset in offsets:
            fetch, following = following, next(fetches, None)
            assert fetch is not None
            self.finish_download([fetch], data[offset:])

    def synchronize(self) -> None:
        """Wait for all recorded commands. An empty download shows whether any was aborted."""
        if self._queue.has_unchecked_work:
            self.finish_download([self._fetch(None, 0, 0)], np.empty(0, np.uint8))
        else:
            self._queue.wait()

    def start_download(self, buffer: Handle, size: int) -> list[Fetch]:
        """Submit copies of a buffer's first `size` bytes to staging buffers, and return those.

        Unlike `download`, this holds host memory for all the bytes at once.
        """
        return [self._fetch(buffer, offset, size) for offset in range(0, size, self._chunk)]

    def finish_download(self, chunks: list[Fetch], data: NDArray[np.uint8]) -> None:
        """Wait for the staging buffers from `start_download`, and copy them into `data`."""
        idle = self._idle["download"]
        for number, (staging, receipt) in enumerate(chunks):
            start = number * self._chunk
            self._queue.finish_download(receipt, data[start : start + self._chunk])
            if sum(each.size for each in idle) < MAX_IDLE_CHUNKS * self._chunk:
                idle.append(staging)

    def _fetch(self, buffer: Handle, offset: int, end: int) -> Fetch:
        size = min(self._chunk, end - offset)
        staging = self._take("download", size)
        return Fetch(staging, self._queue.start_download(buffer, offset, size, staging.handle))

    def _take(self, direction: Direction, size: int) -> Staging:
        idle = self._idle[direction]
        if direction == "download" and (large_enough := [s for s in idle if s.size >= size]):
            # The smallest, so that a download of a few bytes leaves the large ones free.
            idle.remove(staging := min(large_enough, key=lambda each: each.size))
            return staging
        # An idle upload buffer may still be in flight, so alternate between two.
        enough = 2 if direction == "upload" else 1
        if len(idle) >= enough and (staging := idle.popleft()).size >= size:
            return staging
        # Buffers grow with the transfers, so that small ones never pin much of the host's memory.
        size = min(max(1 << (size - 1).bit_length(), LEAST_STAGING_BYTES), self._chunk)
        header = HEADER_BYTES if direction == "download" else 0
        return Staging(self._pool.create(header + size, direction), size)
