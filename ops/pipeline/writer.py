"""Writes one case's files while the next case runs, and keeps their log messages in order."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Self

from wgpu_backend.threads import in_background

from ..files.descriptions import logger


class BackgroundWriter:
    """A context in which functions run on another thread, one at a time.

    While one runs, the calling thread's notes are held back, so that the log reads as if the
    function had been called directly. The context ends only once the last function has.
    """

    def __init__(self) -> None:
        self._caller, self._lock = threading.get_ident(), threading.Lock()
        self._pending: Future[None] | None = None
        self._held: list[logging.LogRecord] | None = None

    def __enter__(self) -> Self:
        logger.addFilter(self._is_due)
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as then:
            then.callback(logger.removeFilter, self._is_due)
            then.callback(self._wait)  # Ctrl-C may end the first wait.
            self._wait()

    def start(self, write: Callable[[], object]) -> None:
        """Wait for the previous function and raise any error of it, and then start this one."""
        self._wait()
        self._held = []
        self._pending = in_background("writer", partial(self._run, write))

    def _wait(self) -> None:
        if pending := self._pending:
            pending.exception()  # Ctrl-C here leaves it pending, so the exit waits for it.
            self._pending = None
            pending.result()

    def _run(self, write: Callable[[], object]) -> None:
        if threading.get_ident() == self._caller:  # There are no threads.
            self._held = None
        try:
            write()
        finally:
            with self._lock:
                for record in self._held or ():
                    logger.callHandlers(record)
                self._held = None

    def _is_due(self, record: logging.LogRecord) -> bool:
        with self._lock:
            if self._held is None or record.thread != self._caller:
                return True
            self._held.append(record)
            return False
