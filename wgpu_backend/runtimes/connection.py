"""The base class for an open device, with the WebGPU calls that all runtimes share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..commands import Access, BufferRange, Command, ComputePipeline, Handle, Purpose
from ..errors import DeviceLostError
from ..threads import in_background
from .encoding import Wrapper, encode

# WebGPU's flags.
MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST = 0x1, 0x2, 0x4, 0x8
UNIFORM, STORAGE, QUERY_RESOLVE = 0x40, 0x80, 0x200
COMPUTE_STAGE = 0x4

_USAGES = {
    "device": STORAGE | UNIFORM | COPY_SRC | COPY_DST,
    "upload": MAP_WRITE | COPY_SRC,
    "download": MAP_READ | COPY_DST,
    "timestamps": QUERY_RESOLVE | COPY_SRC,
}
_BINDING_TYPES = {"uniform": "uniform", "read": "read-only-storage", "read_write": "storage"}
# A device that has no room for such a buffer cannot go on anyway.
SMALL_BUFFER_BYTES = 2**20
# A download buffer starts with the 32-bit count of `tally.py`, padded to keep the data aligned.
HEADER_BYTES = 128
CountCheck = Callable[[int], None]

LOST = "The device was lost, with its tensors; open a new Device."
CLOSED = "The device is closed. Open a new Device."
FAILED_SUBMISSION = "A submission failed, so the device's tensors are lost. Open a new Device."
OUT_OF_MEMORY = "The device is out of memory."


class Connection(ABC):
    """An open WebGPU device, whose methods raise this library's errors instead of the runtime's.

    Attributes:
        _device: The runtime's device object, which has wgpu-py's methods.
        loss: Why the device was lost or closed, or None while it works.
        card_bytes: The size of a discrete GPU's memory, or None if it is shared or unknown.
        compiles_in_threads: Whether pipelines may be compiled on background threads.
        defers_error_checks: Whether checking a call for errors means a wait. If so, small buffers
            and bind groups, of which a network has hundreds, are checked only at the next wait.
    """

    _device: Handle
    _faster_pass: Wrapper | None = None
    loss: str | None = None
    card_bytes: int | None = None
    compiles_in_threads = False
    defers_error_checks = False

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        """Create a buffer of `size` bytes, with the usage flags for its purpose.

        Free it by dropping it, not by destroying it: submitting a destroyed buffer aborts the
        process.
        """
        with self._checked(may_defer=self.defers_error_checks and size <= SMALL_BUFFER_BYTES):
            return self._device.create_buffer(size=size, usage=_USAGES[purpose])

    def start_pipeline(
        self, label: str, source: str, accesses: Sequence[Access]
    ) -> Callable[[], ComputePipeline]:
        """Start compiling a pipeline, and return a function that waits for it.

        Pipelines compile in parallel if `compiles_in_threads` is set. Otherwise each compiles when
        its function is first called.
        """
        create = functools.partial(self.create_pipeline, label, source, accesses)
        if self.compiles_in_threads:
            return in_background("compiler", create).result
        return functools.cache(create)

    def create_pipeline(
        self, label: str, source: str, accesses: Sequence[Access]
    ) -> ComputePipeline:
        """Compile WGSL into a compute pipeline, with one buffer binding for each of `accesses`."""
        with self._checked():
            descriptor, layout = self._describe_pipeline(label, source, accesses)
            return ComputePipeline(self._device.create_compute_pipeline(**descriptor), layout)

    def _describe_pipeline(
        self, label: str, source: str, accesses: Sequence[Access]
    ) -> tuple[dict[str, Any], Handle]:
        """Return the descriptor of a compute pipeline, and the layout of its bind group."""
        # An explicit layout, because "auto" drops the bindings that a shader doesn't use.
        entries = [
            {"binding": slot, "visibility": COMPUTE_STAGE, "buffer": {"type": _BINDING_TYPES[kind]}}
            for slot, kind in enumerate(accesses)
        ]
        module = self._create_shader_module(label, source)
        layout = self._device.create_bind_group_layout(entries=entries)
        descriptor = {
            "label": label,
            "layout": self._device.create_pipeline_layout(bind_group_layouts=[layout]),
            "compute": {"module": module, "entry_point": "main"},
        }
        return descriptor, layout

    def _create_shader_module(self, label: str, source: str) -> Handle:
        return self._device.create_shader_module(label=label, code=source)

    def create_bind_group(self, layout: Handle, ranges: Sequence[BufferRange]) -> Handle:
        """Create a bind group that binds `ranges` to consecutive slots from 0."""
        entries = [
            {"binding": slot, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for slot, (buffer, offset, size) in enumerate(ranges)
        ]
        with self._checked(may_defer=self.defers_error_checks):
            return self._device.create_bind_group(layout=layout, entries=entries)

    def create_timestamps(self, count: int) -> Handle:
        """Create a query set for `count` timestamps."""
        with self._checked():
            return self._device.create_query_set(type="timestamp", count=count)

    def submit(self, commands: Sequence[Command]) -> None:
        """Encode and submit commands. Any failure marks the device as lost."""
        try:
            with self._checked(may_defer=True):
                encoder = self._device.create_command_encoder()
                encode(encoder, commands, self._faster_pass)
                self._device.queue.submit([encoder.finish()])
        except BaseException:
            # Earlier calls are undone, so no tensor can be trusted again.
            self.loss = self.loss or FAILED_SUBMISSION
            raise

    def write_buffer(self, buffer: Handle, offset: int, data: NDArray[np.uint8]) -> None:
        """Write whole 4-byte words to a buffer, after earlier submissions and before the next."""
        with self._checked(may_defer=True):
            self._device.queue.write_buffer(buffer, offset, data)

    def close(self, buffers: Iterable[Handle]) -> None:
        """Mark the device as closed, and destroy the buffers.

        Destroying them is safe here, since nothing is submitted once `loss` is set.
        """
        self.loss = CLOSED
        for buffer in buffers:
            buffer.destroy()

    def raise_if_lost(self) -> None:
        """Raise DeviceLostError if the device is known to be lost or closed."""
        if self.loss is not None:
            raise DeviceLostError(self.loss)

    @abstractmethod
    def wait(self) -> None:
        """Wait until all submitted work is done."""

    @abstractmethod
    def write_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        """Wait until the device is done with an upload buffer, then fill it."""

    @abstractmethod
    def read_staging(self, staging: Handle, check: CountCheck, data: NDArray[np.uint8]) -> None:
        """Wait until the device has filled a download buffer, then copy from it into `data`.

        First call `check`, which may raise, with the count in the buffer's header.
        """

    def seconds_per_tick(self) -> float:
        """Return the length of one timestamp tick in seconds, which in WebGPU is a nanosecond."""
        return 1e-9

    @abstractmethod
    def _translating_errors(self, may_defer: bool) -> AbstractContextManager[None]:
        """Return a context that converts the runtime's errors to this library's.

        They are raised at once or, if `may_defer` is set, at the latest by the next wait.
        """

    def _checked(self, may_defer: bool = False) -> AbstractContextManager[None]:
        self.raise_if_lost()  # A loss is final: submitting to a lost device aborts the process.
        return self._translating_errors(may_defer)
