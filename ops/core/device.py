"""The public `Device` class, and the devices that a process shares, such as the default one."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self

from wgpu_backend import fork
from wgpu_backend.adapter import Adapter
from wgpu_backend.cache import Cache
from wgpu_backend.discovery import adapters
from wgpu_backend.errors import Error, ValidationError
from wgpu_backend.threads import in_background

from .faults import FaultLog
from .plan import Target
from .profiling import Profile
from .program import Program
from .verdicts.choice import expect_model, open_by_verdict
from .verdicts.processes import abandoning_on_error

MAX_INSTANCES = 64
MAX_PROGRAMS = 128

MATRIX_FEATURES = {"shader-f16", "subgroup", "subgroup-matrix"}


class DeviceSettings(NamedTuple):
    """The arguments of `Device` as a picklable value, to open a like device in any process."""

    adapter: int | str | None = None
    limits: tuple[tuple[str, int], ...] = ()
    features: frozenset[str] | None = None
    runtime: str | None = None


class Device:
    """An open GPU, which holds Tensors and runs calls in program order.

    Leaving a `with` block closes the device. A Device cannot be pickled, or used in a forked child.

    Threads may share a device, its Tensors and its operators. Work is submitted when a result is
    needed or enough has gathered. No operator needs an optional feature: "shader-f16",
    "shader-float32-atomic", "subgroup" and "subgroup-matrix" only add speed, and `profile` needs
    "timestamp-query". A limit's name may have hyphens or underscores, and the error for one that is
    out of range gives its range. One process may use both runtimes.

    A device keeps up to 64 dropped buffers for reuse, of 1 GiB in all on a discrete GPU and 128 MiB
    on others, and frees the rest at its next allocation or `synchronize`. A card of 8 GiB or less
    keeps fewer bytes. On the host it keeps about six staging buffers, each of 64 MiB for a discrete
    GPU and 16 MiB for others. It also keeps the 128 plans, 256 pipelines and 1,024 bind groups that
    were used last, and the packed weights of the last 64 calls, if each has at most 512 KiB.

    Args:
        adapter: An entry of `adapters()`, its index, or part of its name. The default is
            `WGPU_OPS_ADAPTER`, or else the best GPU that opens, or else a software adapter.
            Falling back logs one warning.
        limits: Lower limits for plans to keep, by wgpu's names: `{"max-buffer-size": 2**28}`.
        features: The optional features to enable. The default is all of the adapter's `features`;
            `[]` is none. Matrix units need "subgroup-matrix", "subgroup" and "shader-f16" together.
        runtime: "wgpu", or "dawn", which needs the extra of that name and runs float16
            convolutions on matrix units. The default is the runtime of an Adapter given as
            `adapter`, or else `WGPU_OPS_RUNTIME`. Without those it is "dawn" where matrix units
            have won this GPU's trial and `features` allows them, and "wgpu" elsewhere.

    Raises:
        ValidationError: If an argument is malformed, or a limit is unknown or out of range.
        DeviceError: If no adapter matches, or the adapter lacks a feature or cannot be opened.

    Example:
        >>> with ops.Device(limits={"max-buffer-size": 2**20}) as device:
        ...     device.limits["max-buffer-size"]
        1048576
    """

    def __init__(
        self,
        adapter: int | str | Adapter | None = None,
        limits: Mapping[str, int] | None = None,
        features: Iterable[str] | None = None,
        *,
        runtime: str | None = None,
    ) -> None:
        # A verdict that came later could change the adapters, which the default device is among.
        may_wait = not _is_open(DeviceSettings())
        opened = open_by_verdict(adapter, limits, features, runtime, may_wait)
        self._manager, self._verdict = opened.manager, opened.verdict
        has_units = self.features >= MATRIX_FEATURES and not self._verdict.fault
        self._target = Target(
            self._manager.limits,
            self.adapter.kind == "software",
            self.features,
            self.adapter._matrix_shape if has_units else None,
            self.adapter._has_few_registers,
            self._verdict.slowness,
        )
        self._programs: Cache[Hashable, Program] = Cache(MAX_PROGRAMS)
        self._calls: Cache[Hashable, Any] = Cache(MAX_INSTANCES)  # See host/remembering.py.
        self._profile: Profile | None = None
        self._settings = DeviceSettings(
            str(self.adapter) if isinstance(adapter, Adapter) else adapter,
            tuple((limits or {}).items()),
            None if features is None else self.features,
            # Another machine follows its own verdict, and may lack Dawn.
            None if opened.is_by_verdict and features is None else self.adapter.runtime,
        )

    @property
    def adapter(self) -> Adapter:
        """The entry of `adapters()` that this device runs on."""
        return self._manager.adapter

    @property
    def limits(self) -> dict[str, int]:
        """The limits that plans keep to on this device, by name, such as "max-buffer-size"."""
        return self._manager.limits.by_name()

    @property
    def features(self) -> frozenset[str]:
        """The optional features that are switched on."""
        return self._manager.features

    @property
    def _is_faster_in_float16(self) -> bool:
        """Whether the trial found float16 faster than float32, with this device's features."""
        if self._target.matrix_shape:
            return self._verdict.float16_wins_on_units
        lacks_f16 = "shader-f16" in self.adapter.features - self.features
        return self._verdict.float16_wins_plain and not lacks_f16

    @cached_property
    def _fault_log(self) -> FaultLog:
        return FaultLog(self._manager)

    def synchronize(self) -> None:
        """Submit all queued work and wait until it is done.

        Raises:
            DeviceLostError: If the device was lost or closed, or its driver aborted any work.
        """
        self._manager.synchronize()

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each operator that runs on this device inside a `with` block, and each of its steps.

        Yields:
            The Profile. Print it for a table, call its `save_trace(path)`, or read its `operators`.

        Raises:
            ValidationError: If a profile is already running on this device.
            DeviceError: If the feature "timestamp-query" is off or missing.
        """
        with self._manager.lock:
            if self._profile is not None:
                raise ValidationError("Device.profile: a profile is already running. End it first.")
            profile = self._profile = Profile(self._manager)
        try:
            yield profile
        finally:
            with self._manager.lock_even_if_lost:
                self._profile = None
                profile._finish()

    def close(self) -> None:
        """Free the device's memory now. Using it or its tensors then raises DeviceLostError."""
        self._manager.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Device belongs to its process. Open one in each, or use the default.")

    def __repr__(self) -> str:
        return f"<Device {self.adapter}>"


