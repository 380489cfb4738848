"""Batches commands into submissions."""

import numpy as np
from numpy.typing import NDArray

from .adapter import Kind
from .commands import Command, Copy, Handle
from .interrupts import holding_back_interrupts
from .limits import WORK_PER_BYTE, Limits
from .runtimes.connection import Connection

# Enough to share out the cost of a submission, and few enough that the GPU starts early.
MAX_COMMANDS = 128
INBOX_BYTES = 2**20

# How many full submissions the host may run ahead. Ctrl-C cannot cancel them, and lavapipe blocks
# a submission until the previous one is done, in a wait that Ctrl-C cannot interrupt.
_BACKLOG: dict[Kind, float] = {"discrete": 64, "integrated": 4, "unknown": 4, "software": 1 / 16}


class Queue:
    """A queue that submits commands in batches. They take effect in the order of `record`."""

    def __init__(self, connection: Connection, limits: Limits, kind: Kind) -> None:
        self._connection = connection
        self._max_work = limits.max_work_per_submission
        self._max_backlog = _BACKLOG[kind] * self._max_work
        self._backlog = 0
        self._commands: list[Command] = []
        self._work = 0
        self.inbox_size = min(INBOX_BYTES, limits.max_buffer_size // 4 * 4)
        self.inbox = connection.create_buffer(self.inbox_size, "device")
        # Reused, since the page faults of fresh memory cost more than the upload does.
        self._for_inbox = np.empty(self.inbox_size, np.uint8)
        self._filled = 0

    def record(self, command: Command, work: int) -> None:
        """Add a command that costs `work` multiply-adds. A full batch is submitted first."""
        self._make_room(work)
        self._commands.append(command)
        self._work += work

    def write(self, buffer: Handle, data: NDArray[np.uint8]) -> None:
        """Upload at most `inbox_size` bytes to the start of a buffer, without waiting.

        WebGPU's `write_buffer` would take effect before the commands that are not yet submitted, so
        it must not write to `buffer`. Instead it fills the inbox buffer once for each batch, and a
        recorded copy moves the data from there in program order.
        """
        size = len(data) + -len(data) % 4
        if size == 0:
            return
        if self._filled + size > self.inbox_size:
            self.submit()
        self._make_room(size * WORK_PER_BYTE)
        offset, self._filled = self._filled, self._filled + size
        self._for_inbox[offset : offset + len(data)] = data
        self._for_inbox[offset + len(data) : self._filled] = 0
        self.record(Copy(self.inbox, offset, buffer, 0, size), size * WORK_PER_BYTE)

    def _make_room(self, work: int) -> None:
        is_full = self._work + work > self._max_work or len(self._commands) >= MAX_COMMANDS
        if self._commands and is_full:
            self.submit()

    def submit(self) -> None:
        """Submit the current batch, first waiting if the host is too far ahead of the device."""
        if not self._commands:
            self._filled = 0  # Ctrl-C may have left data in the inbox with no copy recorded.
            return
        if self._backlog > self._max_backlog:
            self._wait_for_submitted()
        # The batch holds calls that have returned. It may neither get lost nor run twice.
        with holding_back_interrupts():
            if self._filled:
                self._connection.write_buffer(self.inbox, 0, self._for_inbox[: self._filled])
                self._filled = 0
            self._backlog += self._work
            commands, self._commands, self._work = self._commands, [], 0
            self._connection.submit(commands)

    def wait(self) -> None:
        """Submit the current batch, and wait until all submitted work is done."""
        self.submit()
        self._wait_for_submitted()

    def _wait_for_submitted(self) -> None:
        self._connection.wait()
        self._backlog = 0
