"""The optional runtime: Dawn, through `wgpudawn`. Unlike wgpu, it can use matrix units."""

import dataclasses
import math
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from .. import internals
from ..adapter import Adapter, MatrixShape
from ..commands import Handle, Purpose
from ..errors import DeviceError, DeviceLostError, OutOfMemoryError
from ..interrupts import holding_back_interrupts

# Both libraries claim one logger, and wgpu cannot be imported once the other has it.
from . import desktop, native  # noqa: F401
from .connection import LOST

try:
    wgpudawn = internals.import_runtime("wgpudawn")
    from wgpudawn.backends.dawn import extras
except ModuleNotFoundError as error:
    raise DeviceError('The runtime "dawn" needs: pip install "wgpu-ops[dawn]"') from error

_FEATURE_NAMES = {
    "shader-f16": "shader-f16",
    "subgroup": "subgroups",
    "subgroup-matrix": "chromium-experimental-subgroup-matrix",
    "timestamp-query": "timestamp-query",
}
# Needed because pipelines compile on several threads, and the garbage collector may release
# Dawn's objects on any thread.
_THREAD_SAFETY = "implicit-device-synchronization"
_PINNING = "subgroup-size-control"
_TOGGLES = [
    # What subgroup matrices need.
    "allow_unsafe_apis",
    "use_vulkan_memory_model",
    "vulkan_enable_f16_on_nvidia",
    # Our shaders never rely on workgroup memory being zeroed.
    "disable_workgroup_init",
]
_STDERR = 2
# One of Dawn's notes: a line with its severity, and any lines that say where it arose.
_NOTE = re.compile(rb"^(Info|Warning|Error): .*\n( - While .*\n| +at \S+ \(.*\n|\r?\n)*", re.M)
_stderr_lock = threading.Lock()
_unused_handles: dict[int, Handle] = {}

internals.keep_dawn_errors_in_their_threads()


def discover() -> list[tuple[Adapter, Handle]]:
    """Return Dawn's adapters, each with its index in place of a handle.

    A Dawn adapter handle can open only one device, so later connections look up a fresh one.
    """
    with _without_notes():
        extras.set_instance_extras(
            enable_toggles=_TOGGLES, disable_toggles=["timestamp_quantization"]
        )
    _unused_handles.update(enumerate(_fresh_handles()))
    return [(_describe(handle), number) for number, handle in _unused_handles.items()]


def _fresh_handles() -> list[Handle]:
    with _without_notes():
        handles = desktop.find_adapters(wgpudawn)
    # Dawn may also list an adapter that computes nothing.
    return [handle for handle in handles if handle.info["backend_type"] != "Null"]


@contextmanager
def _without_notes() -> Iterator[None]:
    """Drop the notes that Dawn prints to stderr, with no off switch, on the drivers that it probes.

    All threads share stderr, so whatever else they write meanwhile is passed on afterwards.
    """
    # On Windows, Python's writes to a console fail while its descriptor leads elsewhere.
    is_unsafe = sys.platform == "win32" and os.isatty(_STDERR) and threading.active_count() > 1
    with _stderr_lock, ExitStack() as stack:
        with suppress(OSError):  # A daemon may have closed it, or have no temporary folder.
            if not is_unsafe:
                stack.callback(os.close, saved := os.dup(_STDERR))
                stack.callback(_pass_on, held := stack.enter_context(tempfile.TemporaryFile()))
                stack.callback(os.dup2, saved, _STDERR)
                os.dup2(held.fileno(), _STDERR)
        yield


def _pass_on(held: IO[bytes]) -> None:
    """Write a file's contents to stderr, except for Dawn's notes."""
    held.seek(0)
    with suppress(OSError), open(_STDERR, "wb", closefd=False) as stderr:
        stderr.write(_NOTE.sub(b"", held.read()))


def _describe(handle: Handle) -> Adapter:
    features = {ours for ours, name in _FEATURE_NAMES.items() if name in handle.features}
    shape = _matrix_shape(handle)
    return dataclasses.replace(
        desktop.describe(handle),
        features=frozenset(features if shape else features - {"subgroup-matrix"}),
        runtime="dawn",
        _matrix_shape=shape,
    )


def _matrix_shape(handle: Handle) -> MatrixShape | None:
    configurations = extras.get_adapter_properties(handle).get("subgroup_matrix_configs", ())
    return best_matrix_shape(configurations, _PINNING in handle.features)


def best_matrix_shape(
    configurations: Iterable[Mapping[str, Any]], can_pin: bool
) -> MatrixShape | None:
    """Return the largest of Dawn's matrix shapes that has float32 sums, preferring float16.

    Its sides must be multiples of 8, and its subgroups must have one size, or `can_pin` one.
    """
    shapes = []
    for each in configurations:
        sides, operands = (each["m"], each["n"], each["k"]), each["component_type"]
        # AMD's units need subgroups of 32 and Intel's of 16, which is the least that each offers.
        threads = each["min_subgroup_size"]
        varies = threads != each["max_subgroup_size"]
        has_floats = operands in ("f16", "f32") and each["result_component_type"] == "f32"
        if has_floats and math.gcd(*sides) % 8 == 0 and (can_pin or not varies):
            shapes.append(MatrixShape(*sides, threads, operands, varies))
    return max(shapes, key=lambda shape: (shape.per_word, shape), default=None)


class Connection(desktop.Connection):
    """An open Dawn device."""

    _api = wgpudawn
    compiles_in_threads = True

    def __init__(self, number: int, features: frozenset[str]) -> None:
        names = [_THREAD_SAFETY, *(_FEATURE_NAMES[name] for name in features)]
        handle = _unused_handles.pop(number, None) or _fresh_handles()[number]
        if "subgroup" in features and _PINNING in handle.features:
            names.append(_PINNING)
        super().__init__(handle, names)

    def create_buffer(self, size: int, purpose: Purpose) -> Handle:
        """Create a buffer. If memory runs out, make Dawn free dropped buffers and try again."""
        try:
            return super().create_buffer(size, purpose)
        except OutOfMemoryError:
            # Dawn keeps the memory of dropped buffers until it is asked and a submission ends:
            # once for the buffers, and once for the blocks that small ones are cut from.
            for _ in range(2):
                extras.reduce_memory_usage(self._device)
                with holding_back_interrupts():
                    self.submit([])
                self.wait()
            return super().create_buffer(size, purpose)

    def _waits_briefly(self, promise: Handle, is_first_time: bool) -> bool:
        if internals.is_pending(promise):
            internals.dawn_wait(promise, desktop.SECONDS_BETWEEN_INTERRUPTS)
        return not internals.is_pending(promise)

    def _wait_for(self, start: Callable[[], Handle]) -> None:
        """Wait for a promise, and then check whether the device was lost.

        The check is needed because on a lost device Dawn's calls do nothing and report success.
        """
        try:
            super()._wait_for(start)
        finally:
            reason = internals.dawn_loss(self._device)
            if self.loss is None and reason is not None:
                self.loss = f"{LOST} {reason}"
                raise DeviceLostError(self.loss)