_shared: dict[DeviceSettings, Device] = {}
# Re-entrant, because in a browser the one thread runs other tasks while a device opens.
_shared_lock = threading.RLock()


def default_device() -> Device:
    """Return the device that calls use when they are given neither a device nor Tensors.

    It is opened at first use, and opened again if it was lost or closed.

    Returns:
        A Device with default arguments, which the whole process shares.

    Raises:
        DeviceError: If no adapter can be opened, or this process was forked after using a GPU.

    Example:
        >>> ops.default_device() is ops.default_device()
        True
    """
    return shared_device(DeviceSettings())


@contextmanager
def opening_default_device(precision: str | None) -> Iterator[None]:
    """Open the default GPU on another thread while the block runs.

    `precision` is that of the model that is to run, which decides whether a trial is worth a wait.
    A failure to open is ignored here, and raised when the device is first used.
    """

    def open_unless_software() -> None:
        # Opening a software adapter logs a warning, which is only noise if the block then fails.
        with suppress(Error):
            if any(adapter.kind != "software" for adapter in adapters()):
                default_device()

    fork.raise_if_forked()
    expect_model(precision)
    with ExitStack() as stack, abandoning_on_error():
        stack.callback((opened := in_background("device", open_unless_software)).result)
        yield
        opened.result()  # Within the block, so that Ctrl-C in this wait ends a trial too.


def shared_device(settings: DeviceSettings) -> Device:
    """Return the process's shared device for these settings, opening it if necessary."""
    fork.raise_if_forked()
    with _shared_lock:
        if not _is_open(settings):
            adapter, limits, features, runtime = settings
            device = Device(adapter, dict(limits), features, runtime=runtime)
            if not _is_open(settings):
                _shared[settings] = device
        return _shared[settings]


def _is_open(settings: DeviceSettings) -> bool:
    return settings in _shared and not _shared[settings]._manager.is_lost


def check_device(device: object) -> Device | None:
    """Return the `device=` argument, refusing anything but a Device or None."""
    if device is None or isinstance(device, Device):
        return device
    raise ValidationError(f"device is {device!r}; expected a Device, such as Device(0), or None.")
