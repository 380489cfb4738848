"""Prints the results as Markdown tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .contenders import OURS
from .workloads import Workload

# Seconds, or the reason why there are none.
Result = float | str
Results = Mapping[str, Mapping[str, Result]]  # by library, then workload

SPEEDUP_GOALS = {"c2_56": 1.0, "c3_64": 0.95, "c3_mesh": 4.0}  # against cuDNN


class Goal(NamedTuple):
    name: str
    measured: float
    bound: float
    is_ceiling: bool = False

    def row(self) -> list[str]:
        is_met = self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound
        bound = f"at {'most' if self.is_ceiling else 'least'} {self.bound:g}"
        return [self.name, f"{self.measured:.2f}", bound, "met" if is_met else "MISSED"]


def print_times(workloads: Sequence[Workload], results: Results) -> None:
    peers = [title for title in results if title != OURS.title]
    rows = []
    for workload in workloads:
        ours = results[OURS.title][workload.name]
        speed = "–" if isinstance(ours, str) else f"{workload.flops / ours / 1e12:.3g}"
        row = [workload.name, _milliseconds(ours), speed]
        for peer in peers:
            speedup = _speedup(results, peer, workload.name)
            ratio = "" if speedup is None else f" ({speedup:.2f}×)"
            row.append(_milliseconds(results[peer][workload.name]) + ratio)
        rows.append(row)
    _print_table(["Workload", "wgpu-ops ms", "TFLOP/s", *(f"{peer} ms" for peer in peers)], rows)

    gaps: dict[tuple[str, str], list[str]] = {}
    for title, by_workload in results.items():
        for name, result in by_workload.items():
            if isinstance(result, str):
                gaps.setdefault((title, result), []).append(name)
    print("\nIn brackets: how many times faster wgpu-ops is.")
    for (title, reason), names in gaps.items():
        print(f"- {title} on {', '.join(names)}: {reason}")


def print_goals(results: Results, host_goals: Sequence[Goal]) -> None:
    goals = [
        Goal(f"{name}, times cuDNN's speed", speedup, bound)
        for name, bound in SPEEDUP_GOALS.items()
        if (speedup := _speedup(results, "cuDNN", name)) is not None
    ]
    _print_table(
        ["Goal on a GPU", "Measured", "Goal", ""], [g.row() for g in (*goals, *host_goals)]
    )


def _speedup(results: Results, peer: str, workload: str) -> float | None:
    ours, theirs = (results.get(title, {}).get(workload) for title in (OURS.title, peer))
    return theirs / ours if isinstance(ours, float) and isinstance(theirs, float) else None


def _milliseconds(result: Result) -> str:
    return "–" if isinstance(result, str) else f"{result * 1e3:.3g}"


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")
