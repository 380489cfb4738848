"""Every use of a private name of wgpu, wgpudawn, cffi or Python. So the first two are pinned."""

# `signal` wraps this, and tries to make an enum of each handler: a tenth of a small call's time.
import _signal  # type: ignore[import-not-found]
import copy
import importlib
import logging
import re
import sys
from types import ModuleType
from typing import Any, Self

from .commands import Handle

get_signal_handler, set_signal_handler = _signal.getsignal, _signal.signal
# Plain "READ" spends a submission on flushing writes, and none go to a download buffer.
MAP_FOR_READING = "READ_NOSYNC"


def is_held_by_this_thread(lock: Any) -> bool:
    return bool(lock._is_owned())


def import_runtime(name: str) -> Any:
    """Each asserts that it made its own logger, so hide one that the user has made already."""
    loggers = logging.Logger.manager.loggerDict
    earlier = loggers.get(name)
    if name in sys.modules or not isinstance(earlier, logging.Logger):
        return importlib.import_module(name)
    del loggers[name]
    try:
        return importlib.import_module(name)
    finally:
        own, loggers[name] = logging.getLogger(name), earlier
        # From now on the two are one, with the user's handlers and level.
        level = earlier.level or own.level
        earlier.__class__, own.__dict__ = type(own), earlier.__dict__
        earlier.setLevel(level)


def speed_up_wgpu_types() -> None:
    """For each new type, cffi parses all 500 of wgpu's typedefs again. Show it only those named."""
    from wgpu.backends.wgpu_native._ffi import ffi

    parser: Any = getattr(ffi, "_parser", None)

    def parse(source: str) -> Any:
        own = copy.copy(parser)
        named = {f"typedef {word}" for word in re.findall(r"\w+", source)}
        own._declarations = {
            key: parser._declarations[key] for key in named & parser._declarations.keys()
        }
        return type(parser)._parse(own, source)

    # cffi is not pinned, and is merely slower without this.
    if hasattr(parser, "_declarations"):
        parser._parse = parse


def skip_clean_up(api: ModuleType) -> None:
    for kind in (api.GPUObjectBase, api.GPUAdapter):
        kind.__del__ = lambda _: None


def is_pending(promise: Handle) -> bool:
    return bool(promise._state == "pending")


def poll(device: Handle) -> None:
    device._poll()


def mapped_range(buffer: Handle, start: int, size: int) -> Any:
    """The public write_mapped holds the GIL."""
    return buffer._experimental_get_mapped_range(start, size)


class WgpuPoller:
    """Stands in for a wgpu device's polling thread, so that a promise does not wake it."""

    def __init__(self, device: Handle) -> None:
        self._thread, self.stop = device._poller, device._poller.stop
        device._poller = self

    def get_token(self) -> Self:
        return self

    def set_done(self) -> None:
        pass

    def wait(self, promise: Handle, seconds: float) -> None:
        token = self._thread.get_token()
        promise._thread_event.wait(seconds)
        token.set_done()

    def is_settled(self, promise: Handle) -> bool:
        return bool(promise._thread_event.is_set())


def wgpu_nanoseconds_per_tick(device: Handle) -> float:
    from wgpu.backends.wgpu_native._api import libf

    return float(libf.wgpuQueueGetTimestampPeriod(device.queue._internal))


def dawn_wait(promise: Handle, seconds: float) -> None:
    from wgpudawn.backends.dawn import _api

    wanted = _api.ffi.new("WGPUFutureWaitInfo *")
    wanted.future.id = promise._wgpu_future_id
    _api.libf.wgpuInstanceWaitAny(_api.get_wgpu_instance(), 1, wanted, int(seconds * 1e9))


def dawn_loss(device: Handle) -> str | None:
    """Return why the device was lost, if it was."""
    poll(device)
    return None if is_pending(lost := device._lost_promise) else str(lost.sync_wait().message)
