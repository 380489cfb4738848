"""Writes one case's files while the next case runs, and keeps their log messages in order."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Self

from wgpu_backend.threads import OneAtATime

from ..files.descriptions import logger


class BackgroundWriter(OneAtATime):
    """A context in which functions run on another thread, one at a time.

    While one runs, the calling thread's notes are held back, so that the log reads as if the
    function had been called directly. The context ends only once the last function has.
    """

    def __init__(self) -> None:
        super().__init__("writer")
        self._caller, self._lock = threading.get_ident(), threading.Lock()
        self._held: list[logging.LogRecord] | None = None

    def __enter__(self) -> Self:
        logger.addFilter(self._is_due)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            super().__exit__()
        finally:
            logger.removeFilter(self._is_due)

    def start(self, function: Callable[[], object]) -> None:
        """Wait for the previous function and raise any error of it, and then start this one."""
        self.wait()
        self._held = []
        super().start(partial(self._run, function))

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
