"""Measures the GPU time of each operator and each of its steps."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from os import PathLike
from pathlib import Path

from wgpu_backend.manager import DeviceManager
from wgpu_backend.stopwatch import Lap, Stopwatch

from .plan import Clear, Dispatch, Step
from .program import Commands
from .templates import plain_wgsl, render
from .tensor_info import Infos, TensorInfo

HEADER = ("Operator and kernels", "Shapes", "Calls", "ms", "Share", "GFLOP/s", "GB/s")
TEXT_COLUMNS = 2


@dataclass(frozen=True)
class Timing:
    """The measurements of one run of an operator, or of one of its steps.

    Attributes:
        name: The operator's name or, for a step, the kernel's name with its tile.
        shapes: The operator's tensor types and shapes, or the step's grid of workgroups.
        start: Seconds since the profile's first step began.
        seconds: The GPU time, without the gaps between steps. NaN if the driver gave none.
        flops: Two for each multiply-add of a convolution, matrix product or attention, in any
            type. Other operators have 0.
        bytes: The size of the operator's tensors, or of the buffer ranges that the step binds.
        steps: The Timings of an operator's dispatches, copies and clears. Empty for a step.
    """

    name: str
    shapes: str
    start: float
    seconds: float
    flops: int
    bytes: int
    steps: tuple["Timing", ...] = ()


@dataclass(frozen=True, eq=False)
class _Run:
    operator: str
    infos: Infos


class Profile:
    """The GPU times that `Device.profile()` measured.

    `print` it for a table, in which equal calls are added up. Uploads and downloads are not timed.

    The first run of a convolution also repacks its weights, and on lavapipe a kernel's first
    dispatch includes compiling it. Each timed step gets a compute pass of its own, so the host is
    slower than usual and the gaps in a trace are longer. The time of a copy or a clear includes one
    empty dispatch. A step's `flops` are those that it does, so fewer under Winograd's method.

    If the driver gives no valid timestamps, as Metal may, one warning is logged. The step's `start`
    and `seconds` are then NaN, the table shows `?`, and the total and the trace leave the step out.
    """

    def __init__(self, manager: DeviceManager) -> None:
        self._manager = manager
        marker = plain_wgsl("marker.wgsl")
        self._stopwatch: Stopwatch[tuple[_Run, Step]] | None = Stopwatch(manager, marker)
        self._laps: list[Lap[tuple[_Run, Step]]] = []

    @property
    def operators(self) -> list[Timing]:
        """The Timing of each operator run so far, in order.

        A Timing has a `name`, `shapes`, `start`, `seconds`, `flops`, `bytes` and `steps`. Inside
        the `with` block, reading this property waits for the device.
        """
        self._read()
        runs = groupby(self._laps, lambda lap: lap.label[0])
        return [_timing_of_run(run, [*map(_timing_of_step, laps)]) for run, laps in runs]

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the timings as a Chrome trace, for chrome://tracing or Perfetto.

        Args:
            path: The JSON file to write. An existing file is replaced.

        Raises:
            OSError: If the file cannot be written.
        """
        events = [
            _event(timing, track)
            for run in self.operators
            for track, timings in enumerate(([run], run.steps))
            for timing in timings
            if not math.isnan(timing.seconds)
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def __str__(self) -> str:
        runs = self.operators
        steps = (step.seconds for run in runs for step in run.steps)
        total = sum(seconds for seconds in steps if not math.isnan(seconds))
        rows: list[Sequence[str]] = [HEADER]
        for equal_runs in _grouped(runs):
            rows.append(_row(equal_runs, total))
            own = (step for run in equal_runs for step in run.steps)
            rows += [_row(equal_steps, total, "  ") for equal_steps in _grouped(own)]
        rows.append(("Total", "", str(len(runs)), _milliseconds(total), "", "", ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = ["<"] * TEXT_COLUMNS + [">"] * (len(HEADER) - TEXT_COLUMNS)
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        return "\n".join(line.format(*row).rstrip() for row in rows)

    def _recorder(self, operator: str, infos: Infos) -> Callable[[Sequence[Step], Commands], None]:
        """Return a function that enqueues the commands of one run, with a timer around each."""
        run, stopwatch = _Run(operator, infos), self._stopwatch
        assert stopwatch is not None

        def record(steps: Sequence[Step], commands: Commands) -> None:
            for step, command in zip(steps, commands, strict=True):
                if command is not None:
                    stopwatch.record(*command, (run, step))

        return record

    def _read(self) -> None:
        if stopwatch := self._stopwatch:
            with self._manager.lock:
                self._laps = stopwatch.read()

    def _finish(self) -> None:
        try:
            if not self._manager.is_lost:
                self._read()
        finally:
            self._stopwatch = None


def _timing_of_step(lap: Lap[tuple[_Run, Step]]) -> Timing:
    _, step = lap.label
    if not isinstance(step, Dispatch):
        name, passes = ("clear", 1) if isinstance(step, Clear) else ("copy", 2)
        return Timing(name, "", lap.start, lap.seconds, 0, passes * step.range.size)
    constants = dict(step.shader.constants)
    name = str(constants.get("label", step.shader.template.removesuffix(".wgsl")))
    name = f"conv/{constants['tile']}" if name.startswith("conv/") and "tile" in constants else name
    shapes = f"{'x'.join(map(str, step.grid))} workgroups"
    size = sum(step.ranges[name].size for name in render(step.shader).operands)
    return Timing(name, shapes, lap.start, lap.seconds, 2 * step.products, size)


def _timing_of_run(run: _Run, steps: Sequence[Timing]) -> Timing:
    def format_info(info: TensorInfo) -> str:
        return f"{info.dtype}[{','.join(map(str, info.shape))}]"

    inputs = " ".join(format_info(run.infos[name]) for name in takewhile("dst".__ne__, run.infos))
    return Timing(
        run.operator,
        f"{inputs} -> {format_info(run.infos['dst'])}",
        steps[0].start,
        sum(step.seconds for step in steps),
        sum(step.flops for step in steps),
        sum(info.nbytes for info in run.infos.values()),
        tuple(steps),
    )


def _grouped(timings: Iterable[Timing]) -> Iterator[list[Timing]]:
    groups: dict[tuple[str, str], list[Timing]] = {}
    for timing in timings:
        groups.setdefault((timing.name, timing.shapes), []).append(timing)
    return iter(groups.values())


def _row(equals: Sequence[Timing], total: float, indent: str = "") -> Sequence[str]:
    seconds = sum(timing.seconds for timing in equals)

    def rate(amount: int) -> str:
        return f"{amount / seconds / 1e9:,.1f}" if amount and seconds > 0 else ""

    return (
        indent + equals[0].name,
        equals[0].shapes,
        str(len(equals)),
        _milliseconds(seconds),
        f"{seconds / total:.1%}" if total > 0 and seconds >= 0 else "",
        rate(sum(timing.flops for timing in equals)),
        rate(sum(timing.bytes for timing in equals)),
    )


def _milliseconds(seconds: float) -> str:
    return "?" if math.isnan(seconds) else f"{seconds * 1e3:.3f}"


def _event(timing: Timing, track: int) -> dict[str, object]:
    last = timing.steps[-1] if timing.steps else timing
    amounts = {"FLOP/s": timing.flops, "bytes/s": timing.bytes} if timing.seconds else {}
    rates = {unit: amount / timing.seconds for unit, amount in amounts.items()}
    return {
        "name": timing.name,
        "ph": "X",
        "pid": 0,
        "tid": track,
        "ts": timing.start * 1e6,
        "dur": (last.start + last.seconds - timing.start) * 1e6,
        "args": {"shapes": timing.shapes, **rates},
    }
