"""Which adapter a device opens, and what is said when a driver refuses."""

import dataclasses
import logging
import re
from unittest import mock

import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.support import chosen_adapter, run_python
from wgpu_backend import discovery
from wgpu_backend.runtimes.connection import LOST
from wgpu_ops.cli import main

pytestmark = pytest.mark.runtime


@pytest.fixture
def cards(device, monkeypatch):
    """Three cards that stand for the real adapter. The first will not open."""
    runtime = device.adapter.runtime
    handle = dict(discovery._discover(runtime))[device.adapter]
    module = discovery._module_of(runtime)
    connect, broken = module.Connection, object()

    def open_unless_broken(adapter, features):
        if adapter is broken:
            raise ops.DeviceLostError(f"{LOST} Parent device\n is lost")
        return connect(adapter, features)

    found = [
        (dataclasses.replace(device.adapter, name=name, kind="discrete"), own)
        for name, own in [("Broken 1", broken), ("Radeon 780M", handle), ("RTX 4090", handle)]
    ]
    monkeypatch.setattr(discovery, "_discover", lambda _: found)
    monkeypatch.setattr(module, "Connection", open_unless_broken)
    monkeypatch.delenv("WGPU_OPS_ADAPTER", raising=False)
    discovery._warn_once.cache_clear()
    return found


@pytest.mark.parametrize(
    ("variable", "name"),
    [("2", "RTX 4090"), ("4090", "RTX 4090"), (" rtx ", "RTX 4090"), ("", "Radeon 780M")],
)
def test_the_variable_names_the_default(cards, monkeypatch, variable, name):
    monkeypatch.setenv("WGPU_OPS_ADAPTER", variable)
    assert ops.Device().adapter.name == name
    assert ops.Device(1).adapter.name == "Radeon 780M"


def test_an_unknown_name_lists_the_adapters(cards, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_ADAPTER", "Arc")
    with pytest.raises(ops.DeviceError, match=r"'Arc'.*WGPU_OPS_ADAPTER.*0: Broken.*2: RTX 4090"):
        ops.Device()


@pytest.mark.parametrize("number", ["4", "78"])
def test_a_wrong_number_is_not_taken_for_part_of_a_name(cards, monkeypatch, number):
    monkeypatch.setenv("WGPU_OPS_ADAPTER", number)
    with pytest.raises(ops.DeviceError, match=f"No adapter matches {number}"):
        ops.Device()


def test_falling_back_to_software_gives_one_warning(cards, caplog):
    cards[1:] = [(dataclasses.replace(cards[1][0], kind="software"), cards[1][1])]
    ops.Device()
    (message,) = caplog.messages
    assert message.endswith("is lost. It is correct, but slow.")


def test_check_reports_a_gpu_that_does_not_open(cards, capsys):
    with pytest.raises(SystemExit, match="WRONG"):
        main(["check"])
    assert re.search(r"Broken 1 .*\nIt does not open: .*is lost", capsys.readouterr().out)


def test_the_next_is_taken_if_the_best_will_not_open(cards, caplog):
    with caplog.at_level(logging.WARNING, "wgpu_ops"):
        device, _ = ops.Device(), ops.Device()
    assert ops.pad([1], 1, device=device).tolist() == [0, 1, 0]
    assert caplog.messages == [
        f"wgpu-ops is using {cards[1][0]}, because {cards[0][0]} could not be opened: "
        "Parent device is lost."
    ]


def test_an_adapter_that_was_named_is_not_replaced(cards, monkeypatch):
    with pytest.raises(ops.DeviceError, match=r"^Broken 1 .* could not be opened.*wgpu-ops info"):
        ops.Device("broken")
    monkeypatch.setenv("WGPU_OPS_ADAPTER", "0")
    with pytest.raises(ops.DeviceError, match="could not be opened"):
        ops.Device()


def test_if_none_opens_each_reason_is_given(cards):
    cards[1:] = [(adapter, cards[0][1]) for adapter, _ in cards[1:]]
    with pytest.raises(ops.DeviceError, match=r"Broken.* lost\. Radeon.* lost\. RTX.* lost\."):
        ops.Device()


def test_a_rejected_shader_is_named_and_the_device_lives_on():
    device = ops.Device()
    compile_ = device._manager.connection.create_pipeline

    def spoiled(label, source, accesses):
        return compile_(label, f"{source} no such WGSL", accesses)

    with (
        mock.patch.object(device._manager.connection, "create_pipeline", spoiled),
        pytest.raises(ops.DeviceError, match=r"(?s)kernel pad\.wgsl\. Update its driver.*no such"),
    ):
        ops.pad([1], 1, device=device)
    assert ops.pad([1], 1, device=device).tolist() == [0, 1, 0]


def command(*arguments, **environment):
    program = "import sys, wgpu_ops.cli; wgpu_ops.cli.main(sys.argv[1:])"
    return run_python("-c", program, *arguments, **environment)


def test_the_flag_reaches_a_tuned_script_and_overrules_the_variable(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import wgpu_ops as ops; print(ops.Device().adapter)")
    result = command("tune", "--adapter", chosen_adapter(), script, WGPU_OPS_ADAPTER="Arc 0")
    assert result.stdout.strip() == str(chosen_adapter()), result.stderr


@pytest.mark.parametrize(
    "arguments", [["check"], ["bench"], ["tune"], ["run", "m.onnx", "x", "-o", "y"]]
)
def test_each_command_that_opens_a_device_has_the_flag(tmp_path, arguments):
    save(tmp_path / "m.onnx", "(float[3] x) => (float[3] y)", "y = Relu(x)")
    result = command(*arguments, "--adapter", "Arc 0", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("wgpu-ops: No adapter matches 'Arc 0'")
