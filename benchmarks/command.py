"""Check and time wgpu-ops, and each peer that is installed, on the same workloads."""

import argparse
import itertools
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import wgpu_ops as ops
from wgpu_ops.core.verdicts.choice import expect_model

from .contenders import FAST, OURS, PEERS
from .host import copy_speed
from .report import print_calls, print_scalings, print_times, print_types
from .runner import Results, measure, measure_apart
from .saving import save
from .scaling import SIZED, Scaling, measure_scaling
from .workloads import WORKLOADS
from .workloads.base import Workload
from .workloads.calls import Call
from .workloads.conv import FLOAT16, NarrowConv


def run(command_line: Sequence[str] | None = None) -> tuple[Results, list[Scaling]]:
    """Time the workloads that a command line chooses, print the tables, and return the times."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="such as 'pad*'")
    titles = [peer.title for peer in PEERS]
    parser.add_argument("--peers", nargs="*", choices=titles, default=titles)
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the results as JSON")
    arguments = parser.parse_args(command_line)

    def is_chosen(workload: Workload) -> bool:
        return any(fnmatch(workload.name, pattern) for pattern in arguments.only)

    workloads = [workload for workload in WORKLOADS if is_chosen(workload)]
    growing = [sized for sized in SIZED if is_chosen(sized(1))]
    if not workloads and not growing:
        names = [workload.name for workload in (*WORKLOADS, *(sized(1) for sized in SIZED))]
        sys.exit(f"No workload matches. They are {', '.join(names)}.")
    peers = [peer for peer in PEERS if peer.title in arguments.peers]

    expect_model("auto")  # The GPU's trial then runs first, so that every row follows its verdict.
    adapter = ops.default_device().adapter
    print(f"wgpu-ops {ops.__version__} on {adapter} through {adapter.runtime}, {adapter.driver}")
    if missing := [peer.title for peer in peers if not peer.is_installed]:
        print(f"Not installed: {', '.join(missing)}")
    results = {}
    for contender in (OURS, FAST, *peers):
        if contender not in peers:
            results[contender.title] = {each.name: measure(contender, each) for each in workloads}
        elif contender.is_installed:
            print(f"Timing {contender.title}...", file=sys.stderr)
            results[contender.title] = measure_apart(contender, workloads)
        if arguments.save:  # After each contender, since a whole run takes many minutes.
            save(arguments.save, results)
    print("In brackets: how many times faster wgpu-ops is.")
    for operator, group in itertools.groupby(workloads, lambda workload: workload.operator):
        if operator == NarrowConv.operator:
            print_types(results)
            print_times([workload for workload in group if workload in FLOAT16], results)
        elif operator == Call.operator:
            print_calls(list(group), results, copy_speed())
        else:
            print_times(list(group), results)
    if scalings := [measure_scaling(sized) for sized in growing]:
        print_scalings(scalings)
    return results, scalings
