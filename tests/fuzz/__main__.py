"""Play episodes and check random graphs until the time is up. Each is decided by its seed."""

import argparse
import faulthandler
import itertools
import secrets
import sys
import time
import traceback

import pytest

import wgpu_ops as ops
from tests.fuzz.episode import Episode
from tests.fuzz.graphs import check_graph

STEPS = 40
SECONDS_UNTIL_HUNG = 600


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="0 plays one episode")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="the first")
    parser.add_argument("--only-graphs", action="store_true", help="skip the operators' episodes")
    arguments = parser.parse_args()
    adapter = ops.default_device().adapter
    print(f"Fuzzing {adapter}, driver {adapter.driver}", flush=True)
    faulthandler.enable()
    deadline, failed = time.monotonic() + 60 * arguments.minutes, []
    for seed in itertools.count(arguments.seed):
        print(f"seed {seed}", end="\r", flush=True)  # in case the process dies
        faulthandler.dump_traceback_later(SECONDS_UNTIL_HUNG, exit=True)
        log = []
        try:
            if not arguments.only_graphs:
                Episode(seed, log.append).play(STEPS)
            check_graph(seed, log.append)
        except (Exception, pytest.fail.Exception):
            print(f"Seed {seed} failed:", *log, traceback.format_exc(), sep="\n", flush=True)
            failed.append(seed)
        if time.monotonic() > deadline:
            break
    print(f"Played seeds {arguments.seed} to {seed}. Failed: {failed or 'none'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
