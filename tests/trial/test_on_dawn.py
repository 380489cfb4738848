"""The real trial with planted faults, and the runtime that a verdict chooses."""

import json
import threading
from dataclasses import replace

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import case, check, problem_of
from tests.support import dispatches, run_python
from tests.trial.programs import PLAIN, UNITS, planted, stand_in
from wgpu_backend import discovery
from wgpu_ops.conv.tuning.trial import Trial
from wgpu_ops.conv.tuning.tuner import key_of
from wgpu_ops.conv.tuning.winners import Winners
from wgpu_ops.core.verdicts import choice, processes
from wgpu_ops.trial import answers, course

pytestmark = pytest.mark.dawn


def test_sound_units_that_win_become_the_default(file, monkeypatch, caplog):
    planted(monkeypatch)
    choice.expect_model("float16")
    device = ops.default_device()
    assert (device.adapter.runtime, device._verdict.fault, caplog.messages) == ("dawn", "", [])
    assert device._target.matrix_shape
    assert device.adapter in ops.adapters()
    assert file.read() == device._verdict
    assert sum("matrix" in name for name in device._verdict.microseconds) == 3


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("source = source.replace('fn main', 'fn idle').replace('@compute', KEPT)", "wrong answer"),
        ("os.kill(os.getpid(), 11)", "crashed"),
        ("source += 'no WGSL'", "failed on Dawn"),
    ],
    ids=["wrong", "crash", "rejected"],
)
def test_a_planted_fault_leaves_plain_kernels_and_one_message(
    file, new_process, monkeypatch, caplog, fault, said
):
    does_nothing = "'@compute @workgroup_size(32) fn main() {} @compute'"
    planted(monkeypatch, fault.replace("KEPT", does_nothing))
    for _ in range(2):
        choice.expect_model("float16")
        assert ops.default_device().adapter.runtime == "wgpu"
        assert ops.Device(runtime="dawn")._target.matrix_shape is None
        new_process()
    (message,) = caplog.messages
    assert said in message
    assert len(file.read().microseconds) == 4  # The plain kernels were still raced.


def test_a_planted_hang_leaves_plain_kernels_and_one_message(
    file, new_process, monkeypatch, tmp_path, caplog
):
    """The time is up as soon as the trial has reached the planted hang."""

    def poll():
        processes.TIME_LIMIT = 0.01 if hung.exists() else 600
        if processes.TIME_LIMIT < 1:
            hung.unlink()

    hung = tmp_path / "hung"
    planted(monkeypatch, f"ONCE.acquire(); open({str(hung)!r}, 'w').close(); time.sleep(600)")
    monkeypatch.setattr(processes, "_raise_if_abandoned", poll)
    for _ in range(2):
        assert ops.Device(runtime="dawn")._target.matrix_shape is None
        assert ops.default_device().adapter.runtime == "wgpu"
        new_process()
    (message,) = caplog.messages
    assert "hung for" in message
    assert len(file.read().microseconds) == 4


def test_one_wrong_value_in_any_family_is_found(device, monkeypatch):
    def spoiled(compute):
        def result(*arguments, **options):
            array = compute(*arguments, **options)
            if getattr(arguments[0], "_device", dawn) is dawn:
                array.flat[-1] += 0.01 * np.abs(array).max()
            return array

        return result

    index = discovery.twin_of(ops.adapters().index(device.adapter), "dawn", "wgpu")
    dawn, checked = course._matrix_entries(index)
    plain = ops.Device(index, runtime="wgpu")
    pairs = [(units, course._plain_entry(plain, *key)) for key, units in checked.items()]
    for owner, name in (Trial, "result_of"), (answers, "matmul"), (answers, "attention"):
        monkeypatch.setattr(owner, name, spoiled(getattr(owner, name)))
    families = {name.split()[0].split("-")[0] for name in answers.wrong_kernels(pairs, dawn)}
    assert families == {"matmul", "attention", "matrices", "matrix_patch", "matrix_stem"}


def test_naming_dawn_waits_and_keeps_units_that_lose(file, monkeypatch, tmp_path):
    trials = stand_in(monkeypatch, tmp_path, replace(PLAIN, has_units=True))
    assert (bool(ops.Device(runtime="dawn")._target.matrix_shape), trials()) == (True, 1)
    assert ops.Device().adapter.runtime == "wgpu"


