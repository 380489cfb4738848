"""Every call into `wgpu`. Another runtime needs to provide only its public names."""

import ctypes
import functools
import logging
import os
import platform
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import wgpu
from numpy.typing import NDArray

from .adapter import OPTIONAL_FEATURES, Adapter, Kind
from .commands import (
    Access,
    BufferRange,
    Command,
    Handle,
    Pipeline,
    Purpose,
)
from .encoding import encode
from .errors import DeviceError, DeviceLostError, OutOfMemoryError

_KINDS: dict[str, Kind] = {
    "DiscreteGPU": "discrete",
    "IntegratedGPU": "integrated",
    "CPU": "software",
}
_USAGES = {
    "device": "STORAGE|UNIFORM|COPY_SRC|COPY_DST",
    "upload": "MAP_WRITE|COPY_SRC",
    "download": "MAP_READ|COPY_DST",
    "timestamps": "QUERY_RESOLVE|COPY_SRC",
}
_BINDING_TYPES = {"uniform": "uniform", "read": "read-only-storage", "read_write": "storage"}
_FAILED_SUBMISSION = "A submission failed, so the device's tensors are lost. Open a new Device."
_BYTES_PER_THREAD = 4 * 2**20
# For the blocks that wgpu allocates buffers from, the shader compiler and Python itself.
_HOST_RESERVE_BYTES = 2**29


def discover() -> list[tuple[Adapter, Handle]]:
    with _quiet_discovery():
        handles = wgpu.gpu.enumerate_adapters_sync()
    return [(_describe(handle), handle) for handle in handles]


def abandon() -> None:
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


class Connection:
    """One open device. Its methods raise only our own errors."""

    def __init__(self, adapter: Handle, features: frozenset[str]) -> None:
        self.loss: str | None = None
        self._uses_host_memory = _describe(adapter).kind == "software"
        with self._translating_errors():
            self._device = adapter.request_device_sync(required_features=sorted(features))

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        """Free the result by dropping it: a destroyed buffer in a submission aborts the process."""
        if self._uses_host_memory:
            _check_host_has_room(size)
        with self._translating_errors():
            return self._device.create_buffer(size=size, usage=_USAGES[purpose])

    def create_pipeline(self, label: str, source: str, accesses: Sequence[Access]) -> Pipeline:
        # An explicit layout, because "auto" drops the bindings that a shader doesn't use.
        entries = [
            {"binding": slot, "visibility": "COMPUTE", "buffer": {"type": _BINDING_TYPES[access]}}
            for slot, access in enumerate(accesses)
        ]
        with self._translating_errors():
            module = self._device.create_shader_module(label=label, code=source)
            layout = self._device.create_bind_group_layout(entries=entries)
            pipeline = self._device.create_compute_pipeline(
                label=label,
                layout=self._device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": "main"},
            )
        return Pipeline(pipeline, layout)

    def create_bind_group(self, layout: Handle, ranges: Sequence[BufferRange]) -> Handle:
        entries = [
            {"binding": slot, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for slot, (buffer, offset, size) in enumerate(ranges)
        ]
        with self._translating_errors():
            return self._device.create_bind_group(layout=layout, entries=entries)

    def create_timestamps(self, count: int) -> Handle:
        with self._translating_errors():
            return self._device.create_query_set(type="timestamp", count=count)

    def seconds_per_tick(self) -> float:
        from wgpu.backends.wgpu_native._api import libf  # wgpu-py has no public way to ask.

        return float(libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal)) * 1e-9

    def submit(self, commands: Sequence[Command]) -> None:
        try:
            with self._translating_errors():
                encoder = self._device.create_command_encoder()
                encode(encoder, commands)
                self._device.queue.submit([encoder.finish()])
        except BaseException:
            # Earlier calls are undone, so no tensor can be trusted again.
            self.loss = self.loss or _FAILED_SUBMISSION
            raise

    def close(self, buffers: Iterable[Handle]) -> None:
        """Destroying is safe here, since nothing is submitted after a loss."""
        was_alive, self.loss = self.loss is None, "The device is closed. Open a new Device."
        for buffer in buffers:
            buffer.destroy()
        if was_alive:
            self._device.queue.on_submitted_work_done_sync()

    def wait(self) -> None:
        with self._translating_errors():
            self._device.queue.on_submitted_work_done_sync()

    def write_buffer(self, buffer: Handle, offset: int, data: NDArray[np.uint8]) -> None:
        """Write whole words, after what has been submitted and before the next submission."""
        with self._translating_errors():
            self._device.queue.write_buffer(buffer, offset, data)

    def write_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        """Wait until the device is done with an upload buffer, then fill it."""
        with self._translating_errors():
            staging.map_sync("WRITE")

        def copy(start: int, part: NDArray[np.uint8]) -> None:
            # The public write_mapped holds the GIL. This is one reason why wgpu is pinned.
            mapped = staging._experimental_get_mapped_range(start, len(part) + -len(part) % 4)
            np.frombuffer(mapped, np.uint8, len(part))[:] = part

        _in_threads(copy, data)
        staging.unmap()

    def read_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        """Wait until the device has filled a download buffer, then copy from it into `data`."""
        with self._translating_errors():
            # Plain "READ" spends a submission on flushing writes, and none go to this buffer.
            staging.map_sync("READ_NOSYNC")

        def copy(start: int, part: NDArray[np.uint8]) -> None:
            mapped = staging.read_mapped(start, len(part) + -len(part) % 4, copy=False)
            part[:] = np.frombuffer(mapped, np.uint8, len(part))

        _in_threads(copy, data)
        staging.unmap()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        # A loss is final: submitting to a lost device aborts the process.
        if self.loss is not None:
            raise DeviceLostError(self.loss)
        try:
            yield
        except (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError) as error:
            message = str(error).strip()
            if "device is lost" in message.lower() or "device lost" in message.lower():
                self.loss = f"The device was lost, with its tensors; open a new Device. {message}"
                raise DeviceLostError(self.loss) from error
            # wgpu reports most failed allocations as validation errors.
            if isinstance(error, wgpu.GPUOutOfMemoryError) or "enough memory" in message:
                raise OutOfMemoryError(f"The device is out of memory. {message}") from error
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
def _copy_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "wgpu-ops transfer")
