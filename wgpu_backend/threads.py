"""Runs functions on thread pools, or directly where there are no threads."""

import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

Result = TypeVar("Result")


def in_background(pool: str, function: Callable[[], Result]) -> Future[Result]:
    """Start `function` on a thread of the named pool or, without threads, call it now."""
    # Once the main thread has ended, Python's executors take no more work.
    if sys.platform == "emscripten" or not threading.main_thread().is_alive():
        future: Future[Result] = Future()
        future.set_result(function())
        return future
    return _pool(pool, os.getpid()).submit(contextvars.copy_context().run, function)


def in_parallel(pool: str, functions: Iterable[Callable[[], object]]) -> None:
    """Call the functions on the named thread pool, and wait for all of them.

    After an error or Ctrl-C, the calls that have not started are cancelled.
    """
    futures = [in_background(pool, function) for function in functions]
    try:
        for future in futures:
            future.result()
    finally:
        for future in futures:
            future.cancel()


def in_order(pool: str, functions: Iterable[Callable[[], Result]], most: int) -> Iterator[Result]:
    """Yield the functions' results in order, while up to `most` of them run on the named pool."""
    if most == 1:
        yield from (function() for function in functions)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for function in functions:
            if len(pending) == most:
                yield pending.popleft().result()
            pending.append(in_background(pool, function))
        while pending:
            yield pending.popleft().result()
    finally:
        wait(pending)  # They may be writing to a folder that is about to be removed.


class OneAtATime:
    """A context that runs functions in turn on the named pool, and ends only after the last."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._pending: Future[object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.wait()
        finally:
            self.wait()  # Ctrl-C may have ended the first wait.

    def start(self, function: Callable[[], object]) -> None:
        """Wait for the previous function, and then start this one."""
        self.wait()
        self._pending = in_background(self._pool, function)

    def wait(self) -> None:
        """Wait for the function that runs, and raise any error of it."""
        if pending := self._pending:
            pending.exception()  # Ctrl-C here leaves it pending, so the exit waits for it.
            self._pending = None
            pending.result()


@functools.cache
def _pool(name: str, process: int) -> Executor:
    """Return the named thread pool of a process. A forked child lacks its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), f"wgpu-ops {name}")
