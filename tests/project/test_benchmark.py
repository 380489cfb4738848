"""The benchmark's checks and tables. Nothing here depends on how fast anything is."""

import inspect
import operator
from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from benchmarks import ours, report, timing
from benchmarks.contenders import DAWN, FAST, OURS, PEERS
from benchmarks.goals import (
    call_goals,
    convolution_goals,
    print_goals,
    scaling_goals,
    workload_goals,
)
from benchmarks.pages import render_pages
from benchmarks.pages.saved import SavedRuns
from benchmarks.runner import NOT_TIMED, measure
from benchmarks.saving import save
from benchmarks.scaling import measure_scaling
from benchmarks.workloads.attention import Attention
from benchmarks.workloads.base import WrongAnswerError
from benchmarks.workloads.call_table import CALLS, ROWS_BY_NAME
from benchmarks.workloads.components import Components
from benchmarks.workloads.conv import CONVOLUTIONS, Conv, NarrowConv, TransposedConv
from benchmarks.workloads.files import File
from benchmarks.workloads.jobs import Scan
from benchmarks.workloads.linear import Linear
from benchmarks.workloads.pad import Pad
from benchmarks.workloads.scatter import Scatter
from tests import reference
from tests.support import PUBLIC_NAMES
from wgpu_ops.onnx.rules.table import RULES

SMALL = Conv("small", 2, (9, 8), 3, 4, stride=2, dilation=2)


@pytest.mark.quick
def test_the_published_figures_are_those_of_the_saved_runs():
    pages = render_pages().items()
    stale = [path.name for path, text in pages if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `python -m benchmarks.pages`"


def has_a_row(function):
    """It is a row's call, or is named in the lambda that is."""
    return any(
        row.ours is function or function.__name__ in names_in(row.ours)
        for row in ROWS_BY_NAME.values()
    )


def names_in(call):
    return call.__code__.co_names if getattr(call, "__name__", "") == "<lambda>" else ()


@pytest.mark.quick
def test_every_public_function_has_a_row():
    functions = [each for name in PUBLIC_NAMES if inspect.isfunction(each := getattr(ops, name))]
    # PyTorch has no `label`, which has workloads of its own. The others compute nothing.
    expected = {"label", "adapters", "default_device", "read_image", "tune"}
    assert {each.__name__ for each in functions if not has_a_row(each)} == expected


@pytest.mark.quick
def test_every_tensor_operator_has_a_row():
    names = {name.strip("_") for name in vars(ops.Tensor) if name.startswith("__")}
    names &= {name.strip("_") for name in operator.__all__}
    assert {"add", "and", "getitem"} < names
    assert not [name for name in names if f"operator_{name}" not in ROWS_BY_NAME]


@pytest.mark.quick
def test_every_family_of_onnx_operators_has_a_row():
    kinds = [row.ours.kind for row in ROWS_BY_NAME.values() if hasattr(row.ours, "kind")]
    families = {rule.lower.__module__ for kind, rule in RULES.items() if "." not in kind}
    timed = {RULES[kind].lower.__module__ for kind in kinds}
    assert families - timed == {"wgpu_ops.onnx.rules.contrib"}  # It is built from the others.


def test_calls_are_listed_worst_first_with_their_share_of_the_bandwidth(capsys):
    calls = [each for each in CALLS if each.size == "large" and not each.is_on_host][:2]
    first, second = (each.name for each in calls)
    results = {
        "wgpu-ops": dict.fromkeys((first, second), timing.Seconds(0.002, moved_bytes=1e6)),
        "PyTorch": {first: 0.016, second: 0.001},
    }
    report.print_calls(calls, results, 2.0)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"| {second} | 2 | 25% | 1 (0.50×) | | {first} | 2 | 25% | 16 (8.00×) |" in printed
    assert [goal.measured for goal in call_goals(results)] == pytest.approx([2, 0.5])


def test_a_saved_run_is_read_back_and_never_mixed_with_another(tmp_path):
    column = {"ct": timing.Seconds(2, host_bytes=5), "scan": "crashed", "copy": NOT_TIMED}
    save(tmp_path / "first.json", {"wgpu-ops": column})
    runs = SavedRuns(tmp_path)
    assert runs.entries == {
        ("wgpu-ops", "ct"): {"seconds": 2, "host_bytes": 5},
        ("wgpu-ops", "scan"): {"reason": "crashed"},
    }
    assert all(runs.measured[0][key] for key in ("date", "card", "versions"))
    save(tmp_path / "second.json", {"wgpu-ops": column})
    with pytest.raises(ValueError, match="repeats ct"):
        SavedRuns(tmp_path)


def test_an_answer_as_rough_as_tf32_is_caught():
    src, weights = SMALL.arrays()
    dst = reference.convolve(src, weights, stride=2, dilation=2, padding=2)
    SMALL.check(src, weights, dst)
    with pytest.raises(WrongAnswerError, match="relative error"):
        SMALL.check(src, weights, dst * 1.0003)


@pytest.mark.parametrize(
    "workload",
    [
        SMALL,
        NarrowConv("", 1, (9, 9), 8, 8, dtype="int8"),
        NarrowConv("", 1, (9, 9), 8, 8, dtype="float16"),
        TransposedConv("", 1, (3, 3, 3), 4, 4, stride=2),
        Pad("", (2, 3, 8, 8), "uint8", "reflect"),
        Scatter("", 99, (7, 4), True),
        File(".nii.gz", False, (9, 8, 7)),
        File(".tif", True, (9, 8, 7)),
        Linear("", 9, 5, 7),
        Linear("", 9, 5, 7, "float16"),
        Attention("", (1, 2, 9, 8), "float16"),
        Components("", 0.6, (9, 8, 7), 2, is_noise=True),
        Components("", 0.5, (9, 8), is_noise=True, is_on_host=True),
    ],
)
def test_our_column_is_measured(workload):
    assert measure(OURS, workload) > 0


def test_components_may_be_numbered_in_any_order_but_not_joined_otherwise():
    workload, mask = Components("", 0, (4,)), np.array([True, False, True, True])
    workload.check(mask, np.int32([2, 0, 1, 1]), 2)
    for labels, count in ([1, 0, 1, 2], 2), ([1, 1, 2, 2], 2), ([1, 0, 2, 3], 3):
        with pytest.raises(WrongAnswerError, match="components"):
            workload.check(mask, np.int32(labels), count)


def test_our_scan_is_measured(tmp_path, monkeypatch):
    """The scan reaches into a Model's private parts, so a change to them can break it."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[1, 1, 8, 8, 8] x) => (float[1, 2, 8, 8, 8] y) {
            cosine = Cos(x)
            y = Concat<axis = 1>(x, cosine)
        }""")
    onnx.save(model, tmp_path / "net.onnx")
    monkeypatch.setattr(ours, "_exported", lambda _: nullcontext(tmp_path / "net.onnx"))
    monkeypatch.setattr(ours, "WINDOW", 8)
    monkeypatch.setattr(Scan, "_expected", None)  # It needs PyTorch.
    assert measure(OURS, Scan("", (20, 8, 8), 2)).figures["device_bytes"] > 0


