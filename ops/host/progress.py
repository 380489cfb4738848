"""Reports how far a call has come, as a bar on stderr or to the caller's own function."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import numpy as np

from ..core.checks import unexpected
from ..core.device import Device

# What `progress=` takes: True for a bar, or a function of the steps done and their total.
Progress = bool | Callable[[int, int], object]
# A function that adds its argument to the count of finished steps.
Advance = Callable[[int], object]
STEPS_PER_STAGE = 100


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Cancelled(BaseException):
    """Carries an exception of the caller's function past every handler of ours."""


def check_progress(progress: object) -> Progress:
    """Return the value of `progress=`, for use within a `cancellable` function."""
    if isinstance(progress, bool | np.bool_):
        return bool(progress)
    if not callable(progress):
        raise unexpected("progress", progress, "True, False or a function of (done, total)")

    def report(done: int, total: int) -> None:
        try:
            progress(done, total)
        except Exception as error:
            raise _Cancelled(error) from None

    return report


def cancellable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a public function raise the very exception that its `progress=` function raised."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except _Cancelled as cancelled:
            (error,) = cancelled.args
        raise error

    return wrapper


def work_per_step(device: Device) -> int:
    """Return the most work between two reports. A discrete GPU would idle after shorter steps."""
    submissions = 8 if device.adapter.kind == "discrete" else 1
    return submissions * device._manager.limits.max_work_per_submission


@contextmanager
def reporting(progress: Progress, subject: str, total: int, unit: str) -> Iterator[Advance | None]:
    """Yield a function that counts finished steps, or None if progress is not reported."""
    if callable(progress) and total:
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            progress(done, total)

        advance(0)
        yield advance
    elif progress is True and sys.stderr is not None:  # It is None under pythonw.
        from tqdm import tqdm  # which is slow to import

        class Bar(tqdm):  # type: ignore[misc]
            monitor_interval = 0  # Steps are few, and a browser has no thread for a monitor.

        with Bar(desc=subject, total=total, unit=unit) as bar:
            yield bar.update
    else:
        yield None


def over_attempts(progress: Progress) -> Iterator[Progress]:
    """Yield a progress for each attempt at one job. A function never sees its count go back.

    Each later attempt counts through what the earlier ones left of the first one's total.
    """
    reached = whole = 0

    def report(start: int, done: int, total: int) -> None:
        nonlocal reached, whole
        assert callable(progress)
        whole = whole or total
        reached = max(reached, start + (whole - start) * done // total)
        progress(reached, whole)

    while True:
        yield functools.partial(report, reached) if callable(progress) else progress


@contextmanager
def in_stages(progress: Progress, subject: str, count: int) -> Iterator[list[Progress]]:
    """Split one progress report into `count` equal stages, and yield a callback for each."""
    with reporting(progress, subject, count * STEPS_PER_STAGE, "step") as advance:
        reached = 0

        def report(stage: int, done: int, total: int) -> None:
            nonlocal reached
            now = max(reached, stage * STEPS_PER_STAGE + STEPS_PER_STAGE * done // total)
            if advance:
                advance(now - reached)
            reached = now

        yield [functools.partial(report, stage) if advance else False for stage in range(count)]
        if reached < count * STEPS_PER_STAGE:  # A stage may have had nothing to do.
            report(count, 0, 1)
