"""When a trial runs, who waits for it, and how its verdict is kept."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import filelock
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.support import run_python
from tests.trial.programs import PLAIN, stand_in
from wgpu_backend import discovery
from wgpu_ops.cli import main
from wgpu_ops.core.device import opening_default_device
from wgpu_ops.core.plan import Slowness
from wgpu_ops.core.verdicts import choice, processes, verdict
from wgpu_ops.core.verdicts.verdict import Verdict, VerdictFile


@pytest.fixture
def load(tmp_path):
    path = save(tmp_path / "m.onnx", "(float[3] x) => (float[3] y)", "y = Relu(x)")
    return lambda precision="float16": ops.Model.load(path, precision=precision).device


def test_a_float16_model_waits_once_and_later_processes_read_the_verdict(
    file, load, new_process, monkeypatch, tmp_path, caplog, exit_handlers
):
    found = replace(PLAIN, slowness=Slowness(heavy_plain=3))
    trials = stand_in(monkeypatch, tmp_path, found)
    for _ in range(2):
        assert load()._target.slowness == (3, 1, 1)
        assert not exit_handlers
        new_process()
    assert (trials(), file.read(), caplog.messages) == (1, found, [])


def test_a_job_that_cannot_gain_leaves_the_trial_until_its_exit(
    file, load, monkeypatch, tmp_path, exit_handlers
):
    trials = stand_in(monkeypatch, tmp_path)
    if load("float32").adapter.backend == "Metal":
        assert trials() == 1
        return
    assert load("float16")._verdict == Verdict()  # The default device is open by now.
    assert ops.Device()._verdict == Verdict()
    assert (trials(), len(exit_handlers)) == (0, 1)
    file.write(PLAIN)
    assert ops.Device()._verdict == Verdict()


def test_a_float32_model_waits_on_metal(file, load, monkeypatch, tmp_path):
    found = [
        (replace(each, backend="Metal"), handle) for each, handle in discovery._discover("wgpu")
    ]
    monkeypatch.setattr(discovery, "_discover", lambda _: found)
    monkeypatch.delenv("WGPU_OPS_ADAPTER")
    stand_in(monkeypatch, tmp_path)
    assert load("float32")._verdict == PLAIN


def test_a_pipeline_waits_when_it_runs_and_not_when_it_loads(file, monkeypatch, tmp_path):
    trials = stand_in(monkeypatch, tmp_path)
    path = save(tmp_path / "m.onnx", "(float[3] x) => (float[3] y)", "y = Relu(x)")
    ops.Pipeline.load(path, precision="float16")
    assert trials() == 0
    assert ops.default_device()._verdict == PLAIN


def test_the_trial_outlives_a_process_that_does_not_wait_for_it(file, tmp_path):
    """The real trial, without Dawn. It starts only when this test says so, after the exit."""
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, sys, time
sys.path.remove({str(tmp_path)!r})
del sys.modules["sitecustomize"]
try:
    import sitecustomize  # any that this one hides
except ImportError:
    sys.modules["sitecustomize"] = sys
sys.modules["wgpudawn"] = None
for _ in range(6000):
    if os.path.exists({str(tmp_path / "go")!r}):
        break
    time.sleep(0.05)
sys.path.insert(0, {str(tmp_path)!r})
""")
    program = f"""
import os, sys, wgpu_ops as ops
ops.pad([1], 1)
sys.path.insert(0, {str(tmp_path)!r})
os.environ["GALLIVM_PERF"] = "nopt"
"""
    result = run_python("-W", "error", "-c", program)
    assert (result.returncode, result.stderr, file.read()) == (0, "", None)
    (tmp_path / "go").touch()
    for _ in range(6000):
        if stored := file.read():
            break
        time.sleep(0.05)
    assert (stored.fault, stored.has_units, len(stored.microseconds)) == ("", False, 4)


def test_parallel_jobs_share_one_trial(file, monkeypatch, tmp_path):
    trials = stand_in(monkeypatch, tmp_path, before="time.sleep(0.3)")
    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(processes.run_now, [file] * 3, [0] * 3)] == [PLAIN] * 3
    assert trials() == 1


def test_a_lock_that_is_never_released_stops_nobody(file, load, monkeypatch, tmp_path, caplog):
    trials = stand_in(monkeypatch, tmp_path)
    monkeypatch.setattr(processes, "TIME_LIMIT", 0.01)
    with filelock.FileLock(file.path.with_suffix(".lock")):
        processes.supervise(str(file.path), json.dumps(file.header), "0")
        assert load()._verdict == Verdict()
    assert (trials(), len(caplog.messages)) == (0, 1)


def test_a_job_that_fails_ends_the_trial_and_stores_nothing(file, monkeypatch, tmp_path, caplog):
    trials, children = stand_in(monkeypatch, tmp_path, before="time.sleep(600)"), []
    found = [(replace(each, kind="discrete"), own) for each, own in discovery._discover("wgpu")]
    monkeypatch.setattr(discovery, "_discover", lambda _: found)
    monkeypatch.delenv("WGPU_OPS_ADAPTER")
    start = subprocess.Popen

    def recorded(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    def job():
        with opening_default_device("float16"):
            while not trials():
                time.sleep(0.01)
            raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "Popen", recorded)
    with pytest.raises(KeyboardInterrupt):
        job()
    assert children[-1].poll() is not None
    assert (trials(), [*file.path.parent.glob("*.json")], caplog.messages) == (1, [], [])


