"""Finds the adapters of a runtime, and opens a device on one."""

import functools
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from types import ModuleType

from . import fork
from .adapter import Adapter, are_alike, choose_adapter, choose_features, rank
from .commands import Handle
from .errors import DeviceError, ValidationError
from .limits import Limits, choose_limits
from .runtimes.connection import LOST, Connection

RUNTIME_VARIABLE = "WGPU_OPS_RUNTIME"

# Re-entrant, because in a browser the one thread runs other tasks during a wait.
_discovery_lock = threading.RLock()


def adapters(runtime: str | None = None) -> list[Adapter]:
    """List the adapters of a runtime, best first. The default is `WGPU_OPS_RUNTIME`, or wgpu."""
    fork.raise_if_forked()
    with _discovery_lock:
        return [adapter for adapter, _ in _discover(choose_runtime(runtime))]


def twin_of(index: int, runtime: str, other: str) -> int | None:
    """Return the index at which the `other` runtime lists a runtime's adapter, if it has it.

    Both list identical cards in the driver's order.
    """
    own = adapters(runtime)
    place = sum(are_alike(each, own[index]) for each in own[:index])
    twins = [number for number, each in enumerate(adapters(other)) if are_alike(each, own[index])]
    return twins[place] if place < len(twins) else None


def open_device(
    wanted: object,
    lowered: Mapping[str, int] | None,
    wanted_features: Iterable[str] | None,
    runtime: str | None,
) -> tuple[Adapter, Limits, frozenset[str], Connection]:
    """Open the adapter that was asked for or, if none was, the best one that will open."""
    runtime = runtime_for(wanted, runtime)
    index = choose_adapter(adapters(runtime), wanted, runtime)
    candidates = _discover(runtime) if index is None else [_discover(runtime)[index]]
    failures: list[str] = []
    for adapter, handle in candidates:
        limits = choose_limits(adapter, lowered)
        features = choose_features(adapter, wanted_features)
        if wanted_features is not None:
            wanted_features = features  # An iterator could not be read again.
        try:
            connection = _module_of(runtime).Connection(handle, features)
        except DeviceError as error:
            reason = " ".join(str(error).removeprefix(LOST).split()).removesuffix(".")
            failures.append(f"{adapter} could not be opened: {reason}.")
            last_error = error
            continue
        if failures:
            slow = " It is correct, but slow." if adapter.kind == "software" else ""
            _warn_once(f"wgpu-ops is using {adapter}, because {' '.join(failures)}{slow}")
        elif index is None and adapter.kind == "software":
            _warn_once(
                f"wgpu-ops found no GPU and is using the software adapter {adapter.name}: "
                "correct, but slow."
            )
        return adapter, limits, features, connection
    advice = "Update the driver, or name another adapter: `wgpu-ops info` lists them."
    raise type(last_error)(" ".join([*failures, advice])) from last_error


def is_named(runtime: object) -> bool:
    """Return whether the user has named a runtime, in this argument or in `WGPU_OPS_RUNTIME`."""
    return runtime is not None or bool(os.environ.get(RUNTIME_VARIABLE))


def runtime_for(adapter: object, runtime: str | None) -> str:
    """Return the runtime whose list has the `adapter` that a user gave with `runtime`."""
    if runtime is None and isinstance(adapter, Adapter):
        runtime = adapter.runtime
    return choose_runtime(runtime)


def choose_runtime(wanted: object) -> str:
    """Return the checked name of a runtime: `wanted`, or `WGPU_OPS_RUNTIME`, or the default."""
    known = ["browser"] if sys.platform == "emscripten" else ["wgpu", "dawn"]
    origin = "runtime"
    if wanted is None:
        origin, wanted = RUNTIME_VARIABLE, os.environ.get(RUNTIME_VARIABLE) or known[0]
    if not isinstance(wanted, str) or wanted not in known:
        raise ValidationError(f"{origin} is {wanted!r}; expected {' or '.join(map(repr, known))}.")
    return wanted


@functools.cache
def _discover(runtime: str) -> list[tuple[Adapter, Handle]]:
    return sorted(_module_of(runtime).discover(), key=lambda found: rank(found[0]))


def _module_of(runtime: str) -> ModuleType:
    """Import a runtime's module on first use: runtimes import slowly, and `validate` needs none."""
    name = "native" if runtime == "wgpu" else runtime
    return importlib.import_module(f".runtimes.{name}", __package__)


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("wgpu_ops").warning("%s", message)
