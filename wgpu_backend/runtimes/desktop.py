"""Code shared by the wgpu and Dawn runtimes, whose libraries both have wgpu-py's interface."""

import ctypes
import functools
import logging
import os
import platform
import re
import threading
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import fork, internals
from ..adapter import OPTIONAL_FEATURES, Adapter, Kind
from ..commands import Handle, Purpose
from ..errors import DeviceError, DeviceLostError, OutOfMemoryError
from ..interrupts import holding_back_interrupts
from ..threads import in_parallel
from . import connection, vulkan
from .connection import HEADER_BYTES, LOST, OUT_OF_MEMORY, CountCheck

_KINDS: dict[str, Kind] = {
    "DiscreteGPU": "discrete",
    "IntegratedGPU": "integrated",
    "CPU": "software",
}
SECONDS_BETWEEN_INTERRUPTS = 0.05
_BYTES_PER_THREAD = 4 * 2**20
# For the blocks that wgpu allocates buffers from, the shader compiler and Python itself.
_HOST_RESERVE_BYTES = 2**29
# Two threads must not load drivers at once, nor one change the environment that a driver reads.
_probing_lock = threading.Lock()


def find_adapters(api: Any) -> list[Handle]:
    """Return the adapter handles of `api` (wgpu or wgpudawn), and start watching for forks."""
    _watch_forks(api)
    with _probing_lock, _quiet_discovery():
        return list(api.gpu.enumerate_adapters_sync())


@functools.cache
def _watch_forks(api: Any) -> None:
    fork.watch(functools.partial(_abandon, api))


def _abandon(api: Any) -> None:
    """In a forked child, skip all clean-up. It would wait for threads that aren't there."""
    internals.skip_clean_up(api)
    if platform.libc_ver()[0] == "glibc":
        # Exit once Python has finished, before the handlers that Mesa registered.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


def describe(handle: Handle) -> Adapter:
    """Return the Adapter that describes a runtime's adapter handle."""
    return Adapter(
        name=handle.info["device"],
        kind=_KINDS.get(handle.info["adapter_type"], "unknown"),
        backend=handle.info["backend_type"],
        driver=handle.info["description"],
        features=OPTIONAL_FEATURES.intersection(handle.features),
        limits=dict(handle.limits),
        _vendor=handle.info["vendor_id"],
        _chip=handle.info["device_id"],
    )


@functools.cache
def _card_bytes(vendor: int, chip: int) -> int | None:
    with _quiet_discovery():
        return vulkan.memory_size(vendor, chip)


@contextmanager
def _quiet_discovery() -> Iterator[None]:
    """Silence the drivers that wgpu probes, which warn needlessly when there is no desktop."""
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


