"""Times commands on the device's own clock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from .commands import Resolve, Timed, Untimed
from .errors import DeviceError

if TYPE_CHECKING:
    from .manager import DeviceManager

# WebGPU's largest query set has a start and an end for so many.
COMMANDS_PER_READING = 2048
TIMESTAMP_BYTES = 8

Label = TypeVar("Label")


class Lap(NamedTuple, Generic[Label]):
    label: Label
    start: float  # in seconds since the first lap began
    seconds: float


class Stopwatch(Generic[Label]):
    """Use it under the manager's lock."""

    def __init__(self, manager: DeviceManager) -> None:
        if "timestamp-query" not in manager.features:
            raise DeviceError(
                f"Profiling needs the feature timestamp-query, which is off or missing on "
                f"{manager.adapter}."
            )
        self._manager = manager
        self._queries = manager.connection.create_timestamps(2 * COMMANDS_PER_READING)
        self._buffer = manager.pool.create(2 * COMMANDS_PER_READING * TIMESTAMP_BYTES, "timestamps")
        self._unread: list[Label] = []
        self._laps: list[Lap[Label]] = []
        self._first_tick: int | None = None

    def record(self, command: Untimed, work: int, label: Label) -> None:
        if len(self._unread) == COMMANDS_PER_READING:
            self.read()
        self._manager.record([(Timed(command, self._queries, 2 * len(self._unread)), work)])
        # Only now: reading a timestamp that was never written would wait for ever.
        self._unread.append(label)

    def read(self) -> list[Lap[Label]]:
        """Wait for the commands that were recorded, and return the laps of all so far."""
        if not self._unread:
            return self._laps
        ticks = np.empty(2 * len(self._unread), np.int64)
        self._manager.record([(Resolve(self._queries, len(ticks), self._buffer), 0)])
        self._manager.transfers.download(self._buffer, ticks.view(np.uint8))
        if self._first_tick is None:
            self._first_tick = int(ticks[0])
        times = (ticks - self._first_tick) * self._manager.connection.seconds_per_tick()
        pairs = zip(self._unread, times.reshape(-1, 2).tolist(), strict=True)
        # WebGPU lets a clock run backwards.
        laps = [Lap(label, start, max(end - start, 0.0)) for label, (start, end) in pairs]
        self._laps, self._unread = self._laps + laps, []
        return self._laps
