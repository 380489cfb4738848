"""Counts finished work on the device, to notice a submission that the driver dropped or cut short.

When macOS aborts a command buffer, wgpu reports success, and reused buffers keep stale contents. So
each compute pass, and each run of other commands, ends with a mark that adds 1 to a count on the
device. A download copies the count after its data, and is believed only if no mark is missing.
One mark at the end of a submission would not do, since Metal may overlap passes and abort just one.

The count is the first word of a buffer that holds count, count + 1, count + 2 and so on. A pass's
mark is a dispatch that rewrites those words. Any other mark is a copy of them into a second buffer,
shifted by one word, which costs far less than a pass. A missed mark leaves an older and lower
count, which no later mark makes up for.

These faults go unnoticed, if the rest of the submission runs:

- The driver ends a command early, but runs the mark after it.
- It aborts only a pass that a profile times, where a mark would be timed too.
- It aborts only the runtime's own commands, such as the copy behind `write_buffer`.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from .commands import Command, Copy, Dispatch, Handle, Tick
from .runtimes.connection import Connection

COUNT_BYTES = 4
WORDS = 64
ABORTED = (
    "The GPU's driver aborted some work, so the device's tensors are lost. It may do that when the "
    "GPU is busy or short of memory. Close other programs that use it, and open a new Device. If "
    'this recurs, lower the limit "max-work-per-submission".'
)
TICK_SOURCE = f"""
@group(0) @binding(0) var<storage, read_write> counts: array<vec4u, {WORDS // 4}>;

@compute @workgroup_size(1)
fn main() {{
    let first = counts[0].x + vec4u(1u, 2u, 3u, 4u);
    for (var n = 0u; n < {WORDS // 4}u; n++) {{
        counts[n] = first + 4u * n;
    }}
}}
"""


class Tally:
    """A count of marks on the device.

    Attributes:
        marks: The number of marks that were submitted.
        checked: How many of them are known to have run.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, size = connection, WORDS * COUNT_BYTES
        self.buffers = [connection.create_buffer(size, "device") for _ in range(2)]
        pipeline, layout = connection.start_pipeline("tick", TICK_SOURCE, ["read_write"])()
        groups = [connection.create_bind_group(layout, [(x, 0, size)]) for x in self.buffers]
        self._ticks = [Tick(pipeline, group, (1, 1, 1)) for group in groups]
        self._shifts = [
            Copy(source, COUNT_BYTES, destination, 0, size - COUNT_BYTES)
            for source, destination in (self.buffers, self.buffers[::-1])
        ]
        self._current = 0  # which buffer holds the count
        self.marks, self.checked, self._shifts_left = 0, 0, WORDS - 1
        connection.write_buffer(self.buffers[0], 0, np.arange(WORDS, dtype="<u4").view(np.uint8))

    def marked(self, commands: Sequence[Command]) -> list[Command]:
        """Return a submission's commands, with a mark after each run of them.

        An empty submission gets a mark too, so that no two downloads expect the same count.
        """
        marked: list[Command] = []
        for is_pass, run in groupby(commands, lambda command: type(command) is Dispatch):
            marked += run
            marked += [self._tick()] if is_pass else self._shift()
        return marked or self._shift()

    def copy_to(self, staging: Handle) -> Copy:
        """Return the command that copies the count to the start of a download buffer."""
        return Copy(self.buffers[self._current], 0, staging, 0, COUNT_BYTES)

    def check(self, count: int, marks: int) -> None:
        """Lose the device, and raise DeviceLostError, unless `count` is that of so many marks."""
        if count != marks % 2 ** (8 * COUNT_BYTES):
            self._connection.loss = self._connection.loss or ABORTED
            self._connection.raise_if_lost()
        self.checked = max(self.checked, marks)

    def _tick(self) -> Command:
        self.marks, self._shifts_left = self.marks + 1, WORDS - 1
        return self._ticks[self._current]

    def _shift(self) -> list[Command]:
        shift = self._shifts[self._current]
        self.marks, self._current = self.marks + 1, 1 - self._current
        self._shifts_left -= 1
        # Each shift uses up a word, and a tick writes them all again.
        return [shift] if self._shifts_left else [shift, self._tick()]
