"""Every call into `wgpu`. In a browser, `browser` stands in for this."""

import ctypes
import functools
import logging
import os
import platform
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Self

import numpy as np
import wgpu
from numpy.typing import NDArray

from . import connection, fork
from .adapter import OPTIONAL_FEATURES, Adapter, Kind
from .commands import (
    Handle,
    Purpose,
)
from .connection import LOST, OUT_OF_MEMORY
from .errors import DeviceError, DeviceLostError, OutOfMemoryError
from .interrupts import holding_back_interrupts

_KINDS: dict[str, Kind] = {
    "DiscreteGPU": "discrete",
    "IntegratedGPU": "integrated",
    "CPU": "software",
}
_SECONDS_BETWEEN_INTERRUPTS = 0.05
_SECONDS_OF_SPINNING = 0.02
_BYTES_PER_THREAD = 4 * 2**20
# For the blocks that wgpu allocates buffers from, the shader compiler and Python itself.
_HOST_RESERVE_BYTES = 2**29


def discover() -> list[tuple[Adapter, Handle]]:
    fork.watch(_abandon)
    with _quiet_discovery():
        handles = wgpu.gpu.enumerate_adapters_sync()
    return [(_describe(handle), handle) for handle in handles]


def _abandon() -> None:
    """In a forked child, skip all clean-up. It would wait for threads that aren't there."""
    for kind in (wgpu.GPUObjectBase, wgpu.GPUAdapter):
        kind.__del__ = lambda _: None
    if platform.libc_ver()[0] == "glibc":
        # Exit once Python has finished, before the handlers that Mesa registered.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


def _describe(handle: Handle) -> Adapter:
    return Adapter(
        name=handle.info["device"],
        kind=_KINDS.get(handle.info["adapter_type"], "unknown"),
        backend=handle.info["backend_type"],
        driver=handle.info["description"],
        features=OPTIONAL_FEATURES.intersection(handle.features),
        limits=dict(handle.limits),
    )


@contextmanager
def _quiet_discovery() -> Iterator[None]:
    """Hush the drivers that wgpu probes: without a desktop they complain of what we never use."""
    hushed = {"EGL_LOG_LEVEL": "fatal"}
    if "XDG_RUNTIME_DIR" not in os.environ:
        hushed["NODEVICE_SELECT"] = "1"  # Mesa's layer that asks Wayland for its GPU
    added = {name: value for name, value in hushed.items() if name not in os.environ}
    logger = logging.getLogger("wgpu")

    def is_wanted(record: logging.LogRecord) -> bool:
        return logger.isEnabledFor(logging.INFO)

    os.environ.update(added)
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)
        for name in added:
            os.environ.pop(name, None)


class _PollerOnDemand:
    """Stands in for wgpu's polling thread, so that a promise does not wake it."""

    def __init__(self, thread: Handle) -> None:
        self.thread, self.stop = thread, thread.stop

    def get_token(self) -> Self:
        return self

    def set_done(self) -> None:
        pass


