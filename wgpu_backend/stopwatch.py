"""Times commands on the device's own clock."""

import logging
import time
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .commands import Copy, Dispatch, Resolve, Timed, Untimed
from .errors import DeviceError
from .limits import VECTOR_BYTES
from .manager import DeviceManager

# WebGPU's largest query set holds a start and an end timestamp for this many commands.
COMMANDS_PER_READING = 2048
TIMESTAMP_BYTES = 8
# Allows for the host's and the device's clocks running at slightly different rates.
SLACK_SECONDS = 1

Label = TypeVar("Label")
Ticks = NDArray[np.int64]


class Lap(NamedTuple, Generic[Label]):
    """The start and duration of one command. Both are NaN if its timestamps are invalid."""

    label: Label
    start: float  # in seconds since the first lap began
    seconds: float


class Stopwatch(Generic[Label]):
    """A timer of commands, based on timestamp queries. Use it under the manager's lock.

    `marker` is the WGSL of a shader that binds one buffer and changes nothing. It runs before and
    after each copy or clear, because only a compute pass can write timestamps.
    """

    def __init__(self, manager: DeviceManager, marker: str) -> None:
        if "timestamp-query" not in manager.features:
            raise DeviceError(
                f"Profiling needs the feature timestamp-query, which is off or missing on "
                f"{manager.adapter}."
            )
        self._manager, self._marker_source = manager, marker
        self._queries = manager.connection.create_timestamps(2 * COMMANDS_PER_READING)
        self._buffer = manager.pool.create(2 * COMMANDS_PER_READING * TIMESTAMP_BYTES, "timestamps")
        self._unread: list[Label] = []
        self._laps: list[Lap[Label]] = []
        self._first_tick: int | None = None
        self._last_tick = 1
        self._has_warned, self._began = False, time.perf_counter()

    def record(self, command: Untimed, work: int, label: Label) -> None:
        """Enqueue a command between two timestamps. Its Lap will carry `label`."""
        if len(self._unread) == COMMANDS_PER_READING:
            self.read()
        timed = Timed(command, self._queries, 2 * len(self._unread), self._marker(command))
        self._manager.record([(timed, work)])
        # Only after recording: reading a timestamp that was never written would wait for ever.
        self._unread.append(label)

    def read(self) -> list[Lap[Label]]:
        """Wait for the recorded commands, and return the laps of all commands so far."""
        if not self._unread:
            return self._laps
        ticks = np.empty(2 * len(self._unread), np.int64)
        self._manager.synchronize()  # On Metal, resolving does not wait for the timestamps.
        self._manager.record([(Resolve(self._queries, len(ticks), self._buffer), 0)])
        self._manager.transfers.download(self._buffer, ticks.view(np.uint8))
        pairs = zip(self._unread, self._times(*ticks.reshape(-1, 2).T), strict=True)
        self._laps, self._unread = self._laps + [Lap(label, *times) for label, times in pairs], []
        return self._laps

    def _times(self, starts: Ticks, ends: Ticks) -> list[tuple[float, float]]:
        seconds_per_tick = self._manager.connection.seconds_per_tick()
        # A timestamp that was not written reads as 0, as -1, or as its previous value.
        valid = (self._last_tick <= starts) & (starts <= ends)
        if valid.any():
            # Valid timestamps cannot span more time than has passed on the host.
            most = (time.perf_counter() - self._began + SLACK_SECONDS) / seconds_per_tick
            valid &= ends - (self._first_tick or starts[valid].min()) <= most
        if not valid.all() and not self._has_warned:
            self._has_warned = True
            message = "%s gave no valid times for some steps. The profile has NaN for them."
            logging.getLogger("wgpu_ops").warning(message, self._manager.adapter)
        if valid.any():
            self._first_tick = self._first_tick or int(starts[valid].min())
            self._last_tick = int(ends[valid].max())
        times = np.where(valid, [starts - (self._first_tick or 0), ends - starts], np.nan)
        return [*map(tuple, (times.T * seconds_per_tick).tolist())]

    def _marker(self, command: Untimed) -> Dispatch | None:
        if isinstance(command, Dispatch):
            return None
        written = command.destination if isinstance(command, Copy) else command.buffer
        pipeline = self._manager.pipeline("marker.wgsl", self._marker_source, ("read_write",))
        bind_group = self._manager.bind_group(pipeline.layout, ((written, 0, VECTOR_BYTES),))
        return Dispatch(pipeline.handle, bind_group, (1, 1, 1))
