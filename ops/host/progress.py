"""Reports how far a call has come, as a bar on stderr or to the caller's own function."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from wgpu_backend.errors import ValidationError

# What `progress=` takes: True for a bar, or a function of the steps done and their total.
Progress = bool | Callable[[int, int], object]
# A function that adds its argument to the count of finished steps.
Advance = Callable[[int], object]

# The most submissions in one step of progress, so that even a slow job reports regularly.
SUBMISSIONS_PER_STEP = 8


def check_progress(progress: object) -> Progress:
    """Return the value of `progress=`, or refuse one that is neither a flag nor a function."""
    if isinstance(progress, bool | np.bool_):
        return bool(progress)
    if not callable(progress):
        raise ValidationError(
            f"progress is {progress!r}; expected True, False or a function of (done, total)."
        )
    return lambda done, total: progress(done, total)  # A callable object may be falsy.


@contextmanager
def reporting(progress: Progress, subject: str, total: int, unit: str) -> Iterator[Advance | None]:
    """Yield a function that counts finished steps, or None if progress is not reported."""
    if callable(progress):
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            progress(done, total)

        advance(0)
        yield advance
    elif progress and sys.stderr is not None:  # It is None under pythonw.
        from tqdm import tqdm  # which is slow to import

        class Bar(tqdm):  # type: ignore[misc]
            monitor_interval = 0  # Steps are few, and a browser has no thread for a monitor.

        with Bar(desc=subject, total=total, unit=unit) as bar:
            yield bar.update
    else:
        yield None
