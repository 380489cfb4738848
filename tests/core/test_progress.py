"""`progress=` with the caller's own function, which may also cancel a job."""

import time
from functools import partial

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.scans.networks import convolutional
from tests.support import assert_same_bits, random, spying_on
from wgpu_ops.host.progress import over_attempts

IMAGE, SCAN = random(60, 50), random(2, 2, 40, 30)
DEEP = "a = Conv<pads=[1,1,1,1]>(x, k) b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, k) y = Softmax(c)"


class CancelledError(Exception):
    pass


def deep(folder, device, batch="n"):
    signature = f"(float[{batch},2,h,w] x) => (float[] y)"
    return ops.Model.load(
        save(folder / "deep.onnx", signature, DEEP, k=(2, 2, 3, 3)), device=device
    )


def slow():
    """Return a device on which every network of these tests takes many submissions."""
    return ops.Device(limits={"max-work-per-submission": 2**16})


JOBS = {
    "pad": lambda path, small: lambda **o: ops.pad(IMAGE, 1, device=small, **o),
    "scatter": lambda path, small: lambda **o: ops.scatter(IMAGE, 1, [[0, 0]], device=small, **o),
    "whole": lambda path, _: partial(deep(path, None), SCAN),
    "into out": lambda path, _: partial(deep(path, None), SCAN, out=np.empty_like(SCAN)),
    "on the device": lambda path, _: partial(deep(path, None), SCAN, on_device=True),
    "one window": lambda path, _: partial(deep(path, None), SCAN[:1], window=(40, 30)),
    "windows": lambda path, _: partial(deep(path, None), SCAN, window=8, argmax=True),
    "slow windows": lambda path, _: partial(deep(path, slow()), SCAN, window=30, mirror=0),
    "scans in turn": lambda path, _: partial(deep(path, None, 1), np.tile(SCAN, (2, 1, 1, 1))),
}


@pytest.mark.runtime
@pytest.mark.parametrize("name", JOBS)
def test_a_function_follows_a_job_and_cancels_it(name, tmp_path, small, capsys):
    job, calls = JOBS[name](tmp_path, small), []
    expected = np.array(job())
    assert_same_bits(np.asarray(job(progress=lambda *pair: calls.append(pair))), expected)
    done, totals = zip(*calls, strict=True)
    assert (done[0], {*totals}) == (0, {done[-1]})
    assert [*done] == sorted(done)
    assert len({*done}) > 3
    assert capsys.readouterr().err == ""

    def cancel(done, total):
        if done:
            raise CancelledError

    with pytest.raises(CancelledError):
        job(progress=cancel)
    assert_same_bits(np.asarray(job()), expected)


@pytest.mark.parametrize("kind", [StopIteration, ops.OutOfMemoryError, ops.ValidationError])
@pytest.mark.parametrize("least", [0, 1], ids=["at once", "later"])
@pytest.mark.parametrize("name", ["pad", "whole", "one window", "windows"])
def test_the_caller_gets_the_very_exception(name, least, kind, tmp_path, small):
    error, raised = kind("mine"), []

    def cancel(done, total):
        if done >= least:
            raised.append(done)
            raise error

    with pytest.raises(kind) as caught:
        JOBS[name](tmp_path, small)(progress=cancel)
    assert (caught.value, error.args, len(raised)) == (error, ("mine",), 1)


@pytest.mark.parametrize("name", ["pad", "windows"])
def test_the_function_is_heard_before_the_first_step_is_done(name, tmp_path, small):
    calls = []
    JOBS[name](tmp_path, small)(progress=lambda done, total: calls.append(done))
    assert calls[:3] == [0, 0, 0]


def test_a_job_without_work_reports_no_total_of_zero(small):
    calls, indices = [], np.zeros((0, 2), "i4")
    ops.scatter(IMAGE, 1, indices, device=small, progress=lambda *pair: calls.append(pair))
    assert calls == []


def test_a_slow_network_reports_within_each_window(tmp_path):
    calls = []
    deep(tmp_path, slow())(random(1, 2, 256, 128), window=128, progress=lambda *x: calls.append(x))
    assert len(calls) > 10 * 3  # windows


def test_cancelling_a_long_job_ends_it_within_a_second(tmp_path):
    model, raised = ops.Model.load(convolutional(tmp_path, 3)), []
    scan = np.broadcast_to(np.float32(1), (1, 2, 40_000, 64, 64))

    def cancel(done, total):
        if done:
            raised.extend([time.monotonic(), submitted.call_count])
            raise CancelledError

    with spying_on("submit") as submitted, pytest.raises(CancelledError):
        model(scan, window=32, overlap=0.75, argmax=True, progress=cancel)
    assert submitted.call_count == raised[1]
    assert time.monotonic() - raised[0] < 1


@pytest.mark.parametrize("name", ["whole", "one window"])
def test_the_function_cannot_spoil_the_run_that_calls_it(name, tmp_path, small):
    job, refused = JOBS[name](tmp_path, small), []
    expected = job()

    def run_again(done, total):
        try:
            job.func(-job.args[0], **job.keywords)
        except ops.ValidationError as error:
            refused.append(str(error))

    assert_same_bits(job(progress=run_again), expected)
    assert {"running already" in message for message in refused} == {True}


def test_operators_in_the_function_neither_hide_nor_add_a_fault(tmp_path):
    body = "a = Mul(x, x) b = Cast<to=1>(a) y = Softmax(b)"
    model = ops.Model.load(save(tmp_path / "n.onnx", "(int64[n] x) => (float[] y)", body))
    small, large = (ops.Tensor.from_numpy(np.int64([n])) for n in (1, 2**20))
    with pytest.raises(ops.ValidationError, match="32 bits"):
        model(np.int64([2**20, 1]), progress=lambda *_: small * small)
    assert model(np.int64([2, 2]), progress=lambda *_: large * large).tolist() == [0.5, 0.5]


def test_a_model_without_layers_still_finishes(tmp_path):
    path, calls = save(tmp_path / "n.onnx", "(float[n] x) => (y)", "y = Identity(x)"), []
    ops.Model.load(path)([1], progress=lambda done, total: calls.append(done / total))
    assert (calls[0], calls[-1]) == (0, 1)


def test_anything_else_is_refused():
    with pytest.raises(ops.ValidationError, match=r"progress is 'yes'; .* \(done, total\)"):
        ops.pad([1], 1, progress="yes")


@pytest.mark.quick
def test_a_second_attempt_counts_through_what_is_left():
    reports = []
    attempts = over_attempts(lambda *report: reports.append(report))
    next(attempts)(4, 10)
    second = next(attempts)
    for done in range(4):
        second(done, 3)
    assert reports == [(4, 10), (4, 10), (6, 10), (8, 10), (10, 10)]
