"""Batches commands into submissions."""

from __future__ import annotations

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
            commands, self._commands, self._work = self._commands, [], 0
            self._connection.submit(commands)

    def wait(self) -> None:
        self.submit()
        self._connection.wait()
