"""The runtime for Pyodide, which calls the browser's WebGPU in place of wgpu."""

import functools
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import js
import numpy as np
from numpy.typing import NDArray
from pyodide.ffi import JsException, can_run_sync, run_sync, to_js

from ..adapter import OPTIONAL_FEATURES, Adapter
from ..commands import Access, BufferRange, ComputePipeline, Handle, Purpose
from ..errors import DeviceError, DeviceLostError, OutOfMemoryError
from . import connection
from .connection import (
    FAILED_SUBMISSION,
    HEADER_BYTES,
    LOST,
    MAP_READ,
    MAP_WRITE,
    OUT_OF_MEMORY,
    CountCheck,
)

_FEATURE_NAMES = {name: name for name in OPTIONAL_FEATURES} | {"subgroup": "subgroups"}
# A failed allocation makes the calls after it invalid, so its error is reported first.
_ERROR_KINDS = ("out-of-memory", "internal", "validation")
_IS_FIREFOX = "Firefox" in js.navigator.userAgent
_NEWS_OF_LOSS_MS = 250 if _IS_FIREFOX else 0


def discover() -> list[tuple[Adapter, Handle]]:
    """Return the browser's one adapter, with None as its handle.

    A WebGPU adapter can open only one device, so each connection requests a fresh one.
    """
    found = _request_adapter()
    info, limits = found.info, _limits_of(found)
    features = (ours for ours, name in _FEATURE_NAMES.items() if found.features.has(name))
    adapter = Adapter(
        name=info.description or f"{info.vendor} {info.architecture}".strip() or "GPU",
        kind="software" if getattr(info, "isFallbackAdapter", False) else "unknown",
        backend="WebGPU",
        runtime="browser",
        driver=js.navigator.userAgent,
        features=frozenset(features),
        limits={re.sub("([A-Z]|[0-9][A-Z])", r"-\1", key).lower(): n for key, n in limits.items()},
    )
    return [(adapter, None)]


def _request_adapter() -> Any:
    if not hasattr(js.navigator, "gpu"):
        raise DeviceError("This browser has no WebGPU, or the page is not on HTTPS or localhost.")
    adapter = _result_of(js.navigator.gpu.requestAdapter(powerPreference="high-performance"))
    if not adapter:
        raise DeviceError("This browser's WebGPU found no adapter. Is GPU acceleration off?")
    return adapter


def _limits_of(adapter: Any) -> dict[str, int]:
    names = js.Object.keys(js.Object.getPrototypeOf(adapter.limits))
    return {name: getattr(adapter.limits, name) for name in names}


def _result_of(promise: Any) -> Any:
    if not can_run_sync():
        raise DeviceError(
            "Python cannot wait for the GPU here. That takes a browser with JavaScript Promise "
            "Integration, and Python entered through runPythonAsync() or callPromising()."
        )
    return run_sync(promise)


class _Object:
    """A wrapper that gives a JavaScript WebGPU object the interface of wgpu-py.

    Its methods have snake_case names, and take a descriptor's fields as keywords.
    """

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.needs: object = None

    def __getattr__(self, name: str) -> Callable[..., "_Object"]:
        def call(*arguments: object, **descriptor: object) -> _Object:
            given = [*arguments, descriptor] if descriptor else arguments
            return _Object(getattr(self.inner, _camel_case(name))(*map(_to_js, given)))

        return call

    @functools.cached_property
    def queue(self) -> "_Object":
        return _Object(self.inner.queue)

    def destroy_when_dropped(self) -> "_Object":
        """Destroy the WebGPU object as soon as Python drops this wrapper, and return the wrapper.

        JavaScript's garbage collector is unaware of GPU memory, and would free it too late.
        """
        weakref.finalize(self, self.inner.destroy)
        return self


@functools.cache
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def _to_js(value: object) -> object:
    match value:
        case _Object():
            return value.inner
        case dict():
            fields = {_camel_case(name): _to_js(field) for name, field in value.items()}
            return to_js(fields, dict_converter=js.Object.fromEntries)
        case list():
            return to_js([*map(_to_js, value)])
        case np.ndarray():
            return to_js(value)
    return value