def test_what_only_wgpu_offers_still_opens(file, monkeypatch):
    file.write(UNITS)
    listed, own = ops.default_device().adapter, ops.Device(runtime="wgpu")
    assert (listed.runtime, own.adapter.runtime) == ("dawn", "wgpu")
    assert ops.Device(listed).adapter == ops.Device(features=listed.features).adapter == listed
    assert ops.Device(own.adapter).adapter == own.adapter
    for adapter in None, listed:
        assert ops.Device(adapter, features=iter(own.features)).features == own.features
        assert ops.Device(adapter, own.limits).limits == own.limits
    assert ops.default_device()._settings.runtime is None
    monkeypatch.setenv("WGPU_OPS_RUNTIME", "wgpu")
    assert ops.Device().adapter in ops.adapters() == ops.adapters("wgpu")


def test_if_dawn_no_longer_opens_wgpu_takes_over(file, monkeypatch, caplog):
    def refuse(*_):
        raise ops.DeviceError("No such device")

    file.write(UNITS)
    monkeypatch.setattr(discovery._module_of("dawn"), "Connection", refuse)
    assert ops.default_device().adapter in ops.adapters()
    assert (ops.Device().adapter.runtime, len(caplog.messages)) == ("wgpu", 1)


def test_the_next_gpu_follows_its_verdict_if_the_best_will_not_open(file, monkeypatch):
    def refusing(adapter, features):
        if adapter is None:
            raise ops.DeviceError("It is broken")
        return connect(adapter, features)

    file.write(UNITS)
    discover, module = discovery._discover, discovery._module_of("wgpu")
    broken, connect = replace(discover("wgpu")[0][0], name="Broken"), module.Connection
    found = {"wgpu": [(broken, None), *discover("wgpu")], "dawn": discover("dawn")}
    monkeypatch.setattr(discovery, "_discover", found.get)
    monkeypatch.setattr(module, "Connection", refusing)
    monkeypatch.delenv("WGPU_OPS_ADAPTER")
    assert ops.default_device().adapter == ops.adapters()[1] == ops.adapters("dawn")[0]


def test_dawn_is_not_imported_unless_it_won(file):
    file.write(replace(PLAIN, has_units=True))
    program = (
        "import sys, wgpu_ops as o; o.adapters(), o.Device(); print('wgpudawn' in sys.modules)"
    )
    assert run_python("-c", program).stdout.split() == ["False"]


def test_choices_tuned_under_wgpu_still_apply(file, caplog):
    def kernels():
        plan = check(layer, ops.Device())
        return {str(dict(step.shader.constants).get("tile")) for step in dispatches(plan)}

    file.write(UNITS)
    layer, own = case((1, 9, 9, 32), 3, 32), ops.Device(runtime="wgpu")
    assert "gemm-32-32-32-4-4" not in kernels()
    Winners(own.adapter).add(key := key_of(problem_of(layer), own), "gemm-32-32-32-4-4")
    assert "gemm-32-32-32-4-4" in kernels()
    Winners(ops.Device().adapter).add(key, "built-in")
    assert "gemm-32-32-32-4-4" not in kernels()
    assert json.loads(Winners(own.adapter).path.read_text())["winners"][key] != "built-in"
    assert caplog.messages == []


def test_a_compilers_error_stays_in_its_thread(monkeypatch):
    """The main thread makes a call between Dawn's report of an error and the end of its call."""
    from wgpudawn.backends.dawn._api import error_handler

    connection, report = ops.Device()._manager.connection, error_handler.handle_error
    reported, resumed = threading.Event(), threading.Event()

    def report_and_pause(*error):
        report(*error)
        reported.set()
        resumed.wait(60)

    other = ops.Device()._manager.connection
    monkeypatch.setattr(error_handler, "handle_error", report_and_pause)
    finish = connection.start_pipeline("bad", "no WGSL", ())
    try:
        assert reported.wait(60)
        other.create_buffer(16, "device")
    finally:
        resumed.set()
    with pytest.raises(ops.DeviceError, match="no WGSL"):
        finish()


def test_what_other_threads_print_while_dawn_starts_is_kept_and_its_notes_are_not():
    program = """
import sys, threading, wgpu_ops as ops
from wgpu_backend.runtimes import desktop

def find_adapters(api, find=desktop.find_adapters):
    handles = find(api)
    print("Warning: a note.\\n - While probing\\n    at Probe (a.cpp:1)\\n", file=sys.stderr)
    thread = threading.Thread(target=lambda: print("loaded\\n  label 1", file=sys.stderr))
    thread.start()
    thread.join()
    return handles

desktop.find_adapters = find_adapters
ops.adapters("dawn")
"""
    result = run_python("-c", program)
    assert (result.returncode, result.stderr) == (0, "loaded\n  label 1\n")
