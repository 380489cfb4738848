"""Every use of a private name of wgpu, wgpudawn, cffi or Python.

These uses are why the versions of wgpu and wgpudawn are pinned.
"""

# The public `signal` tries to make an enum of each handler, which takes a tenth of a small call.
import _signal  # type: ignore[import-not-found]
import copy
import importlib
import logging
import re
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any, Self

from .commands import Handle

get_signal_handler, set_signal_handler = _signal.getsignal, _signal.signal
# Plain "READ" spends a submission on flushing writes, and none go to a download buffer.
MAP_FOR_READING = "READ_NOSYNC"
# WGPUShaderRuntimeChecks_BoundsChecks, in wgpu.h.
WGPU_BOUNDS_CHECKS = 1


def is_held_by_this_thread(lock: Any) -> bool:
    """Return whether the calling thread holds a re-entrant lock."""
    return bool(lock._is_owned())


def import_runtime(name: str) -> Any:
    """Import wgpu or wgpudawn, even if the user has already made a logger of that name.

    Each library asserts that it created its logger, so an existing one is hidden during the import.
    """
    loggers = logging.Logger.manager.loggerDict
    earlier = loggers.get(name)
    if name in sys.modules or not isinstance(earlier, logging.Logger):
        return importlib.import_module(name)
    del loggers[name]
    try:
        return importlib.import_module(name)
    finally:
        own, loggers[name] = logging.getLogger(name), earlier
        # From now on both loggers share one state, with the user's handlers and level.
        level = earlier.level or own.level
        earlier.__class__, own.__dict__ = type(own), earlier.__dict__
        earlier.setLevel(level)


def speed_up_wgpu_types() -> None:
    """Patch cffi's parser for wgpu to consider only the typedefs that a declaration names.

    Otherwise cffi parses all 500 of wgpu's typedefs again for each new type.
    """
    from wgpu.backends.wgpu_native._ffi import ffi

    parser: Any = getattr(ffi, "_parser", None)

    def parse(source: str) -> Any:
        own = copy.copy(parser)
        named = {f"typedef {word}" for word in re.findall(r"\w+", source)}
        known = parser._declarations
        own._declarations = {key: known[key] for key in named & known.keys()}
        return type(parser)._parse(own, source)

    # cffi is not pinned, and is merely slower without this.
    if hasattr(parser, "_declarations"):
        parser._parse = parse


def skip_clean_up(api: ModuleType) -> None:
    """Disable the finalisers of a runtime's GPU objects, so that dropping one calls no driver."""
    for kind in (api.GPUObjectBase, api.GPUAdapter):
        kind.__del__ = lambda _: None


def is_pending(promise: Handle) -> bool:
    """Return whether a runtime's promise is still unsettled."""
    return bool(promise._state == "pending")


def poll(device: Handle) -> None:
    """Let the runtime process a device's finished work and callbacks, without waiting."""
    device._poll()


def mapped_range(buffer: Handle, start: int, size: int) -> Any:
    """Return a writable view of part of a mapped buffer.

    Copying into the view can release the GIL, whereas the public `write_mapped` holds it.
    """
    return buffer._experimental_get_mapped_range(start, size)


class WgpuPass:
    """A wgpu compute pass without the wrapper that looks for an error after each command.

    That takes most of a dispatch's time on the host, and a pass reports errors only once it ends.
    """

    def __init__(self, compute_pass: Handle) -> None:
        from wgpu.backends.wgpu_native._ffi import ffi, lib

        self._id, self._lib, self._null = compute_pass._internal, lib, ffi.NULL
        self.end = compute_pass.end  # which also keeps the pass alive

    def set_pipeline(self, pipeline: Handle) -> None:
        """Choose the pipeline of the dispatches that follow."""
        self._lib.wgpuComputePassEncoderSetPipeline(self._id, pipeline._internal)

    def set_bind_group(self, index: int, group: Handle) -> None:
        """Choose a bind group of the dispatches that follow."""
        self._lib.wgpuComputePassEncoderSetBindGroup(
            self._id, index, group._internal, 0, self._null
        )

    def dispatch_workgroups(self, x: int, y: int, z: int) -> None:
        """Add a dispatch of this grid."""
        self._lib.wgpuComputePassEncoderDispatchWorkgroups(self._id, x, y, z)


