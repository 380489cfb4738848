"""The device manager, through which operators allocate, transfer, compile and submit."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import fork, internals
from .adapter import ADAPTER_VARIABLE
from .cache import Cache
from .commands import Access, BufferRange, Command, ComputePipeline, Handle
from .discovery import open_device
from .errors import DeviceError, DeviceLostError, OutOfMemoryError
from .limits import buffer_size
from .memory import Buffer, Pool
from .queue import Queue
from .runtimes.connection import CLOSED, HEADER_BYTES
from .transfer import Transfers

MAX_PIPELINES = 256
MAX_BIND_GROUPS = 1024

Bound = TypeVar("Bound")


class DeviceManager:
    """The owner of one device's queue, memory and caches.

    Each method takes `lock`. Hold it yourself to keep other threads out between several calls.
    """

    def __init__(
        self,
        adapter: object = None,
        limits: Mapping[str, int] | None = None,
        features: Iterable[str] | None = None,
        runtime: str | None = None,
    ) -> None:
        opened = open_device(adapter, limits, features, runtime)
        self.adapter, self.limits, self.features, self.connection = opened
        self._lock, self._in_call = threading.RLock(), threading.Lock()
        self._queue = Queue(self.connection, self.limits, self.adapter.kind)
        self._pipelines: Cache[str, Callable[[], ComputePipeline]] = Cache(MAX_PIPELINES)
        bind_groups: Cache[tuple[Handle, tuple[BufferRange, ...]], Handle] = Cache(MAX_BIND_GROUPS)
        self._bind_groups = bind_groups
        bound: Cache[tuple[Hashable, tuple[Handle, ...]], Any] = Cache(MAX_BIND_GROUPS)
        self._bound = bound

        # Not a method: without a cycle, a dropped manager frees its device at once.
        def forget(buffers: set[Handle]) -> None:
            bind_groups.discard(lambda key: any(buffer in buffers for buffer, _, _ in key[1]))
            bound.discard(lambda key: not buffers.isdisjoint(key[1]))

        # Only a discrete GPU has memory of its own, and a bus to keep busy.
        is_discrete = self.adapter.kind == "discrete"
        idle_bytes, staging_bytes = (2**30, 2**26) if is_discrete else (2**27, 2**24)
        self.pool = Pool(self.connection, self._queue, idle_bytes, forget)
        chunk = min(staging_bytes, (self.limits.max_buffer_size - HEADER_BYTES) // 4 * 4)
        self.transfers = Transfers(self.connection, self._queue, self.pool, chunk)

    @property
    def lock(self) -> threading.RLock:
        """The device's lock. Getting it raises if the device is lost, or in a forked child.

        Every use of the device starts by taking the lock, so those checks are made here.
        """
        fork.raise_if_forked()
        self.connection.raise_if_lost()
        return self._lock

    @property
    def lock_even_if_lost(self) -> threading.RLock:
        """The device's lock, for clean-up that must also run after the device is lost."""
        fork.raise_if_forked()
        return self._lock

    def _reentry_guard(self) -> AbstractContextManager[object]:
        """Return a guard that refuses a signal handler's use of the device during a call.

        The re-entrant `lock` keeps out other threads, but not a signal handler, which would find
        work half done.
        """
        if sys.platform == "emscripten":  # has no signals, and runs other tasks during a wait
            return nullcontext()
        if self._in_call.locked():
            raise DeviceError("A signal handler that interrupts a call may only close its device.")
        return self._in_call

    @property
    def is_lost(self) -> bool:
        """Whether the device has been lost or closed."""
        return self.connection.loss is not None

    def allocate(self, size: int) -> Buffer:
        """Return a buffer of at least `size` bytes, with unspecified contents."""
        with self.lock, self._reentry_guard():
            return self.pool.allocate(buffer_size(size))

    def upload(self, buffer: Buffer, data: NDArray[np.uint8]) -> None:
        """Write `data` to the start of a buffer, after all commands recorded so far."""
        with self.lock, self._reentry_guard():
            self.transfers.upload(buffer.handle, data)

    def download(self, buffer: Buffer, data: NDArray[np.uint8]) -> None:
        """Wait for earlier commands, and fill `data` from the start of a buffer."""
        with self.lock, self._reentry_guard():
            self.transfers.download(buffer.handle, data)

    def start_download(self, buffer: Buffer, size: int) -> Callable[[NDArray[np.uint8]], None]:
        """Start downloading the first `size` bytes of a buffer, as earlier commands leave them.

        Returns:
            A function that fills an array with those bytes. It does not wait for later work.
        """
        with self.lock, self._reentry_guard():
            chunks = self.transfers.start_download(buffer.handle, size)

        def finish(data: NDArray[np.uint8]) -> None:
            with self.lock, self._reentry_guard():
                self.transfers.finish_download(chunks, data)

        return finish

    def start_pipeline(
        self, label: str, source: str, accesses: tuple[Access, ...]
    ) -> Callable[[], ComputePipeline]:
        """Start compiling WGSL, unless it is cached. Return a function that waits for it."""
        start = functools.partial(self.connection.start_pipeline, label, source, accesses)
        with self.lock, self._reentry_guard():
            return self._pipelines.get(source, start)

    def pipeline(self, label: str, source: str, accesses: tuple[Access, ...]) -> ComputePipeline:
        """Return the compiled pipeline for WGSL source, waiting for the compiler if necessary."""
        with self.lock:
            finish = self.start_pipeline(label, source, accesses)
            with self._reentry_guard():
                try:
                    return finish()
                except DeviceError as error:
                    self._pipelines.discard(lambda key: key == source)
                    if isinstance(error, DeviceLostError | OutOfMemoryError):
                        raise
                    raise DeviceError(
                        f"{self.adapter} could not compile the kernel {label}. Update its driver, "
                        f"or try Device(features=[]), or set {ADAPTER_VARIABLE} to another adapter "
                        f"of `wgpu-ops info`. Please report this, with the compiler's message: "
                        f"{error}"
                    ) from error

    def bind_group(self, layout: Handle, ranges: tuple[BufferRange, ...]) -> Handle:
        """Return a cached bind group that binds `ranges` to consecutive slots from 0."""
        with self.lock, self._reentry_guard():
            key = layout, ranges
            return self._bind_groups.get(key, lambda: self.connection.create_bind_group(*key))

    def bound(self, key: Hashable, buffers: tuple[Handle, ...], bind: Callable[[], Bound]) -> Bound:
        """Return the commands that `bind` makes, cached until one of their buffers is released.

        Hold the lock.
        """
        commands: Bound = self._bound.get((key, buffers), bind)
        return commands

    def record(self, batch: Iterable[tuple[Command, int]]) -> None:
        """Enqueue commands, each paired with its cost in multiply-adds."""
        with self.lock, self._reentry_guard():
            for command, work in batch:
                self._queue.record(command, work)
            self._queue.submit_early()

    def submit(self) -> None:
        """Submit the enqueued commands, without waiting for them to finish."""
        with self.lock, self._reentry_guard():
            self._queue.submit()

    def synchronize(self) -> None:
        """Free surplus idle buffers, submit the enqueued commands, and wait for all of them."""
        with self.lock, self._reentry_guard():
            self.pool.trim()
            self.transfers.synchronize()

    def close(self) -> None:
        """Mark the device as closed, and destroy its buffers.

        In a signal handler that has interrupted a call, this only marks the device as closed.
        """
        with suppress(DeviceError):
            if internals.is_held_by_this_thread(self.lock_even_if_lost):
                # A signal handler has cut into a call, which may be about to submit its buffers.
                self.connection.loss = CLOSED
                return
            with self._lock:
                buffers = [*self._queue.handles(), *self.pool.handles(), *self.transfers.handles()]
                self.connection.close(buffers)
