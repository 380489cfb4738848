"""Prints the results as Markdown tables."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .contenders import OURS
from .runner import NOT_TIMED, Result, Results, speedup, speedup_of_type
from .scaling import FACTOR, Scaling
from .workloads.base import Workload
from .workloads.conv import CONVOLUTIONS


def print_times(workloads: Sequence[Workload], results: Results) -> None:
    """Print the table of one operator, with the peers that have a time in it."""
    if not workloads:
        return
    peers = [
        title
        for title, times in results.items()
        if title != OURS.title and any(times[each.name] != NOT_TIMED for each in workloads)
    ]
    rows = []
    gaps: dict[tuple[str, str], list[str]] = {}
    for workload in workloads:
        ours = results[OURS.title][workload.name]
        rate = "–" if isinstance(ours, str) else f"{workload.amount / ours:.3g}"
        row = [workload.name, _milliseconds(ours), rate]
        for peer in peers:
            ratio = speedup(results, peer, workload.name)
            row.append(_compared(results[peer][workload.name], ratio))
        rows.append(row)
        for title in (OURS.title, *peers):
            if isinstance(reason := results[title][workload.name], str):
                gaps.setdefault((title, reason), []).append(workload.name)
    header = ["Workload", "wgpu-ops ms", workloads[0].rate_unit, *(f"{peer} ms" for peer in peers)]
    print_table(header, rows)
    for (title, reason), names in gaps.items():
        print(f"- {title} on {', '.join(names)}: {reason}")
    for workload, title in itertools.product(workloads, results):
        figures = getattr(results[title][workload.name], "figures", {}).items()
        if shown := [_figure(name, value) for name, value in figures if value is not None]:
            print(f"- {title} on {workload.name}: {', '.join(shown)}")


def print_calls(calls: Sequence[Workload], results: Results, copy_speed: float) -> None:
    """Print the single calls, the worst beside PyTorch first, with their share of `copy_speed`.

    A share counts each operand and the result once.
    """
    rows, reasons = [], []
    for call in sorted(calls, key=lambda each: speedup(results, "PyTorch", each.name) or math.inf):
        ours = results[OURS.title][call.name]
        theirs = results.get("PyTorch", {}).get(call.name, NOT_TIMED)
        moved = getattr(ours, "figures", {}).get("moved_bytes", 0)
        share = "–" if isinstance(ours, str) else f"{moved / ours / copy_speed / 1e9:.0%}"
        ratio = speedup(results, "PyTorch", call.name)
        rows.append([call.name, _milliseconds(ours), share, _compared(theirs, ratio)])
        reasons += [each for each in (ours, theirs) if isinstance(each, str) and each != NOT_TIMED]
    print_table(["Call", "wgpu-ops ms", f"Share of {copy_speed:.3g} GB/s", "PyTorch ms"], rows)
    for reason, count in Counter(reasons).items():
        print(f"- {count} without a time: {reason}")


def _figure(name: str, value: float) -> str:
    if name.endswith("_bytes"):
        return f"{name.removesuffix('_bytes')} {value / 2**30:.2f} GiB"
    return f"{name.replace('_', ' ')} {value:.7g}"


def print_types(results: Results) -> None:
    """Print our times in float16 and int8, and their speedups over our float32."""
    times, dtypes = results[OURS.title], ("float16", "int8")

    def cell(layer: str, dtype: str) -> str:
        time = times.get(f"{layer}_{dtype}", "not run")
        return _compared(time, speedup_of_type(results, layer, dtype))

    rows = [[layer.name, *(cell(layer.name, dtype) for dtype in dtypes)] for layer in CONVOLUTIONS]
    header = ["Workload", *(f"{dtype} ms (against float32)" for dtype in dtypes)]
    print_table(header, [row for row in rows if set(row[1:]) != {"–"}])


def print_scalings(scalings: Sequence[Scaling]) -> None:
    """Print each workload's time and peak memory at both sizes, and its time when split."""
    rows = [
        [
            each.name,
            _milliseconds(each.small.seconds),
            _compared(each.large.seconds, each.time_growth),
            f"{each.small.peak_bytes / 2**20:.0f}",
            f"{each.large.peak_bytes / 2**20:.0f} ({each.memory_growth:.2f}×)",
            "–" if each.split is None else _compared(each.split.seconds, each.split_cost),
        ]
        for each in scalings
    ]
    sizes = [f"{size}× {unit}" for unit in ("ms", "peak MiB") for size in (1, FACTOR)]
    print_table(["Workload", *sizes, f"{FACTOR}× split, ms"], rows)


def _compared(result: Result, ratio: float | None) -> str:
    return _milliseconds(result) + ("" if ratio is None else f" ({ratio:.2f}×)")


def _milliseconds(result: Result) -> str:
    return (
        "–"
        if isinstance(result, str)
        else np.format_float_positional(result * 1e3, 3, fractional=False, trim="-")
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table with aligned columns."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print(f"| {' | '.join(map(str.ljust, row, widths))} |")
