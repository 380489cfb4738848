"""The tuner. Its clock is replaced, so that nothing here depends on how fast anything is."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import case, check, check_quantised, problem_of
from tests.support import chosen_adapter, dispatches, noting_shaders, random, run_python, values_of
from wgpu_ops.conv.tuning import tuner
from wgpu_ops.conv.tuning.trial import Trial
from wgpu_ops.conv.tuning.winners import Winners

LAYER = case((1, 9, 8, 2), 3, 4, padding=1)
KEY = (
    "float32>float32 src=1x1x9x8x2 dst=1x1x9x8x4 kernel=1x3x3 stride=1x1x1 dilation=1x1x1 groups=1"
)
UNUSUAL = "registers-64-16-8"


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path / "cache"))
    return Winners(chosen_adapter()).path


def kernel_of(plan):
    constants = [dict(step.shader.constants) for step in dispatches(plan)]
    return [str(each["tile"]) for each in constants if "tile" in each][-1]


def clock(seconds):
    """Gives the unusual kernel this time, and all others 1."""
    return mock.patch.object(
        Trial,
        "seconds_of",
        side_effect=lambda program: seconds if kernel_of(program.plan) == UNUSUAL else 1,
    )


def store(file, **changes):
    """A file of version 1. Every later release must read this one."""
    adapter = chosen_adapter()
    contents = {"version": 1, "adapter": str(adapter), "driver": adapter.driver}
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({**contents, "winners": {KEY: UNUSUAL}, **changes}))


def winners(file):
    return json.loads(file.read_bytes())["winners"]


def test_the_winner_is_used_from_then_on_and_tuned_once(file):
    device = ops.Device(chosen_adapter())
    assert kernel_of(check(LAYER, device)) != UNUSUAL
    assert not file.parent.exists()
    with clock(0.5), ops.tune():
        assert kernel_of(check(LAYER, device)) == UNUSUAL
    assert winners(file) == {KEY: UNUSUAL}
    with clock(2) as timings:
        assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))) == UNUSUAL
        assert (
            kernel_of(check(LAYER, ops.Device(chosen_adapter(), {"max-loop-iterations": 999})))
            != UNUSUAL
        )
        with ops.tune():
            assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))) == UNUSUAL
    assert not timings.called


def test_correlate_is_tuned_as_its_convolution():
    device, arguments = ops.Device(chosen_adapter()), (random(9, 8), random(3, 3))
    with clock(0.5), ops.tune():
        ops.correlate(*arguments, device=device)
    with noting_shaders() as shaders:
        ops.correlate(*arguments, device=ops.Device(chosen_adapter()))
    assert UNUSUAL in map(str, values_of("tile", shaders))


def test_a_gain_within_the_noise_keeps_the_built_in_rule(file):
    with clock(0.99), ops.tune():
        assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))) != UNUSUAL
    assert winners(file) == {KEY: "built-in"}


@pytest.mark.parametrize(
    "layer",
    [
        case((1, 7, 6, 4), 2, 4, groups=4, dtype="f2", activation="tanh"),
        case((1, 3, 4, 70), 2, 4, transposed=True, stride=(1, 3), layout="NCHW"),
        case((1, 7, 6, 20), 2, 20, dtype="i1"),
        case((1, 9, 8, 40), 3, 20, fast_math=True, activation="tanh"),
    ],
    ids=str,
)
def test_every_candidate_agrees_in_other_kinds_of_layer(file, layer, caplog):
    with clock(0.5), ops.tune():
        plan = (check_quantised if layer.dtype == "i1" else check)(
            layer, ops.Device(chosen_adapter())
        )
    assert (kernel_of(plan), caplog.text) == (UNUSUAL, "")


@pytest.mark.parametrize("fault", ["stores nothing", "is wrong in one place"])
def test_a_fast_kernel_that_is_wrong_is_rejected(file, caplog, fault):
    result_of = Trial.result_of

    def faulty(trial, program):
        if kernel_of(program.plan) != UNUSUAL:
            return result_of(trial, program)
        if fault == "stores nothing":
            program.compiled()[1].clear()
            return result_of(trial, program)
        result = result_of(trial, program)
        result.flat[-1] += 0.001
        return result

    with clock(0.5), mock.patch.object(Trial, "result_of", faulty), ops.tune():
        check(LAYER, ops.Device(chosen_adapter()))
    assert winners(file) == {KEY: tuner.BUILT_IN}
    assert f"rejects the kernel {UNUSUAL}" in caplog.text


def test_fast_math_excuses_no_error_of_a_percent(device):
    trial = Trial(problem_of(case((1, 8, 8, 512), 3, 8, fast_math=True)), device)
    expected = np.full(4, 270, "f4")
    assert trial.agrees(expected + 0.01, expected)
    assert not trial.agrees(expected * 1.01, expected)


def test_winograd_is_stored_only_for_fast_math(file):
    fast, winograd = case((1, 9, 8, 2), 3, 4, padding=1, fast_math=True), f"winograd+{UNUSUAL}"
    store(file, winners={KEY: winograd, f"{KEY} fast-math": winograd})
    assert len(check(fast, ops.Device(chosen_adapter())).steps) == 3
    assert len(check(LAYER, ops.Device(chosen_adapter())).steps) == 1


def test_a_file_of_version_1_is_read(file):
    store(file)
    assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))) == UNUSUAL


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"", "Expecting value"),
        (b'{"version": 1, "winn', "Unterminated"),
        (b"\x80\x81", "decode"),
        (b"[]", "no JSON object"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        ({"version": 2}, "its version is 2"),
        ({"driver": "an older one"}, "its driver is 'an older one'"),
        ({"winners": {KEY: [1]}}, "not a table of names"),
    ],
)
def test_a_damaged_or_stale_file_is_ignored_and_kept(file, caplog, damage, cause):
    store(file, **damage if isinstance(damage, dict) else {})
    if isinstance(damage, bytes):
        file.write_bytes(damage)
    before, device = file.read_bytes(), ops.Device(chosen_adapter())
    assert kernel_of(check(LAYER, device)) != UNUSUAL
    with clock(0.5), ops.tune():
        check(LAYER, device)
    (warning,) = caplog.messages
    assert cause in warning
    assert (winners(file), file.with_suffix(".old").read_bytes()) == ({KEY: UNUSUAL}, before)


def test_a_stored_name_never_reaches_a_shader(file, caplog):
    store(file, winners={KEY: "gemm-0-0-0-0-0"})
    assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))).startswith("direct")
    assert "unknown kernel gemm-0-0-0-0-0" in caplog.text


def test_tuning_works_where_nothing_can_be_saved(file, caplog):
    file.parent.write_text("a file in the folder's place")
    with clock(0.5), ops.tune():
        assert kernel_of(check(LAYER, ops.Device(chosen_adapter()))) == UNUSUAL
    assert "could not save" in caplog.text


def test_processes_lose_none_of_each_others_winners(file):
    program = """
