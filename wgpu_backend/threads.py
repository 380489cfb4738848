"""Work on other threads, where there are any."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def in_background(pool: str, function: Callable[[], Result]) -> Future[Result]:
    """Start `function` on a thread of the named pool or, without threads, call it now."""
    # Once the main thread has ended, Python's executors take no more work.
    if sys.platform == "emscripten" or not threading.main_thread().is_alive():
        return finished(function())
    return _pool(pool).submit(function)


def finished(result: Result) -> Future[Result]:
    future: Future[Result] = Future()
    future.set_result(result)
    return future


@functools.cache
def _pool(name: str) -> Executor:
    return ThreadPoolExecutor(os.cpu_count(), f"wgpu-ops {name}")
