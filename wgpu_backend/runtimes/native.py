"""The default runtime, which uses the `wgpu` package. `dawn` and `browser` are alternatives."""

import time

from .. import internals
from ..adapter import Adapter
from ..commands import Handle
from . import desktop

wgpu = internals.import_runtime("wgpu")

# wgpu guards against endless loops with a 64-bit counter in each, which Metal's compiler is
# reported to optimise badly. Our loops all end.
BACKENDS_WITHOUT_LOOP_COUNTERS = ("Metal",)
_SECONDS_OF_SPINNING = 0.02
_SECONDS_BETWEEN_POLLS = 0.0005


def discover() -> list[tuple[Adapter, Handle]]:
    """Return wgpu's adapters, each with its handle."""
    internals.speed_up_wgpu_types()
    return [(desktop.describe(handle), handle) for handle in desktop.find_adapters(wgpu)]


class Connection(desktop.Connection):
    """An open wgpu device, which is polled by the thread that waits for it."""

    _api = wgpu
    _faster_pass = internals.WgpuPass

    def __init__(self, adapter: Handle, features: frozenset[str]) -> None:
        super().__init__(adapter, features)
        backend = desktop.describe(adapter).backend
        self._poller = internals.WgpuPoller(self._device)
        # wgpu has a single OpenGL context, and aborts if a thread waits long for it.
        self.compiles_in_threads = backend != "OpenGL"
        self._counts_loops = backend not in BACKENDS_WITHOUT_LOOP_COUNTERS
        # wgpu cuts buffers from blocks of 64 MiB or more, and frees a block once it is empty. If
        # our staging buffers filled all that remain, each `write_buffer` would allocate and free
        # one. Their sizes are powers of two, so they cannot fill the block that this holds on to.
        self._foothold = self.create_buffer(4, "upload")

    def seconds_per_tick(self) -> float:
        """Return the timestamp period that the driver reports, in seconds."""
        return internals.wgpu_nanoseconds_per_tick(self._device) * 1e-9

    def _create_shader_module(self, label: str, source: str) -> Handle:
        if self._counts_loops:
            return super()._create_shader_module(label, source)
        return internals.wgpu_module_without_loop_counters(self._device, label, source)

    def _waits_briefly(self, promise: Handle, is_first_time: bool) -> bool:
        began = time.perf_counter()
        internals.poll(self._device)
        if self._uses_host_memory and not self._poller.is_settled(promise):
            self._poller.wait(promise, desktop.SECONDS_BETWEEN_INTERRUPTS)
        # On a GPU, poll instead. The polling thread waits for all submissions, which would leave
        # the GPU idle after a transfer in their midst.
        while not self._poller.is_settled(promise):
            if (seconds := time.perf_counter() - began) > desktop.SECONDS_BETWEEN_INTERRUPTS:
                return False
            # Falling asleep and waking takes longer than a small layer does.
            if not is_first_time or seconds > _SECONDS_OF_SPINNING:
                time.sleep(_SECONDS_BETWEEN_POLLS)
            internals.poll(self._device)
        return True
