"""The profiler. Nothing here depends on how fast anything is."""

import json
import time
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import random, spying_on
from wgpu_backend import stopwatch
from wgpu_backend.commands import Resolve, Timed
from wgpu_backend.runtimes import encoding

pytestmark = pytest.mark.driver


def configured_layer(device):
    conv = ops.DirectConv2d()
    tensors = (
        ops.Tensor.from_numpy(random(*s), device=device) for s in [(2, 9, 9, 3), (3, 3, 3, 5)]
    )
    conv.configure(*tensors, info=ops.ConvInfo(stride=2))
    return conv


def test_each_run_and_step_is_timed_in_order(device):
    conv = configured_layer(device)
    expected = configured_layer(device).run().numpy()
    began = time.perf_counter()
    with device.profile() as profile:
        conv.run(), conv.run()
        ops.scatter(np.zeros(9, "i4"), 1, [3], "add")
    elapsed = time.perf_counter() - began
    np.testing.assert_array_equal(conv.run().numpy(), expected)

    first, second, scatter = profile.operators
    assert [step.name for step in first.steps] == ["clear", "strided_copy", second.steps[0].name]
    assert second.steps[0].name.startswith("conv/direct-")
    assert [step.name for step in scatter.steps] == ["copy", "scatter/atomic"]
    assert second.shapes == "float32[2,9,9,3] float32[3,3,3,5] -> float32[2,4,4,5]"
    assert (second.flops, second.bytes) == (2 * 2 * 4 * 4 * 5 * 27, 4 * (486 + 135 + 160))
    assert 0 == first.start < second.start < scatter.start < elapsed
    assert 0 < first.seconds == sum(step.seconds for step in first.steps) < elapsed


def test_the_clock_counts_seconds(device):
    with device.profile() as profile:
        ops.pad([1], 1)
        before = time.perf_counter()
        time.sleep(0.2)
        ops.pad([1], 1)
        between = time.perf_counter() - before
    first, second = profile.operators
    assert 0.19 < second.start - (first.start + first.seconds) < between + 0.1


def test_split_and_transposed_plans_count_each_product_once():
    device = ops.Device(limits={"max-storage-buffer-binding-size": 4096})
    with device.profile() as profile:
        ops.conv_transpose2d(random(1, 30, 30, 2), random(2, 2, 3, 2), stride=3, device=device)
    (run,) = profile.operators
    assert run.flops == 2 * 900 * 4 * 6


def test_a_layer_norm_is_one_operator(device):
    with device.profile() as profile:
        ops.layer_norm(random(3, 8), 8, device=device)
    assert [run.name for run in profile.operators] == ["LayerNorm"]


def test_table_and_trace(device, tmp_path):
    conv = configured_layer(device)
    conv.run()
    with device.profile() as profile:
        conv.run(), conv.run()
    header, operator, kernel, total = (line.split() for line in str(profile).splitlines())
    assert header[-2:] == ["GFLOP/s", "GB/s"]
    assert (operator[0], operator[-5], operator[-3]) == ("DirectConv2d", "2", "100.0%")
    assert kernel[0] == profile.operators[0].steps[0].name
    assert total == ["Total", "2", operator[-4]]

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert [event["name"] for event in events] == [operator[0], kernel[0]] * 2
    run = profile.operators[1]
    assert (events[2]["ts"], events[2]["dur"]) == pytest.approx(
        (1e6 * run.start, 1e6 * run.seconds)
    )
    assert events[2]["args"]["FLOP/s"] == run.flops / run.seconds


def test_more_steps_than_one_set_of_timestamps(device):
    with mock.patch.object(stopwatch, "COMMANDS_PER_READING", 3), device.profile() as profile:
        for size in range(1, 11):
            ops.pad(ops.Tensor.from_numpy(np.ones(size, "u1")), 0)
            assert size != 5 or len(profile.operators) == 5
    assert [run.bytes for run in profile.operators] == [*range(2, 22, 2)]


def test_passes_have_a_dispatch_and_are_done_before_they_are_resolved(device):
    """Metal needs both."""
    connection = device._manager.connection
    read = connection.read_staging

    def wait(*arguments):
        read(*arguments)
        submit.call_args_list.append(mock.call(None, ["waited"]))

    with (
        mock.patch.object(encoding, "_encode_pass", side_effect=encoding._encode_pass) as passes,
        spying_on("submit") as submit,
        mock.patch.object(connection, "read_staging", wait),
        device.profile(),
    ):
        assert ops.scatter(np.arange(3, dtype="i4"), 5, [1], "add").tolist() == [0, 6, 2]
        ops.pad(ops.Tensor.from_numpy([1]), 1)
    timed = [call for call in passes.call_args_list if "timestamp_writes" in call.kwargs]
    assert [len(call.args[1]) for call in timed] == [1] * 4
    kinds = [type(command) for call in submit.call_args_list for command in call.args[1]]
    kinds = [kind for kind in kinds if kind in (Timed, str, Resolve)]
    assert kinds[kinds.index(Resolve) - 2 :][:2] == [Timed, str]


@pytest.mark.parametrize(
    "spoilt", [(0, 0), (-1, -1), (900, 0), (900, 800), (100, 200), (900, 2**62)]
)
def test_invalid_timestamps_are_shown_as_unknown(device, tmp_path, caplog, spoilt):
    readings = iter([(100, 200), (*spoilt, 1000, 1300), (0, 0)])
    tensor = ops.Tensor.from_numpy([1])

    def download(_, data):
        data.view(np.int64)[:] = next(readings)

    with (
        mock.patch.object(device._manager.transfers, "download", download),
        mock.patch.object(device._manager.connection, "seconds_per_tick", return_value=2**-20),
        device.profile() as profile,
    ):
        ops.pad(tensor, 1)
        assert len(profile.operators) == 1
        ops.pad(tensor, 2), ops.pad(tensor, 3)
        assert len(profile.operators) == 3
        ops.pad(tensor, 2)
    times = [(run.start, run.seconds) for run in profile.operators]
    np.testing.assert_array_equal(
        np.multiply(times, 2**20), [(0, 100), (np.nan, np.nan), (900, 300), (np.nan, np.nan)]
    )
    assert caplog.text.count("no valid times") == 1
    assert [line.count("?") for line in str(profile).splitlines()] == [0, 0, 0, 1, 1, 0, 0, 0]
    assert "nan" not in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert [event["dur"] * 2**20 for event in events] == [1e8, 1e8, 3e8, 3e8]


def test_nothing_is_timed_outside_the_block(device):
    conv = configured_layer(device)
    with pytest.raises(KeyError), device.profile() as profile:
        raise KeyError(conv.run())
    with spying_on("submit") as submit:
        conv.run().numpy()
    assert not any(Timed in map(type, call.args[1]) for call in submit.call_args_list)
    assert len(profile.operators) == 1


def test_an_empty_profile_and_a_closed_device():
    with ops.Device() as device, device.profile() as empty:
        pass
    assert str(empty).split()[-3:] == ["Total", "0", "0.000"]
    with ops.Device() as device, device.profile() as cut_short:
        configured_layer(device).run()
        device.close()
    assert cut_short.operators == []


def test_refusals(device):
    with pytest.raises(ops.DeviceError, match="timestamp-query"), ops.Device(features=[]).profile():
        pass
    with device.profile(), pytest.raises(ops.ValidationError, match="already"), device.profile():
        pass
