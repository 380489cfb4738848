"""Runs the trial in a child process, where a crash or a hang cannot harm the user's own."""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from wgpu_backend.errors import DeviceError

from .verdict import Verdict, VerdictFile

# Private, for the trial itself and for tests. "off" ignores verdicts and starts no trial.
# "software" treats software adapters as GPUs.
MODE_VARIABLE = "_WGPU_OPS_TRIAL"
# The arguments of Python that run the trial.
PROGRAM = ("-m", "wgpu_ops.trial")
# Far more than a trial takes, since a slow shader compiler must not count as a hang.
TIME_LIMIT = 60.0
SECONDS_BETWEEN_POLLS = 0.05
# A process that one of these ends was stopped from outside, so its GPU is not to blame.
OUTSIDE_SIGNALS = "SIGHUP", "SIGINT", "SIGKILL", "SIGTERM"

logger = logging.getLogger("wgpu_ops")
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_scheduled: set[Path] = set()


def can_start() -> bool:
    """Return whether there is a Python to start, which frozen programs and some hosts lack."""
    return not hasattr(sys, "frozen") and "python" in Path(sys.executable or "").name.lower()


@contextmanager
def abandoning_on_error() -> Iterator[None]:
    """If the block raises, end any trial for which a thread that it started is waiting."""
    token = _abandoned.set(event := threading.Event())
    try:
        yield
    except BaseException:
        event.set()
        raise
    finally:
        _abandoned.reset(token)


def run_now(file: VerdictFile, index: int) -> Verdict | None:
    """Run the trial of wgpu's adapter `index`, or wait for the process that is running it.

    Returns:
        The verdict, or None if that other process takes too long.
    """
    with ExitStack() as stack:
        deadline = time.monotonic() + 3 * TIME_LIMIT
        while not _took_lock(file, stack):
            if time.monotonic() > deadline:
                message = "wgpu-ops goes on without a trial of the GPU: another process holds %s."
                logger.warning(message, file.path.with_suffix(".lock"))
                return None
            _raise_if_abandoned()
            time.sleep(SECONDS_BETWEEN_POLLS)
        if not file.is_due():
            return file.read()
        verdict = _tried(index)
        try:
            file.write(verdict)
        except OSError as error:
            logger.warning(
                "wgpu-ops cannot save the verdict on this GPU (%s), so each process repeats its "
                "trial: %s. Set WGPU_OPS_CACHE to a folder that you can write to.",
                *(verdict, error),
            )
        return verdict


def run_at_exit(file: VerdictFile, index: int) -> None:
    """Have the trial run in the background once this process ends, and its work with it."""

    def start() -> None:
        if file.is_due():
            program = f"import sys; from {__name__} import supervise; supervise(*sys.argv[1:])"
            arguments = "-c", program, str(file.path), json.dumps(file.header), str(index)
            with suppress(OSError):
                # Setting the result stops Python from warning that the process still runs.
                _start(*arguments, stdout=subprocess.DEVNULL).returncode = 0

    if file.path not in _scheduled:
        _scheduled.add(file.path)
        atexit.register(start)


def supervise(path: str, header: str, index: str) -> None:
    """Run a trial and store its verdict, unless another process is at it or nothing can be stored.

    This is the main function of the process that `run_at_exit` starts.
    """
    file = VerdictFile(Path(path), json.loads(header))
    with ExitStack() as stack, suppress(OSError):
        if _took_lock(file, stack) and file.is_due():
            file.write(file.read())  # to fail before the trial, and not after it
            file.write(_tried(int(index)))


def _took_lock(file: VerdictFile, stack: ExitStack) -> bool:
    """Lock the file until `stack` closes. Return False if another process holds the lock."""
    import filelock  # which is slow to import

    try:
        file.path.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(filelock.FileLock(file.path.with_suffix(".lock"), timeout=0))
    except filelock.Timeout:
        return False
    except (OSError, NotImplementedError):
        pass  # The folder is read-only, or has no locks. At worst, the trial then runs twice.
    return True


def _tried(index: int) -> Verdict:
    """Run the trial. If it dies, run it again without Dawn, to time at least the plain kernels."""
    verdict = _outcome(str(index))
    if verdict.microseconds or verdict.is_provisional:
        return verdict
    return _outcome(str(index), "plain").with_fault(verdict.fault)


def _outcome(*arguments: str) -> Verdict:
    """Run the trial in a child process. Return its verdict, or one that names its crash or hang."""
    try:
        child = _start(*PROGRAM, *arguments, stdout=subprocess.PIPE)
    except OSError as error:
        return Verdict(fault=f"could not start: {error.strerror}", is_provisional=True)
    # Polls are counted in place of a clock, which would take a suspended process for a hang.
    waited, printed = 0.0, None
    try:
        while printed is None and waited < TIME_LIMIT:
            _raise_if_abandoned()
            waited += SECONDS_BETWEEN_POLLS
            with suppress(subprocess.TimeoutExpired):
                printed, _ = child.communicate(timeout=SECONDS_BETWEEN_POLLS)
    finally:
        if printed is None:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # A driver can keep it from dying.
                child.communicate(timeout=1)
    if printed is None:
        return Verdict(fault=f"hung for {TIME_LIMIT:g} seconds")
    with suppress(IndexError, ValueError):  # Drivers may print too, before the last line.
        return Verdict.from_json(json.loads(printed.splitlines()[-1]))
    if any(child.returncode == -getattr(signal, name, 0) != 0 for name in OUTSIDE_SIGNALS):
        return Verdict(fault="was stopped from outside", is_provisional=True)
    return Verdict(fault=f"crashed with status {child.returncode}")


def _start(*arguments: str, stdout: int) -> "subprocess.Popen[bytes]":
    """Start a Python that finds this one's modules, and is out of reach of the terminal's keys."""
    paths = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": paths, MODE_VARIABLE: "off"},
        **apart,
    )


def _raise_if_abandoned() -> None:
    if (event := _abandoned.get()) and event.is_set():
        raise DeviceError("The trial of the GPU was abandoned.")