def test_transfers_cancel_unless_they_drown_the_layers(monkeypatch):
    for timer in "best_of", "seconds_per_call":
        monkeypatch.setattr(timing, timer, lambda seconds, *_, **__: seconds)
    assert timing.seconds_per_layer(lambda layers: 1 + layers / 100) == pytest.approx(0.01)
    with pytest.raises(ArithmeticError, match="513 layers is lost"):
        timing.seconds_per_layer(lambda layers: 1 - layers / 1e6)


def test_tables_give_ratios_reasons_and_missed_goals(capsys):
    results = {
        "wgpu-ops": {"c2_56": 0.002},
        "PyTorch": {"c2_56": 0.001},
        "ORT": {"c2_56": "crashed"},
    }
    report.print_times([Conv("c2_56", 32, (56, 56), 64, 64)], results)
    print_goals([*workload_goals(results)])
    printed = " ".join(capsys.readouterr().out.split())
    assert "| c2_56 | 2 | 3.7 | 1 (0.50×) | – |" in printed
    assert "ORT on c2_56: crashed" in printed
    assert "| 0.50 | at least 1 | MISSED |" in printed


def test_each_network_is_held_against_the_peer_of_its_own_precision():
    results = {
        "wgpu-ops": {"net_nnunet": 10.0},
        "Dawn": {"net_nnunet": 5.0},
        "PyTorch": {"net_nnunet": 40.0},
        "TF32": {"net_nnunet": 12.0},
        "compiled_half": {"net_nnunet": 6.0},
    }
    goals = [(goal.measured, goal.is_met) for goal in workload_goals(results)]
    assert goals == [(1.2, False), (1.2, True)]


def test_means_need_every_row_and_the_worst_row_is_named():
    names = [layer.name for layer in CONVOLUTIONS]
    results = {
        "wgpu-ops": dict.fromkeys(names, 2.0),
        "fast_math": {**dict.fromkeys(names, 1.0), "c2_7": 8.0},
        "PyTorch": dict.fromkeys(names, 3.0),
        "ORT": {"c2_56": 9.0},
        "ncnn": {"c2_56": 0.5, "c2_28": "crashed"},
    }
    assert {goal.name: goal.measured for goal in convolution_goals(results)} == pytest.approx(
        {
            "float32, times cuDNN's, geometric mean": 1.5,
            "fast_math, times cuDNN's float32, geometric mean": 3 / 8 ** (1 / 15),
            "fast_math, times cuDNN's float32, at its worst (c2_7)": 3 / 8,
            "fast_math, times the best portable peer, at its worst (c2_56)": 0.5,
        }
    )


def test_dawns_float16_is_held_against_each_type_of_its_peers():
    names = [layer.name for layer in CONVOLUTIONS]
    halves = [f"{name}_float16" for name in names]
    results = {
        "Dawn": {**dict.fromkeys(halves, 2.0), "c2_single_float16": 2.0**16},
        "PyTorch": dict.fromkeys(names, 12.0) | dict.fromkeys(halves, 1.0),
        "ncnn": {"c2_56_float16": 5.0, "c2_56": 1.0},
    }
    assert [goal.measured for goal in convolution_goals(results)] == pytest.approx([3, 0.5, 2.5])


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(each, id=each.title, marks=[pytest.mark.dawn] * (each == DAWN))
        for each in (FAST, *PEERS)
        if each.module == OURS.module
    ],
)
def test_our_variants_time_their_own_layers_alone(variant):
    layer = Conv("", 1, (5, 5), 4, 20, kernel=1)
    assert measure(variant._replace(layers=[layer]), layer) > 0
    assert measure(variant, layer) == "not timed"


def test_peak_memory_is_that_of_the_tensors(capsys):
    scaling = measure_scaling(lambda n: Pad("rows", (n, 4, 256, 256), "float32", margin=0), 2**20)
    assert [round(cost.peak_bytes / 2**20) for cost in scaling[1:]] == [2, 20, 20]
    report.print_scalings([scaling])
    print_goals([*scaling_goals([scaling])])
    printed = " ".join(capsys.readouterr().out.split())
    assert "| 2 | 20 (10.00×) |" in printed
    assert "Memory at 10× the size, at its worst (rows) | 10.00 | at most 11.5 | met" in printed
