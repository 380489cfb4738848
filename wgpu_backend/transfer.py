"""Uploads and downloads, in program order, through staging buffers that are reused."""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .commands import Copy, Handle
from .limits import WORK_PER_BYTE
from .memory import Pool
from .queue import Queue
from .runtimes.connection import Connection

LEAST_STAGING_BYTES = 2**20
MAX_IDLE_CHUNKS = 4

Direction = Literal["upload", "download"]


class Staging(NamedTuple):
    """A buffer that the host can map for an upload or a download, with its size in bytes."""

    handle: Handle
    size: int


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
            self._copy(staging.handle, 0, buffer, offset, len(chunk))
            self._queue.submit()
            self._idle["upload"].append(staging)

    def download(self, buffer: Handle, data: NDArray[np.uint8]) -> None:
        """Fill `data` from the start of a buffer, fetching each chunk while the last is read."""
        offsets = range(0, len(data), self._chunk)
        fetches = (self._fetch(buffer, offset, len(data)) for offset in offsets)
        following = next(fetches, None)
        for offset in offsets:
            staging, following = following, next(fetches, None)
            assert staging is not None
            self.finish_download([staging], data[offset:])

    def start_download(self, buffer: Handle, size: int) -> list[Staging]:
        """Submit copies of a buffer's first `size` bytes to staging buffers, and return those.

        Unlike `download`, this holds host memory for all the bytes at once.
        """
        return [self._fetch(buffer, offset, size) for offset in range(0, size, self._chunk)]

    def finish_download(self, chunks: list[Staging], data: NDArray[np.uint8]) -> None:
        """Wait for the staging buffers from `start_download`, and copy them into `data`."""
        idle = self._idle["download"]
        for number, staging in enumerate(chunks):
            start = number * self._chunk
            self._connection.read_staging(staging.handle, data[start : start + self._chunk])
            if sum(each.size for each in idle) < MAX_IDLE_CHUNKS * self._chunk:
                idle.append(staging)

    def _fetch(self, buffer: Handle, offset: int, end: int) -> Staging:
        size = min(self._chunk, end - offset)
        staging = self._take("download", size)
        self._copy(buffer, offset, staging.handle, 0, size)
        self._queue.submit()
        return staging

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
        return Staging(self._pool.create(size, direction), size)

    def _copy(self, source: Handle, start: int, destination: Handle, to: int, size: int) -> None:
        size += -size % 4
        self._queue.record(Copy(source, start, destination, to, size), size * WORK_PER_BYTE)
