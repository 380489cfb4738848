"""How long submissions take, on a simulated GPU with a clock of its own."""

from unittest import mock

import numpy as np
import pytest

from wgpu_backend.adapter import Adapter
from wgpu_backend.commands import Dispatch
from wgpu_backend.limits import Limits, choose_limits
from wgpu_backend.pace import Pace
from wgpu_backend.queue import Queue

pytestmark = pytest.mark.quick

LATENCY = 2e-4
LONGEST = 0.05


class Gpu:
    """A queue on a GPU that does `rate` multiply-adds a second. `batches` has what it was given."""

    def __init__(self, monkeypatch, kind, rate, lowered=None):
        self.rate, self.now, self.busy_until, self.batches, self.waits = rate, 0, 0, [], 0
        monkeypatch.setattr(Pace, "now", lambda _: self.now)
        limits = choose_limits(Adapter("", kind, "", "", frozenset(), Limits().by_name()), lowered)
        self.limit = limits.max_work_per_submission
        connection = mock.Mock(submit=self.submit, wait=self.wait, read_staging=self.read_staging)
        connection.start_pipeline.return_value = lambda: (None, None)
        self.queue = Queue(connection, limits, kind)

    def submit(self, commands):
        self.batches.append(work := sum(x.pipeline for x in commands if type(x) is Dispatch))
        self.busy_until = max(self.busy_until, self.now) + work / self.rate

    def wait(self):
        self.now, self.waits = max(self.now, self.busy_until) + LATENCY, self.waits + 1

    def read_staging(self, _staging, check, _data):
        self.wait()
        check(self.queue._tally.marks)

    def run(self, count, work, host_seconds=1e-5):
        """Record dispatches and download a result. Return the work of each submission."""
        self.batches = []
        for _ in range(count):
            self.now += host_seconds
            self.queue.record(Dispatch(work, None, None), work)
        self.queue.finish_download(self.queue.start_download(None, 0, 0, None), np.empty(0, "u1"))
        assert sum(self.batches) == count * work
        return self.batches


@pytest.mark.parametrize(
    ("kind", "rate"),
    [("integrated", 1e10), ("integrated", 2e11), ("unknown", 5e10), ("discrete", 5e10)],
)
def test_a_slow_gpu_gets_short_submissions_within_its_first_job(monkeypatch, kind, rate):
    batches = Gpu(monkeypatch, kind, rate).run(2000, 2**27)
    assert LONGEST / 2 < max(batches[8:]) / rate <= LONGEST


def test_a_gpu_works_while_the_host_makes_further_calls(monkeypatch):
    gpu, calls, work = Gpu(monkeypatch, "discrete", 1e13), 60, 2**30
    gpu.run(2**12, work)  # which measures the rate
    gpu.batches, began = [], gpu.now
    for _ in range(calls):
        gpu.now += work / gpu.rate / 2
        gpu.queue.record(Dispatch(work, None, None), work)
        gpu.queue.submit_early()
    gpu.queue.wait()
    assert gpu.now - began < 1.1 * calls * work / gpu.rate
    assert len(gpu.batches) <= calls / 3


@pytest.mark.parametrize("rate", [3e13, 9e13])
@pytest.mark.parametrize("work", [2**30, 2**33, 2**35])
def test_a_large_gpu_gets_full_submissions_after_one_short_wait(monkeypatch, rate, work):
    gpu = Gpu(monkeypatch, "discrete", rate)
    batches = gpu.run(2**42 // work, work)
    assert set(batches[5:-1]) == {gpu.limit}
    assert gpu.waits == 2  # The other is the download's.
    assert set(gpu.run(2**42 // work, work)) == {gpu.limit}
    assert gpu.waits == 3


def test_small_calls_and_a_slow_host_shrink_nothing(monkeypatch):
    gpu = Gpu(monkeypatch, "discrete", 3e13)
    gpu.run(64, 2**33)
    for _ in range(20):
        gpu.run(1, 100)
        gpu.run(16, 2**33, host_seconds=1)
    assert set(gpu.run(64, 2**33)) == {gpu.limit}


def test_batches_follow_a_gpu_that_slows_down_and_recovers(monkeypatch):
    gpu = Gpu(monkeypatch, "integrated", 1e12)
    assert max(gpu.run(1000, 2**28)) == gpu.limit
    gpu.rate = 5e10
    assert max(gpu.run(1000, 2**28)[10:]) / gpu.rate <= LONGEST
    gpu.rate = 1e12
    gpu.run(10, 2**28)
    assert max(gpu.run(1000, 2**28)) == gpu.limit


def test_one_stall_costs_a_large_gpu_only_a_few_small_batches(monkeypatch):
    gpu = Gpu(monkeypatch, "discrete", 3e13)
    gpu.busy_until = 5
    gpu.run(1, 100)
    assert set(gpu.run(4096, 2**30)[4:-1]) == {gpu.limit}


def test_a_long_dispatch_is_submitted_alone(monkeypatch):
    assert Gpu(monkeypatch, "integrated", 5e10).run(5, 2**33) == [2**33] * 5 + [0]


@pytest.mark.parametrize("kind", ["discrete", "software"])
def test_the_limit_stays_an_upper_bound(monkeypatch, kind):
    gpu = Gpu(monkeypatch, kind, 3e13, {"max-work-per-submission": 2**20})
    assert set(gpu.run(1000, 2**18)) == {2**20}


def test_a_software_adapter_keeps_its_batches_however_slow(monkeypatch):
    gpu = Gpu(monkeypatch, "software", 1e9)
    assert set(gpu.run(64, 2**28)) == {gpu.limit}