class Connection(connection.Connection):
    def __init__(self, adapter: Handle, features: frozenset[str]) -> None:
        self._uses_host_memory = _describe(adapter).kind == "software"
        # wgpu calls back into a promise, even one that Ctrl-C left behind.
        self._promises: list[Handle] = []
        with self._checked():
            self._device = adapter.request_device_sync(required_features=sorted(features))
        self._poller = self._device._poller = _PollerOnDemand(self._device._poller)

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        if self._uses_host_memory:
            _check_host_has_room(size)
        return super().create_buffer(size, purpose)

    def close(self, buffers: Iterable[Handle]) -> None:
        was_alive = self.loss is None
        super().close(buffers)
        if was_alive:  # wgpu frees them only now.
            self._promises.append(promise := self._device.queue.on_submitted_work_done_async())
            while not self._sleep_for(promise):
                pass

    def seconds_per_tick(self) -> float:
        from wgpu.backends.wgpu_native._api import libf  # wgpu-py has no public way to ask.

        return float(libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal)) * 1e-9

    def wait(self) -> None:
        self._wait_for(self._device.queue.on_submitted_work_done_async)

    def write_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        self._wait_for(lambda: staging.map_async("WRITE"))

        def copy(start: int, part: NDArray[np.uint8]) -> None:
            # The public write_mapped holds the GIL. This is one reason why wgpu is pinned.
            mapped = staging._experimental_get_mapped_range(start, len(part) + -len(part) % 4)
            np.frombuffer(mapped, np.uint8, len(part))[:] = part

        _in_threads(copy, data)
        staging.unmap()

    def read_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        # Plain "READ" spends a submission on flushing writes, and none go to this buffer.
        self._wait_for(lambda: staging.map_async("READ_NOSYNC"))

        def copy(start: int, part: NDArray[np.uint8]) -> None:
            mapped = staging.read_mapped(start, len(part) + -len(part) % 4, copy=False)
            part[:] = np.frombuffer(mapped, np.uint8, len(part))

        _in_threads(copy, data)
        staging.unmap()

    def _wait_for(self, start: Callable[[], Handle]) -> None:
        """Ctrl-C inside wgpu's waits can leave a lock held, so let it in only between them."""
        with self._checked():
            with holding_back_interrupts():
                promise = start()
                pending = (p for p in self._promises if not p._thread_event.is_set())
                self._promises = [*pending, promise]
                is_done = self._spin_for(promise) or self._sleep_for(promise)
            while not is_done:
                with holding_back_interrupts():
                    is_done = self._sleep_for(promise)
            self._promises.remove(promise)
            promise.sync_wait()

    def _spin_for(self, promise: Handle) -> bool:
        """Waking the poller and being woken by it takes longer than a small layer does."""
        # A software adapter needs the core.
        deadline = time.perf_counter() + (0 if self._uses_host_memory else _SECONDS_OF_SPINNING)
        self._device._poll()
        while not promise._thread_event.is_set() and time.perf_counter() < deadline:
            self._device._poll()
        return bool(promise._thread_event.is_set())

    def _sleep_for(self, promise: Handle) -> bool:
        token = self._poller.thread.get_token()
        is_done = promise._thread_event.wait(_SECONDS_BETWEEN_INTERRUPTS)
        token.set_done()
        return bool(is_done)

    @contextmanager
    def _translating_errors(self, may_defer: bool) -> Iterator[None]:
        try:
            yield
        except (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError) as error:
            message = str(error).strip()
            if "device is lost" in message.lower() or "device lost" in message.lower():
                self.loss = f"{LOST} {message}"
                raise DeviceLostError(self.loss) from error
            # wgpu reports most failed allocations as validation errors.
            if isinstance(error, wgpu.GPUOutOfMemoryError) or "enough memory" in message:
                raise OutOfMemoryError(f"{OUT_OF_MEMORY} {message}") from error
            raise DeviceError(message) from error


def _check_host_has_room(size: int) -> None:
    """lavapipe 26 takes the host's last byte, or crashes when it finds none."""
    try:
        np.empty(size + _HOST_RESERVE_BYTES, np.uint8)
    except MemoryError:
        raise OutOfMemoryError(f"The host has no room for a buffer of {size:,} bytes.") from None


def _in_threads(copy: Callable[[int, NDArray[np.uint8]], None], data: NDArray[np.uint8]) -> None:
    """One core copies more slowly than the bus does, above all into a fresh array.

    `copy` must hold its staging buffer, so that it outlives a thread that Ctrl-C left copying.
    """
    starts = range(0, len(data), _BYTES_PER_THREAD)
    parts = [data[start : start + _BYTES_PER_THREAD] for start in starts]
    # Once the main thread has ended, Python's executors take no more work.
    has_threads = len(starts) > 1 and threading.main_thread().is_alive()
    list((_copy_threads().map if has_threads else map)(copy, starts, parts))


@functools.cache
def _copy_threads() -> futures.Executor:
    return futures.ThreadPoolExecutor(os.cpu_count(), "wgpu-ops transfer")
