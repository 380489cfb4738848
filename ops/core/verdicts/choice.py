"""Lists and opens adapters through the runtime that their verdicts favour.

A process reads each verdict once, so that its adapters do not change while it runs.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wgpu_backend import discovery
from wgpu_backend.adapter import Adapter, are_alike, choose_adapter
from wgpu_backend.errors import DeviceError, ValidationError
from wgpu_backend.manager import DeviceManager

from .processes import MODE_VARIABLE, can_start, logger, run_at_exit, run_now
from .verdict import Verdict, VerdictFile

_known: dict[Path, Verdict | None] = {}
# A verdict that cannot be stored stays due, but one wait for it is enough.
_waited_for: set[Path] = set()
# The precisions of the models that this process has loaded, or is about to.
_expected: set[str] = set()


def adapters(runtime: str | None = None) -> list[Adapter]:
    """List the GPUs and software adapters of this machine, best first.

    Args:
        runtime: "wgpu" or "dawn". The default is `WGPU_OPS_RUNTIME`. Without that, these are wgpu's
            adapters, but a GPU whose matrix units won their trial is listed as Dawn sees it. In a
            browser, the only runtime is "browser".

    Returns:
        The Adapters, in the order by which a `Device` with the same runtime indexes them.

    Raises:
        ValidationError: If the runtime is unknown.
        DeviceError: If the runtime is unavailable, or this process was forked after using a GPU.

    Example:
        >>> ops.default_device().adapter in ops.adapters()
        True
    """
    found = discovery.adapters(runtime)
    if discovery.is_named(runtime):
        return found
    twins = map(_winning_twin, range(len(found)), found)
    return [
        own if twin is None else discovery.adapters("dawn")[twin]
        for own, twin in zip(found, twins, strict=True)
    ]


def expect_model(precision: str | None) -> None:
    """Note that a model of this precision will run. A device then waits for a trial that helps."""
    _expected.add(precision if isinstance(precision, str) else "float32")


def as_wgpu_sees(adapter: Adapter) -> Adapter | None:
    """Return the same GPU as wgpu lists it, or None if trials do not apply to this adapter."""
    mode = os.environ.get(MODE_VARIABLE)
    is_left_out = adapter.kind == "software" and mode != "software"
    if is_left_out or mode == "off" or adapter.runtime == "browser":
        return None
    return next((each for each in discovery.adapters("wgpu") if are_alike(each, adapter)), None)


def verdict_on(adapter: Adapter) -> Verdict | None:
    """Return the verdict that this process follows on an adapter, if there is one."""
    if (own := as_wgpu_sees(adapter)) is None:
        return None
    file = VerdictFile.of(own)
    if file.path not in _known:
        _known.setdefault(file.path, file.read())
    return _known[file.path]


class Opened(NamedTuple):
    """An open device, its verdict, and whether that verdict chose its runtime."""

    manager: DeviceManager
    verdict: Verdict
    is_by_verdict: bool


def open_by_verdict(
    wanted: object,
    limits: Mapping[str, int] | None,
    features: Iterable[str] | None,
    runtime: str | None,
    may_wait: bool,
) -> Opened:
    """Open a device for the arguments of `Device`.

    A trial that is due runs first if `may_wait` and the job can gain from it, and else at exit.
    """
    features = [*features] if isinstance(features, Iterator) else features
    is_free = not discovery.is_named(runtime)
    if is_free and isinstance(wanted, Adapter):
        # An entry of `adapters()` may be Dawn's, and must still take what only wgpu offers.
        is_free = wanted.runtime == "dawn" and (verdict_on(wanted) or Verdict()).units_win
        wanted = as_wgpu_sees(wanted) if is_free else wanted
    listed = discovery.runtime_for(wanted, runtime)
    found = discovery.adapters(listed)
    index = choose_adapter(found, wanted, listed) or 0
    # Only Apple's matrix units take float32.
    gaining = {"auto", "float16", *["float32"] * (found[index].backend == "Metal")}
    see_to_trial(index, listed, waits=may_wait and (listed == "dawn" or bool(_expected & gaining)))
    twin = _opened_twin(index, found[index], limits, features) if is_free else None
    manager = twin or DeviceManager(wanted, limits, features, runtime)
    if is_free and not twin and manager.adapter != found[index]:  # The best one did not open.
        twin = _opened_twin(found.index(manager.adapter), manager.adapter, limits, features)
    manager = twin or manager
    return Opened(manager, verdict_on(manager.adapter) or Verdict(), twin is not None)


def see_to_trial(index: int, runtime: str, waits: bool) -> None:
    """Run an adapter's trial if it is due, now or else at exit, and report any new fault."""
    if (adapter := as_wgpu_sees(discovery.adapters(runtime)[index])) is None:
        return
    file, index = VerdictFile.of(adapter), discovery.twin_of(index, runtime, "wgpu") or 0
    if can_start() and file.is_due():
        if not waits:
            run_at_exit(file, index)
        elif file.path not in _waited_for:
            _known[file.path] = run_now(file, index)
            _waited_for.add(file.path)
    elif waits and _known.get(file.path) is None:  # Another process may have stored it by now.
        _known[file.path] = file.read()
    if (verdict := verdict_on(adapter)) and verdict.fault and file.claim_report():
        message = "wgpu-ops uses plain kernels on %s, since its trial %s. To try again, delete %s."
        logger.warning(message, adapter.name, verdict.fault, file.path)


def _winning_twin(index: int, adapter: Adapter) -> int | None:
    """Return the index among Dawn's adapters of wgpu's adapter `index`, if Dawn is better on it."""
    if not (verdict_on(adapter) or Verdict()).units_win:
        return None
    try:
        return discovery.twin_of(index, "wgpu", "dawn")
    except DeviceError as error:
        _give_up_dawn(adapter, error)
        return None


def _opened_twin(
    index: int, adapter: Adapter, limits: Mapping[str, int] | None, features: Iterable[str] | None
) -> DeviceManager | None:
    """Open wgpu's adapter `index` through Dawn, if that is better and takes these arguments."""
    wants_units = features is None or (
        isinstance(features, Iterable) and "subgroup-matrix" in features
    )
    if not wants_units or (twin := _winning_twin(index, adapter)) is None:
        return None
    try:
        return DeviceManager(twin, limits, features, "dawn")
    except ValidationError:  # Dawn's limits differ, so wgpu may still take them.
        return None
    except DeviceError as error:
        if features is not None:  # wgpu has no matrix units to offer instead.
            raise
        _give_up_dawn(adapter, error)
        return None


def _give_up_dawn(adapter: Adapter, error: DeviceError) -> None:
    """Keep this process on wgpu, although the stored verdict favours Dawn."""
    logger.warning("wgpu-ops uses plain kernels on %s, since Dawn fails: %s", adapter.name, error)
    verdict = verdict_on(adapter) or Verdict()
    _known[VerdictFile.of(adapter).path] = replace(verdict, units_win=False)
