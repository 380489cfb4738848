"""The default runtime: `wgpu`. `dawn` or `browser` may stand in for this."""

import time
from typing import Self

import wgpu

from . import desktop
from .adapter import Adapter
from .commands import Handle

_SECONDS_OF_SPINNING = 0.02


def discover() -> list[tuple[Adapter, Handle]]:
    return [(desktop.describe(handle), handle) for handle in desktop.find_adapters(wgpu)]


class _PollerOnDemand:
    """Stands in for wgpu's polling thread, so that a promise does not wake it."""

    def __init__(self, thread: Handle) -> None:
        self.thread, self.stop = thread, thread.stop

    def get_token(self) -> Self:
        return self

    def set_done(self) -> None:
        pass


class Connection(desktop.Connection):
    _api = wgpu

    def __init__(self, adapter: Handle, features: frozenset[str]) -> None:
        super().__init__(adapter, features)
        self._poller = self._device._poller = _PollerOnDemand(self._device._poller)
        # wgpu cuts buffers from blocks of 64 MiB or more, and frees a block once it is empty. If
        # our staging buffers filled all that remain, each `write_buffer` would allocate and free
        # one. Their sizes are powers of two, so they cannot fill the block that this holds on to.
        self._foothold = self.create_buffer(4, "upload")

    def seconds_per_tick(self) -> float:
        from wgpu.backends.wgpu_native._api import libf  # wgpu-py has no public way to ask.

        return float(libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal)) * 1e-9

    def _waits_briefly(self, promise: Handle, is_first_time: bool) -> bool:
        if is_first_time and self._spins_for(promise):
            return True
        token = self._poller.thread.get_token()
        is_settled = promise._thread_event.wait(desktop.SECONDS_BETWEEN_INTERRUPTS)
        token.set_done()
        return bool(is_settled)

    def _spins_for(self, promise: Handle) -> bool:
        """Waking the poller and being woken by it takes longer than a small layer does."""
        # A software adapter needs the core.
        deadline = time.perf_counter() + (0 if self._uses_host_memory else _SECONDS_OF_SPINNING)
        self._device._poll()
        while not promise._thread_event.is_set() and time.perf_counter() < deadline:
            self._device._poll()
        return bool(promise._thread_event.is_set())
