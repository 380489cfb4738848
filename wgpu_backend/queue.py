"""Batches commands into submissions."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .commands import Command

if TYPE_CHECKING:
    from .native import Connection

# Enough to share out the cost of a submission, and few enough that the GPU starts early.
MAX_COMMANDS = 128


class Queue:
    """Commands take effect in the order of `record`."""

    def __init__(self, connection: Connection, max_work: int) -> None:
        self._connection = connection
        self._max_work = max_work
        self._commands: list[Command] = []
        self._work = 0

    def record(self, command: Command, work: int) -> None:
        if self._work + work > self._max_work or len(self._commands) >= MAX_COMMANDS:
            self.submit()
        self._commands.append(command)
        self._work += work

    def submit(self) -> None:
        if self._commands:
            # The batch holds calls that have returned. It may neither get lost nor run twice.
            with _holding_back_interrupts():
                commands, self._commands, self._work = self._commands, [], 0
                self._connection.submit(commands)

    def wait(self) -> None:
        self.submit()
        self._connection.wait()


@contextmanager
def _holding_back_interrupts() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