class Connection(connection.Connection):
    """An open device of the browser's WebGPU, which reports errors asynchronously."""

    defers_error_checks = True

    def __init__(self, adapter: Handle, features: frozenset[str]) -> None:
        found = _request_adapter()
        names = [_FEATURE_NAMES[name] for name in sorted(features)]
        wanted = {"required_features": names, "required_limits": _limits_of(found)}
        try:
            device = _result_of(found.requestDevice(_to_js(wanted)))
        except JsException as error:
            raise DeviceError(f"The browser could not open a device. {error}") from error
        self._device = _Object(device).destroy_when_dropped()
        self._deferred: dict[Any, None] = {}  # promises of unchecked error scopes, in order
        reference = weakref.ref(self)

        def note_loss(info: Any) -> None:
            if (alive := reference()) is not None:
                alive.loss = alive.loss or f"{LOST} {info.message}"

        device.lost.then(note_loss)

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        """Create a buffer that is destroyed as soon as Python drops it."""
        return super().create_buffer(size, purpose).destroy_when_dropped()

    def start_pipeline(
        self, label: str, source: str, accesses: Sequence[Access]
    ) -> Callable[[], ComputePipeline]:
        """Start the browser's asynchronous compiler, and return a function that waits for it."""
        self._device.push_error_scope("validation")  # A shader's error fails the promise too.
        descriptor, layout = self._describe_pipeline(label, source, accesses)
        promise = self._device.create_compute_pipeline_async(**descriptor).inner
        outcomes = js.Promise.allSettled(to_js([promise, self._device.inner.popErrorScope()]))

        @functools.cache
        def finish() -> ComputePipeline:
            outcome, _ = _result_of(outcomes)
            if outcome.status == "fulfilled":
                return ComputePipeline(_Object(outcome.value), layout)
            return self.create_pipeline(label, source, accesses)  # which raises with the cause

        return finish

    def create_pipeline(
        self, label: str, source: str, accesses: Sequence[Access]
    ) -> ComputePipeline:
        """Compile a pipeline, adding the shader compiler's messages to any error."""
        try:
            return super().create_pipeline(label, source, accesses)
        except (DeviceLostError, OutOfMemoryError):
            raise
        except DeviceError as error:
            # Firefox's error says only that parsing failed.
            with suppress(DeviceError), self._checked():
                module = self._device.create_shader_module(code=source).inner
            notes = [each.message for each in _result_of(module.getCompilationInfo()).messages]
            news = [note for note in notes if note not in str(error)]
            raise DeviceError("\n".join([str(error), *news])) from error

    def create_bind_group(self, layout: Handle, ranges: Sequence[BufferRange]) -> Handle:
        """Create a bind group that keeps its buffers alive."""
        group = super().create_bind_group(layout, ranges)
        group.needs = ranges  # Or they could be dropped and destroyed while it is queued.
        return group

    def wait(self) -> None:
        """Wait until all submitted work is done, and raise any deferred error."""
        with self._checked(may_defer=True):
            done = self._device.inner.queue.onSubmittedWorkDone()
        self._wait_for(done)

    def write_staging(self, staging: Handle, data: NDArray[np.uint8]) -> None:
        """Map an upload buffer, and copy `data` from Python's memory into it."""
        with self._mapped(staging, MAP_WRITE, len(data)) as mapped:
            mapped.assign(data)

    def read_staging(self, staging: Handle, check: CountCheck, data: NDArray[np.uint8]) -> None:
        """Map a download buffer, and copy it into `data` in Python's memory."""
        with self._mapped(staging, MAP_READ, HEADER_BYTES + len(data)) as mapped:
            check(int.from_bytes(mapped.subarray(0, 4).to_bytes(), "little"))
            if len(data):
                mapped.subarray(HEADER_BYTES).assign_to(data)

    @contextmanager
    def _mapped(self, staging: Handle, mode: int, size: int) -> Iterator[Any]:
        words = size + -size % 4
        with self._checked(may_defer=True):
            ready = staging.inner.mapAsync(mode, 0, words)
        self._wait_for(ready)
        yield js.Uint8Array.new(staging.inner.getMappedRange(0, words), 0, size)
        staging.unmap()

    def _wait_for(self, promise: Any) -> None:
        """Raise any deferred error, and then wait for a promise.

        WebGPU skips an invalid submission, so nothing may be read until its error scopes have
        resolved.
        """
        if verdicts := [*self._deferred]:
            error = _first_error(verdicts)
            # Remove them only after the wait: another task that waits meanwhile must see them too.
            for verdict in verdicts:
                self._deferred.pop(verdict, None)
            if error:
                self._check_for_loss()
                self.loss = FAILED_SUBMISSION
                raise _translated(error)
        try:
            with self._polling_firefox():
                _result_of(promise)
        except JsException as failure:
            # Nothing else makes a valid wait fail, and word of the loss may come later.
            self.loss = self.loss or f"{LOST} {failure}"
        self.raise_if_lost()

    @contextmanager
    def _polling_firefox(self) -> Iterator[None]:
        """On Firefox, keep submitting empty batches during the block, so that waits end promptly.

        Firefox looks for finished work only every 100 ms, and whenever more is submitted.
        """
        if not _IS_FIREFOX:
            yield
            return
        queue = self._device.inner.queue
        timer = js.setInterval(queue.submit.bind(queue, js.Array.new()), 1)
        try:
            yield
        finally:
            js.clearInterval(timer)

    @contextmanager
    def _translating_errors(self, may_defer: bool) -> Iterator[None]:
        device = self._device.inner
        for kind in reversed(_ERROR_KINDS):
            device.pushErrorScope(kind)
        try:
            yield
        except JsException as failure:
            raise DeviceError(str(failure)) from failure
        finally:
            verdicts = [device.popErrorScope() for _ in _ERROR_KINDS]
        if may_defer:
            self._deferred |= dict.fromkeys(verdicts)
        elif error := _first_error(verdicts):
            self._check_for_loss()
            raise _translated(error)

    def _check_for_loss(self) -> None:
        """Wait briefly for notice of a lost device, and raise DeviceLostError if it comes.

        On a lost device, Firefox reports buffers as invalid before it reports the loss.
        """
        device = self._device.inner
        with self._polling_firefox():
            _result_of(js.Promise.allSettled(to_js([device.queue.onSubmittedWorkDone()])))
            delay = js.Promise.new(lambda resolve, _: js.setTimeout(resolve, _NEWS_OF_LOSS_MS))
            _result_of(js.Promise.race(to_js([device.lost, delay])))
        self.raise_if_lost()


def _first_error(verdicts: Sequence[Any]) -> Any:
    """Wait once for all the promises of popped error scopes, and return the first error or None."""
    return next(filter(None, _result_of(js.Promise.all(to_js(verdicts)))), None)


def _translated(error: Any) -> DeviceError:
    if error.constructor.name == "GPUOutOfMemoryError":
        return OutOfMemoryError(f"{OUT_OF_MEMORY} {error.message}")
    return DeviceError(error.message)
