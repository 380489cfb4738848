"""`wgpu-ops check` passes on a sound adapter, and notices a planted fault."""

import platform
import re
from pathlib import Path
from unittest import mock

import pytest

import wgpu_ops as ops
from tests.matrix_shapes import device_with
from tests.shader_variants import KERNELS, MATRIX_KERNELS
from tests.support import running_only, spying_on
from wgpu_backend.runtimes.connection import Connection
from wgpu_ops.cli import check, check_cases, main

GROUPS = (
    "convolutions",
    "chosen_convolutions",
    "pads",
    "scatters",
    "components",
    "layers",
    "windows",
    "special_values",
    "rounding",
)


@pytest.mark.runtime
def test_a_sound_adapter_passes_and_no_kernel_is_left_out(device, capsys):
    with spying_on("create_pipeline") as compiled:
        main(["check"])
    report = capsys.readouterr().out
    assert report.endswith("All is right.\n")
    assert str(device.adapter) in report
    assert len(report.splitlines()) < 25
    assert str(Path.home()) not in report
    assert platform.node() not in report.split()
    lacking = set()
    if device._target.matrix_shape is None:
        lacking |= MATRIX_KERNELS
    elif device._target.matrix_shape.operands == "f32":
        lacking.add("conv/matrix_stem.wgsl")
    if device.adapter.kind == "software":
        lacking.add("normalize_rows.wgsl")
    if "shader-float32-atomic" not in device.features or device.adapter.kind == "software":
        lacking |= {"scatter/bucket_fill.wgsl", "scatter/bucket_fold.wgsl"}
    if "timestamp-query" not in device.features:
        lacking.add("marker.wgsl")
    assert KERNELS - {call.args[1] for call in compiled.call_args_list} <= lacking


def test_a_gpu_is_also_checked_on_the_kernels_that_only_it_plans():
    cases = check_cases.transformer_layers(device_with("intel"))
    with running_only("attention/matrices.wgsl", "matrix_product.wgsl", "normalize_rows.wgsl"):
        assert [check.fault_of(case) for case in cases if "float16" in case.name] == [None] * 3


@pytest.mark.parametrize(
    ("group", "right", "wrong", "fault"),
    [
        ("rounding", "+ 0xfffu + ((magnitude >> 13u) & 1u)", "", "to float16, 4 at a time: "),
        ("special_values", "0x7fffffffu) > 0x7f800000u", "0u) > 1u", "such as 0 for nan"),
        ("pads", "fn main", "C:\\Users\\Mary Ann Smith\\main fn main", "constant uint8: "),
    ],
    ids=["truncating", "fast math", "rejecting"],
)
def test_a_planted_fault_is_reported(monkeypatch, capsys, group, right, wrong, fault):
    def faulty(connection, label, source, accesses):
        if label != "tick":  # Without that shader, the device does not open.
            source = source.replace(right, wrong)
        return create_pipeline(connection, label, source, accesses)

    create_pipeline = Connection.create_pipeline
    monkeypatch.setattr(Connection, "create_pipeline", faulty)
    monkeypatch.setattr(ops.Adapter, "_converts_to_nearest", False)
    # The rest would only take time.
    monkeypatch.setattr(check, "Device", lambda *_, **__: ops.Device(features=[]))
    monkeypatch.setattr(check, "_timings", lambda _: [])
    for other in set(GROUPS) - {group}:
        monkeypatch.setattr(check_cases, other, mock.Mock(return_value=[]))
    with pytest.raises(SystemExit, match="WRONG"):
        main(["check"])
    report = capsys.readouterr().out
    assert fault in report
    assert not re.search("Users|Mary|Ann|Smith", report)
