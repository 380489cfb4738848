"""Prints the results as Markdown tables."""

from collections.abc import Sequence

from .contenders import OURS
from .goals import Goal
from .runner import Result, Results, speedup
from .workloads.base import Workload


def print_times(workloads: Sequence[Workload], results: Results) -> None:
    """Print the table of one operator, with the peers that have a time in it."""
    peers = [
        title
        for title, times in results.items()
        if title != OURS.title and any(times[each.name] != "not timed" for each in workloads)
    ]
    rows = []
    gaps: dict[tuple[str, str], list[str]] = {}
    for workload in workloads:
        ours = results[OURS.title][workload.name]
        rate = "–" if isinstance(ours, str) else f"{workload.amount / ours:.3g}"
        row = [workload.name, _milliseconds(ours), rate]
        for peer in peers:
            ratio = speedup(results, peer, workload.name)
            row.append(_milliseconds(results[peer][workload.name]))
            row[-1] += "" if ratio is None else f" ({ratio:.2f}×)"
        rows.append(row)
        for title in (OURS.title, *peers):
            if isinstance(reason := results[title][workload.name], str):
                gaps.setdefault((title, reason), []).append(workload.name)
    header = ["Workload", "wgpu-ops ms", workloads[0].rate_unit, *(f"{peer} ms" for peer in peers)]
    _print_table(header, rows)
    for (title, reason), names in gaps.items():
        print(f"- {title} on {', '.join(names)}: {reason}")


def print_goals(goals: Sequence[Goal]) -> None:
    rows = [
        [
            goal.name,
            f"{goal.measured:.2f}",
            f"at {'most' if goal.is_ceiling else 'least'} {goal.bound:g}",
            "met" if goal.is_met else "MISSED",
        ]
        for goal in goals
    ]
    _print_table(["Goal on a GPU", "Measured", "Goal", ""], rows)


def _milliseconds(result: Result) -> str:
    return "–" if isinstance(result, str) else f"{result * 1e3:.3g}"


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")
