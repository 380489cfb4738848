"""Sizes submissions by a device's speed, which it measures during the waits that happen anyway."""

import math
from collections import deque
from time import perf_counter

from .adapter import Kind

# macOS has aborted work after a few hundred milliseconds.
SECONDS_PER_SUBMISSION = 0.04
# Multiply-adds per second until they are measured: those of a slow GPU of each kind.
_ASSUMED_RATES: dict[Kind, float] = {"discrete": 4e11, "integrated": 1e11, "unknown": 1e11}
# Another program can hold up any wait, so one wait lowers the rate by this factor at most.
MAX_SLOWDOWN = 4
LEAST_RATE = 5e9
_MAX_REMEMBERED = 256


class Pace:
    """The amount of work that a device does in SECONDS_PER_SUBMISSION, up to `max_work`.

    The host does not see when the device starts or idles, so a wait gives two bounds. The work took
    no longer than the time since it was submitted, and no less than the wait. The estimate moves
    only as far as those bounds demand, so a slow host never makes the device seem slow.

    A software adapter is not measured. It has no watchdog, and compiles shaders during waits.

    Attributes:
        batch_work: The multiply-adds that one submission may hold.
        is_measured: Whether a wait has confirmed `batch_work`.
        submitted: The multiply-adds that have been submitted.
        finished: Those of them that are known to have ended.
    """

    now = staticmethod(perf_counter)

    def __init__(self, kind: Kind, max_work: int) -> None:
        self._rate, self._max_work = _ASSUMED_RATES.get(kind, math.inf), max_work
        self.batch_work = min(self._rate * SECONDS_PER_SUBMISSION, max_work)
        self.is_measured = self._rate == math.inf
        self.submitted = self.finished = 0
        # For each submission that may be unfinished: the work before it, and when it was made.
        self._starts: deque[tuple[int, float]] = deque(maxlen=_MAX_REMEMBERED)

    def note_submission(self, work: int) -> None:
        """Note that `work` is about to be submitted."""
        self._starts.append((self.submitted, self.now()))
        self.submitted += work

    def note_wait(self, began: float, finished: int) -> None:
        """Note that a wait for the first `finished` multiply-adds has just ended."""
        now, work = self.now(), finished - self.finished
        self.finished = max(self.finished, finished)
        if work <= 0 or self._rate == math.inf:
            return
        self.is_measured |= work >= self.batch_work
        # A shorter wait may be mostly latency, and shows no submission to be too long.
        if (seconds := now - began) > SECONDS_PER_SUBMISSION:
            at_most, least = work / seconds, self._rate / MAX_SLOWDOWN
            self.is_measured &= at_most >= least
            self._rate = max(min(self._rate, at_most), least, LEAST_RATE)
        while self._starts and self._starts[0][0] < finished:
            before, start = self._starts.popleft()
            if now > start:  # A browser's clock is coarse.
                self._rate = max(self._rate, (finished - before) / (now - start))
        self.batch_work = min(self._rate * SECONDS_PER_SUBMISSION, self._max_work)
