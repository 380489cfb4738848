"""Work that a driver silently aborts is noticed before any result is believed."""

import itertools
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from wgpu_backend.commands import Dispatch
from wgpu_backend.queue import INBOX_BYTES
from wgpu_backend.runtimes import connection
from wgpu_backend.tally import WORDS

pytestmark = pytest.mark.runtime


@contextmanager
def running_only(keep):
    """Run only `keep(number, commands)` of each submission, and yield the whole submissions."""
    encode, submissions = connection.encode, []

    def faulty(encoder, commands, *rest):
        submissions.append(commands)
        encode(encoder, keep(len(submissions) - 1, commands), *rest)

    with mock.patch.object(connection, "encode", faulty):
        yield submissions


def nothing(_number, _commands):
    return []


def job(device, value):
    """Submit a staged upload, then a small upload and a pass, then the same with a download."""
    ops.Tensor.from_numpy(np.full(INBOX_BYTES + 4, value, "u1"), device=device)
    for _ in range(2):
        device._manager.submit()
        padded = ops.pad(ops.Tensor.from_numpy([value], device=device), 1)
    return padded.numpy().tolist()


def cuts(commands):
    """Yield each way to end a submission early, as the positions that are lost."""
    return (range(start, len(commands)) for start in range(len(commands)))


def single_runs(commands):
    """Yield the positions of each pass and each run of copies, which Metal may abort alone."""
    runs = itertools.groupby(range(len(commands)), lambda at: isinstance(commands[at], Dispatch))
    return ([*run] for _, run in runs)


@pytest.mark.parametrize("faults", [cuts, single_runs])
def test_every_abort_in_a_job_loses_the_device(faults):
    def used_device():
        device = ops.Device()
        assert job(device, 1) == [0, 1, 0]  # which leaves plausible stale data
        return device

    with used_device() as device, running_only(lambda _, commands: commands) as submissions:
        assert job(device, 2) == [0, 2, 0]
    assert len(submissions) == 3
    for faulty, whole in enumerate(submissions):
        for lost in faults(whole):

            def keep(number, commands, faulty=faulty, lost=lost):
                return [x for at, x in enumerate(commands) if number != faulty or at not in lost]

            with used_device() as device, running_only(keep):
                with pytest.raises(ops.DeviceLostError, match="aborted"):
                    job(device, 2)
                assert device._manager.is_lost


@pytest.mark.parametrize("ending", [ops.Tensor.numpy, lambda x: x.device.synchronize()])
@pytest.mark.parametrize("later", [0, 1, 2, WORDS + 1])
def test_later_work_does_not_hide_a_dropped_upload(ending, later):
    device = ops.Device()
    tensor, other = (ops.Tensor.from_numpy([1], device=device) for _ in range(2))
    device.synchronize()
    with running_only(nothing):
        tensor.write([2])
        device._manager.submit()
    for _ in range(later):
        other.write([3])
        device._manager.submit()
    with pytest.raises(ops.DeviceLostError, match="aborted"):
        ending(tensor)


def test_a_dropped_download_does_not_give_the_one_before():
    device = ops.Device()
    first, second = (ops.Tensor.from_numpy([n], device=device) for n in (1, 2))
    assert first.numpy() == 1
    out = np.zeros(8, np.uint8)
    with running_only(nothing), pytest.raises(ops.DeviceLostError, match="aborted"):
        device._manager.download(second._storage.buffer, out)
    assert not out.any()


def test_a_download_that_started_before_an_abort_is_still_right():
    device, out = ops.Device(), np.zeros(1, np.uint8)
    tensor = ops.Tensor.from_numpy(np.uint8([7]), device=device)
    finish = device._manager.start_download(tensor._storage.buffer, 1)
    with running_only(nothing):
        tensor.write(np.uint8([8]))
        device._manager.submit()
    finish(out)
    assert out == 7
    with pytest.raises(ops.DeviceLostError, match="aborted"):
        device.synchronize()


def test_many_transfers_without_a_pass_raise_no_alarm():
    tensor = ops.Tensor.from_numpy([0], device=ops.Device())
    for value in range(2 * WORDS):
        tensor.write([value])
        assert tensor.numpy() == tensor.numpy() == value


def test_the_count_may_wrap_around():
    device = ops.Device()
    tally = device._manager._queue._tally
    tally.marks = 2**32 - 3
    words = np.arange(tally.marks, tally.marks + WORDS, dtype="u8").astype("u4")
    device._manager.connection.write_buffer(tally.buffers[0], 0, words.view("u1"))
    assert [job(device, value) for value in (1, 2)] == [[0, 1, 0], [0, 2, 0]]
    assert tally.checked > 2**32
