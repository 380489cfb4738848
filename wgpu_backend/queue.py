"""Batches commands into submissions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .adapter import Kind
from .commands import Command, Copy, Handle
from .interrupts import holding_back_interrupts
from .limits import WORK_PER_BYTE, Limits
from .pace import Pace
from .runtimes.connection import HEADER_BYTES, Connection
from .tally import Tally

# Enough to share out the cost of a submission, and few enough that the GPU starts early.
MAX_COMMANDS = 128
INBOX_BYTES = 2**20
# The least work that is submitted early. A fast GPU needs about as long for it as the host needs
# for a submission.
LEAST_EARLY_WORK = 2**29

# How many full submissions the host may run ahead. Ctrl-C cannot cancel them, and lavapipe blocks
# a submission until the previous one is done, in a wait that Ctrl-C cannot interrupt.
_BACKLOG: dict[Kind, float] = {"discrete": 64, "integrated": 4, "unknown": 4, "software": 1 / 16}
# The same, until the device's speed has been measured.
_UNMEASURED_BACKLOG = 2


class Receipt(NamedTuple):
    """A submitted download: its buffer, and the marks and the work up to its end."""

    staging: Handle
    marks: int
    work: int


class Queue:
    """A queue that submits commands in batches. They take effect in the order of `record`.

    A batch holds as much work as `Pace` allows. A command with more than that is submitted alone.
    """

    def __init__(self, connection: Connection, limits: Limits, kind: Kind) -> None:
        self._connection = connection
        self._max_backlog = _BACKLOG[kind] * limits.max_work_per_submission
        self._pace = Pace(kind, limits.max_work_per_submission)
        self._tally = Tally(connection)
        self._commands: list[Command] = []
        self._work = 0
        self.inbox_size = min(INBOX_BYTES, limits.max_buffer_size // 4 * 4)
        self.inbox = connection.create_buffer(self.inbox_size, "device")
        # Reused, since the page faults of fresh memory cost more than the upload does.
        self._for_inbox = np.empty(self.inbox_size, np.uint8)
        self._filled = 0

    @property
    def has_unchecked_work(self) -> bool:
        """Whether any command has been recorded that no download has shown to be complete."""
        return bool(self._commands) or self._tally.checked < self._tally.marks

    def handles(self) -> list[Handle]:
        """Return the handles of the queue's own buffers."""
        return [self.inbox, *self._tally.buffers]

    def record(self, command: Command, work: int) -> None:
        """Add a command that costs `work` multiply-adds. A full batch is submitted first."""
        self._make_room(work)
        self._commands.append(command)
        self._work += work

    def submit_early(self) -> None:
        """Submit the current batch if the device may soon be idle without it.

        The batches after a wait grow with the work since then, so they stay few.
        """
        if self._work >= max(LEAST_EARLY_WORK, (self._pace.submitted - self._pace.finished) // 3):
            self.submit()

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
        is_full = self._work + work > self._pace.batch_work or len(self._commands) >= MAX_COMMANDS
        if self._commands and is_full:
            self.submit()

    def submit(self) -> None:
        """Submit the current batch, first waiting if the host is too far ahead of the device."""
        if self._commands:
            self._submit()
        self._filled = 0  # Ctrl-C may have left data in the inbox with no copy recorded.

    def start_download(self, buffer: Handle, offset: int, size: int, staging: Handle) -> Receipt:
        """Submit the current batch, and a copy of `size` bytes of a buffer to a download buffer.

        That must have room for HEADER_BYTES more. With a size of 0, only the count is copied.
        """
        size += -size % 4
        self._make_room(size * WORK_PER_BYTE)
        self._submit(Copy(buffer, offset, staging, HEADER_BYTES, size))
        return Receipt(staging, self._tally.marks, self._pace.submitted)

    def finish_download(self, receipt: Receipt, data: NDArray[np.uint8]) -> None:
        """Wait for a download and fill `data`, or raise DeviceLostError if any work was aborted."""
        began = self._pace.now()

        def check(count: int) -> None:
            self._pace.note_wait(began, receipt.work)
            self._tally.check(count, receipt.marks)

        self._connection.read_staging(receipt.staging, check, data)

    def wait(self) -> None:
        """Submit the current batch, and wait until all submitted work has ended, well or not."""
        self.submit()
        self._wait_for_submitted()

    def _submit(self, download: Copy | None = None) -> None:
        pace = self._pace
        allowed = self._max_backlog if pace.is_measured else _UNMEASURED_BACKLOG * pace.batch_work
        if pace.submitted - pace.finished > allowed:
            self._wait_for_submitted()
        # The batch holds calls that have returned. It may neither get lost nor run twice.
        with holding_back_interrupts():
            if self._filled:
                self._connection.write_buffer(self.inbox, 0, self._for_inbox[: self._filled])
                self._filled = 0
            commands, work = self._tally.marked(self._commands), self._work
            self._commands, self._work = [], 0
            if download:
                commands += [download] if download.size else []
                commands.append(self._tally.copy_to(download.destination))
                work += download.size * WORK_PER_BYTE
            pace.note_submission(work)
            self._connection.submit(commands)

    def _wait_for_submitted(self) -> None:
        began, work = self._pace.now(), self._pace.submitted
        self._connection.wait()
        self._pace.note_wait(began, work)
