"""Check and time wgpu-ops, and each peer that is installed, on the same workloads."""

import argparse
import itertools
import sys
from fnmatch import fnmatch

import wgpu_ops as ops

from .contenders import OURS, PEERS
from .goals import host_goals, workload_goals
from .report import print_goals, print_times, print_types
from .runner import measure, measure_apart
from .workloads import WORKLOADS
from .workloads.conv import NarrowConv


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="such as 'pad*'")
    titles = [peer.title for peer in PEERS]
    parser.add_argument("--peers", nargs="*", choices=titles, default=titles)
    arguments = parser.parse_args()
    workloads = [w for w in WORKLOADS if any(fnmatch(w.name, each) for each in arguments.only)]
    if not workloads:
        parser.error(f"the workloads are {', '.join(workload.name for workload in WORKLOADS)}")
    peers = [peer for peer in PEERS if peer.title in arguments.peers]

    adapter = ops.default_device().adapter
    print(f"wgpu-ops {ops.__version__} on {adapter}, driver {adapter.driver}")
    if missing := [peer.title for peer in peers if not peer.is_installed]:
        print(f"Not installed: {', '.join(missing)}")
    results = {OURS.title: {workload.name: measure(OURS, workload) for workload in workloads}}
    goals = host_goals()
    for peer in peers:
        if peer.is_installed:
            print(f"Timing {peer.title}...", file=sys.stderr)
            results[peer.title] = measure_apart(peer, workloads)
    print("In brackets: how many times faster wgpu-ops is.")
    for operator, group in itertools.groupby(workloads, lambda workload: workload.operator):
        if operator == NarrowConv.operator:
            print_types(results)
        else:
            print_times(list(group), results)
    print_goals([*workload_goals(results), *goals])


if __name__ == "__main__":
    main()