class Connection(connection.Connection):
    """An open device of a native library, wgpu or Dawn, whose waits Ctrl-C can interrupt."""

    _api: ClassVar[Any]

    def __init__(self, adapter: Handle, features: Iterable[str]) -> None:
        kind = describe(adapter).kind
        self._uses_host_memory = kind == "software"
        if kind == "discrete":
            with _probing_lock:  # Outside the cache, so that two threads ask only once.
                self.card_bytes = _card_bytes(adapter.info["vendor_id"], adapter.info["device_id"])
        # Keeps promises alive: the library calls back into them even after Ctrl-C ended the wait.
        self._promises: list[Handle] = []
        with self._checked():
            self._device = adapter.request_device_sync(required_features=sorted(features))

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        """Create a buffer, first checking that the host has room if the adapter is software."""
        if self._uses_host_memory:
            _check_host_has_room(size)
        return super().create_buffer(size, purpose)

    def close(self, buffers: Iterable[Handle]) -> None:
        """Destroy the buffers, and wait for submitted work so that their memory is freed."""
        was_alive = self.loss is None
        super().close(buffers)
        if was_alive:  # Destroyed buffers are freed only once the queue is waited for.
            self._await(self._device.queue.on_submitted_work_done_async)

    def wait(self) -> None:
        """Wait until all submitted work is done. Ctrl-C can interrupt the wait."""
        self._wait_for(self._device.queue.on_submitted_work_done_async)

    def write_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        """Map an upload buffer and copy `data` into it, on several threads if it is large."""
        self._wait_for(lambda: staging.map_async("WRITE"))

        def copy(start: int, part: NDArray[np.uint8]) -> None:
            mapped = internals.mapped_range(staging, start, len(part) + -len(part) % 4)
            np.frombuffer(mapped, np.uint8, len(part))[:] = part

        _in_threads(copy, data)
        staging.unmap()

    def read_staging(self, staging: Handle, check: CountCheck, data: NDArray[np.uint8]) -> None:
        """Map a download buffer and copy it into `data`, on several threads if it is large."""
        size = HEADER_BYTES + len(data) + -len(data) % 4
        self._wait_for(lambda: staging.map_async(internals.MAP_FOR_READING, 0, size))
        mapped = staging.read_mapped(0, size, copy=False)
        check(int.from_bytes(mapped[:4], "little"))

        def copy(start: int, part: NDArray[np.uint8], _keeps_alive: Handle = staging) -> None:
            part[:] = np.frombuffer(mapped, np.uint8, len(part), HEADER_BYTES + start)

        _in_threads(copy, data)
        staging.unmap()

    @abstractmethod
    def _waits_briefly(self, promise: Handle, is_first_time: bool) -> bool:
        """Wait up to about SECONDS_BETWEEN_INTERRUPTS, and return whether the promise settled."""

    def _wait_for(self, start: Callable[[], Handle]) -> None:
        with self._checked():
            self._await(start).sync_wait()

    def _await(self, start: Callable[[], Handle]) -> Handle:
        """Call `start`, wait until the promise that it returns is settled, and return that promise.

        Ctrl-C inside one of the library's waits can leave a lock held. So this waits in short
        spells, and lets Ctrl-C through only between them.
        """
        with holding_back_interrupts():
            promise = start()
            self._promises = [*filter(internals.is_pending, self._promises), promise]
            is_settled = self._waits_briefly(promise, is_first_time=True)
        while not is_settled:
            with holding_back_interrupts():
                is_settled = self._waits_briefly(promise, is_first_time=False)
        self._promises.remove(promise)
        return promise

    @contextmanager
    def _translating_errors(self, may_defer: bool) -> Iterator[None]:
        try:
            yield
        except (self._api.GPUError, self._api.GPUPipelineError, RuntimeError) as error:
            # wgpudawn's frames may hold an exported memoryview, and collecting one crashes Python.
            traceback.clear_frames(error.__traceback__)
            message = str(error).strip()
            if re.search(r"device]? (is )?lost", message, re.IGNORECASE):
                self.loss = f"{LOST} {message}"
                raise DeviceLostError(self.loss) from error
            # wgpu reports most failed allocations as validation errors.
            if isinstance(error, self._api.GPUOutOfMemoryError) or "enough memory" in message:
                raise OutOfMemoryError(f"{OUT_OF_MEMORY} {message}") from error
            raise DeviceError(message) from error


def _check_host_has_room(size: int) -> None:
    """Raise OutOfMemoryError unless the host can allocate `size` bytes plus a reserve.

    Left alone, lavapipe 26 takes the host's last byte, or crashes when it finds none.
    """
    try:
        np.empty(size + _HOST_RESERVE_BYTES, np.uint8)
    except MemoryError:
        raise OutOfMemoryError(f"The host has no room for a buffer of {size:,} bytes.") from None


def _in_threads(copy: Callable[[int, NDArray[np.uint8]], None], data: NDArray[np.uint8]) -> None:
    """Call `copy(offset, part)` for each part of `data`, on several threads if it is large.

    One core copies more slowly than the bus does, especially into a newly allocated array. `copy`
    must hold a reference to its staging buffer, so that the buffer outlives a thread that Ctrl-C
    left copying.
    """
    if len(data) <= _BYTES_PER_THREAD:
        copy(0, data)
        return
    starts = range(0, len(data), _BYTES_PER_THREAD)
    tasks = (functools.partial(copy, at, data[at : at + _BYTES_PER_THREAD]) for at in starts)
    in_parallel("transfer", tasks)