import sys, wgpu_ops as ops
from wgpu_ops.conv.tuning.winners import Winners
from tests.support import chosen_adapter
adapter = chosen_adapter()
print(flush=True), sys.stdin.read()
for number in range(60):
    Winners(adapter).add(f"{sys.argv[1]}{number}", "built-in")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen([sys.executable, "-c", program, n], **pipes) for n in "abc"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        with process:
            assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert len(winners(file)) == 180


def test_the_command_tunes_a_script_on_the_real_clock(file, tmp_path):
    np.savez(tmp_path / "layer.npz", *LAYER.arrays())
    (tmp_path / "net.py").write_text(
        "import sys, numpy, wgpu_ops\n"
        "if __name__ == '__main__':\n"
        "    print(wgpu_ops.conv2d(*numpy.load(sys.argv[2]).values(), padding=1).shape)"
    )
    command = "from wgpu_ops.cli import main; main()"
    result = run_python("-c", command, "tune", "net.py", "--data", "layer.npz", cwd=tmp_path)
    assert result.stdout == "(1, 9, 8, 4)\n"
    assert f"Tuned {KEY}: {winners(file)[KEY]} wins" in result.stderr
    missing = run_python("-c", command, "tune", "nothing.py", cwd=tmp_path)
    assert (missing.returncode, missing.stderr) == (1, "wgpu-ops: there is no script nothing.py.\n")
