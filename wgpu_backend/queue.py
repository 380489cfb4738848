"""Batches commands into submissions."""

from .adapter import Kind
from .commands import Command
from .connection import Connection
from .interrupts import holding_back_interrupts
from .limits import Limits

# Enough to share out the cost of a submission, and few enough that the GPU starts early.
MAX_COMMANDS = 128

# How many full submissions the host may run ahead. Ctrl-C cannot take those back, and lavapipe
# makes a submission wait for the last one, where Ctrl-C is not heard.
_BACKLOG: dict[Kind, float] = {"discrete": 64, "integrated": 4, "unknown": 4, "software": 1 / 16}


class Queue:
    """Commands take effect in the order of `record`."""

    def __init__(self, connection: Connection, limits: Limits, kind: Kind) -> None:
        self._connection = connection
        self._max_work = limits.max_work_per_submission
        self._max_backlog = _BACKLOG[kind] * self._max_work
        self._backlog = 0
        self._commands: list[Command] = []
        self._work = 0

    def record(self, command: Command, work: int) -> None:
        if self._work + work > self._max_work or len(self._commands) >= MAX_COMMANDS:
            self.submit()
        self._commands.append(command)
        self._work += work

    def submit(self) -> None:
        if not self._commands:
            return
        if self._backlog > self._max_backlog:
            self._wait_for_submitted()
        # The batch holds calls that have returned. It may neither get lost nor run twice.
        with holding_back_interrupts():
            self._backlog += self._work
            commands, self._commands, self._work = self._commands, [], 0
            self._connection.submit(commands)

    def wait(self) -> None:
        self.submit()
        self._wait_for_submitted()

    def _wait_for_submitted(self) -> None:
        self._connection.wait()
        self._backlog = 0
