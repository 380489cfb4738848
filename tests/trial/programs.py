"""Programs that take the place of the trial's own."""

import json
from dataclasses import asdict

from wgpu_ops.core.verdicts import processes
from wgpu_ops.core.verdicts.verdict import Verdict

TIMES = {"float16 light": 1.0}
PLAIN = Verdict(float16_wins_plain=True, microseconds=TIMES)
UNITS = Verdict(has_units=True, units_win=True, float16_wins_on_units=True, microseconds=TIMES)


def stand_in(monkeypatch, folder, verdict=PLAIN, before=""):
    """Have trials run `before` and print `verdict`. Return a function that counts those started."""
    log = folder / "trials.txt"
    log.write_text("")
    program = f"""
import os, sys, time
with open({str(log)!r}, "a") as log:
    print(os.getpid(), file=log)
{before}
print("A driver's chatter")
print({json.dumps(asdict(verdict))!r})
"""
    monkeypatch.setattr(processes, "PROGRAM", ("-c", program))
    return lambda: len(log.read_text().split())


def planted(monkeypatch, fault=""):
    """Have the real trial run with planted times, in which matrix units win.

    `fault` is run before each shader on matrix units compiles, and may change its `source`.
    """
    program = f"""
import os, runpy, threading, time
from wgpu_backend.runtimes.connection import Connection
from wgpu_ops.trial import race

ONCE = threading.Lock()

def faulty(connection, label, source, accesses, create=Connection.create_pipeline):
    if "subgroupMatrix" in source:
        {fault or "pass"}
    return create(connection, label, source, accesses)

def timed(entries, measure=race.timed):
    return {{name: [0.1 if "matrix" in name else 1] for name in measure(entries)}}

Connection.create_pipeline, race.timed, race.ROUNDS = faulty, timed, 1
runpy.run_module("wgpu_ops.trial", run_name="__main__")
"""
    monkeypatch.setattr(processes, "PROGRAM", ("-c", program))
    monkeypatch.setattr(processes, "TIME_LIMIT", 600)