class WgpuPoller:
    """A stand-in for a wgpu device's polling thread, so that promises do not wake that thread."""

    def __init__(self, device: Handle) -> None:
        self._thread = device._poller
        device._poller = self

    def stop(self) -> None:
        """End the polling thread, even from itself, where the collector may free the device."""
        with suppress(RuntimeError):  # A thread cannot join itself, but it has been told to end.
            self._thread.stop()

    def get_token(self) -> Self:
        """Return this object as a dummy token. A real token would wake the polling thread."""
        return self

    def set_done(self) -> None:
        """Release the dummy token, which requires no action."""

    def wait(self, promise: Handle, seconds: float) -> None:
        """Run the real polling thread until the promise is settled, for at most `seconds`."""
        token = self._thread.get_token()
        promise._thread_event.wait(seconds)
        token.set_done()

    def is_settled(self, promise: Handle) -> bool:
        """Return whether the promise has its result or error, without waiting."""
        return bool(promise._thread_event.is_set())


def wgpu_nanoseconds_per_tick(device: Handle) -> float:
    """Return the length of one timestamp tick of a wgpu device, in nanoseconds."""
    from wgpu.backends.wgpu_native._api import libf

    return float(libf.wgpuQueueGetTimestampPeriod(device.queue._internal))


def wgpu_module_without_loop_counters(device: Handle, label: str, source: str) -> Handle:
    """Create a wgpu shader module from WGSL, with bounds checks as its only checks at run time."""
    from wgpu.backends.wgpu_native import _api

    wgsl = _api.new_struct_p("WGPUShaderSourceWGSL *", code=_api.to_c_string_view(source))
    wgsl.chain.sType = _api.lib.WGPUSType_ShaderSourceWGSL
    descriptor = _api.new_struct_p(
        "WGPUShaderModuleDescriptor *",
        nextInChain=_api.ffi.cast("WGPUChainedStruct *", wgsl),
        label=_api.to_c_string_view(label),
    )
    module = _api.libf.wgpuDeviceCreateShaderModuleTrusted(
        device._internal, descriptor, WGPU_BOUNDS_CHECKS
    )
    return _api.GPUShaderModule(label, module, device)


class _ErrorsByThread:
    """A stand-in for wgpudawn's list of pending errors, in which a thread sees only its own."""

    def __init__(self, shared: list[tuple[int, Any]]) -> None:
        self._shared = shared  # Each of wgpudawn's calls tests this very list for being empty.

    def append(self, error: Any) -> None:
        self._shared.append((threading.get_ident(), error))

    def __getitem__(self, part: slice) -> list[Any]:
        return [error for thread, error in self._shared[:] if thread == threading.get_ident()][part]

    def clear(self) -> None:
        for error in self[:]:
            self._shared.remove((threading.get_ident(), error))


def keep_dawn_errors_in_their_threads() -> None:
    """Make wgpudawn raise each error in the thread whose call caused it.

    Otherwise it is raised by whichever call ends next, and the call that failed seems to succeed.
    """
    from wgpudawn.backends.dawn._api import error_handler

    error_handler.pending = _ErrorsByThread(error_handler.pending)


def dawn_wait(promise: Handle, seconds: float) -> None:
    """Wait for at most `seconds` for one of Dawn's promises to be settled."""
    from wgpudawn.backends.dawn import _api

    wanted = _api.ffi.new("WGPUFutureWaitInfo *")
    wanted.future.id = promise._wgpu_future_id
    _api.libf.wgpuInstanceWaitAny(_api.get_wgpu_instance(), 1, wanted, int(seconds * 1e9))


def dawn_loss(device: Handle) -> str | None:
    """Return the reason why a Dawn device was lost, or None if it was not."""
    poll(device)
    return None if is_pending(lost := device._lost_promise) else str(lost.sync_wait().message)