@pytest.mark.parametrize("where", ["software", "frozen", "embedded"])
def test_where_no_trial_starts(file, load, monkeypatch, tmp_path, exit_handlers, where):
    trials = stand_in(monkeypatch, tmp_path)
    if where == "software":
        found = [(replace(x, kind="software"), own) for x, own in discovery._discover("wgpu")]
        monkeypatch.setattr(discovery, "_discover", lambda _: found)
        monkeypatch.setenv("WGPU_OPS_ADAPTER", "0")
        monkeypatch.delenv(processes.MODE_VARIABLE)
    elif where == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    else:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "blender"))
    assert (load()._verdict, trials(), exit_handlers) == (Verdict(), 0, [])


@pytest.mark.parametrize(
    ("before", "fault"),
    [("os._exit(139)", "crashed with status 139"), ("time.sleep(600)", "hung for 0.2 seconds")],
)
def test_a_trial_that_dies_even_without_dawn_is_reported_once(
    file, load, new_process, monkeypatch, tmp_path, caplog, before, fault
):
    stand_in(monkeypatch, tmp_path, before=before)
    monkeypatch.setattr(processes, "TIME_LIMIT", 0.2 if "hung" in fault else 600)
    for _ in range(2):
        assert load()._verdict == Verdict(fault=fault)
        new_process()
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert f"{fault}. To try again, delete {file.path}" in record.message


def test_a_fault_in_the_background_is_reported_by_the_next_process(
    file, new_process, monkeypatch, tmp_path, caplog
):
    stand_in(monkeypatch, tmp_path, before="'plain' in sys.argv or os._exit(1)")
    processes.supervise(str(file.path), json.dumps(file.header), "0")
    assert caplog.messages == []
    for _ in range(2):
        assert ops.Device()._verdict == replace(PLAIN, fault="crashed with status 1")
        new_process()
    assert len(caplog.messages) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signals")
def test_a_trial_that_is_killed_from_outside_is_provisional(file, load, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, before="os.kill(os.getpid(), 15)")
    assert load()._verdict.is_provisional


@pytest.mark.parametrize(("is_provisional", "hours"), [(True, 0), (True, 2), (False, 10**4)])
def test_only_an_old_provisional_verdict_is_replaced(
    file, load, monkeypatch, tmp_path, is_provisional, hours
):
    stand_in(monkeypatch, tmp_path)
    file.write(earlier := Verdict(is_provisional=is_provisional))
    os.utime(file.path, (time.time() - 3600 * hours,) * 2)
    assert load()._verdict == file.read() == (PLAIN if hours == 2 else earlier)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("{", "["),
        ('"version": 1', '"version": 2'),
        ('"units_win": false', '"units_win": "no"'),
        ('"fault"', '"fate"'),
        ("1.0,", "NaN,"),
        ("1.0,", ""),
    ],
)
def test_a_damaged_verdict_is_replaced(file, load, monkeypatch, tmp_path, right, wrong):
    stand_in(monkeypatch, tmp_path)
    file.write(Verdict())
    file.path.write_text(file.path.read_text().replace(right, wrong, 1))
    assert load()._verdict == file.read() == PLAIN


def test_a_cache_that_cannot_be_written_is_reported(file, monkeypatch, tmp_path, caplog):
    trials = stand_in(monkeypatch, tmp_path)
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path / "trials.txt" / "cache"))
    file = VerdictFile.of(discovery.adapters("wgpu")[0])
    processes.supervise(str(file.path), json.dumps(file.header), "0")
    assert trials() == 0
    choice.expect_model("float16")
    assert ops.Device()._verdict == ops.Device()._verdict == PLAIN
    (message,) = caplog.messages
    assert (trials(), "Set WGPU_OPS_CACHE" in message) == (1, True)


@pytest.mark.quick
def test_each_driver_and_version_has_its_own_verdict(monkeypatch):
    adapter = ops.Adapter("RTX 4090", "discrete", "Vulkan", "580.1", frozenset(), {})
    paths = {VerdictFile.of(each).path for each in (adapter, replace(adapter, driver="580.2"))}
    versions = verdict._versions()
    assert versions["wgpu-ops"] == ops.__version__
    for name in "wgpu-ops", "wgpu", "wgpudawn":
        monkeypatch.setattr(verdict, "_versions", lambda name=name: versions | {name: "9"})
        paths.add(VerdictFile.of(adapter).path)
    assert len(paths) == 5


def test_info_shows_the_verdict_and_check_runs_the_trial(file, monkeypatch, tmp_path, capsys):
    def refuse(*_, **__):
        raise ops.DeviceError("The other checks would only take time.")

    trials = stand_in(monkeypatch, tmp_path, replace(PLAIN, fault=f"failed in {tmp_path}/a.wgsl"))
    monkeypatch.setattr("wgpu_ops.cli.check.Device", refuse)
    main(["info"])
    assert ("verdict: none yet" in capsys.readouterr().out, trials()) == (True, 0)
    with pytest.raises(SystemExit):
        main(["check"])
    report = capsys.readouterr().out
    assert "Verdict: plain kernels, since the trial failed in ..." in report
    assert str(tmp_path) not in report
    main(["info"])
    assert (
        f"auto is float16\n    to run the trial again, delete {file.path}"
        in capsys.readouterr().out
    )
