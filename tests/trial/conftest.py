import pytest

from wgpu_backend import discovery
from wgpu_ops.core import device as devices
from wgpu_ops.core.verdicts import choice, processes
from wgpu_ops.core.verdicts.verdict import VerdictFile


@pytest.fixture
def exit_handlers(monkeypatch):
    handlers = []
    monkeypatch.setattr(processes, "atexit", type("Exit", (), {"register": handlers.append}))
    return handlers


@pytest.fixture
def new_process(monkeypatch, exit_handlers):
    """A function that forgets all that a process remembers of verdicts and default devices."""

    def forget():
        monkeypatch.setattr(devices, "_shared", {})
        monkeypatch.setattr(choice, "_known", {})
        for module, name in (
            (choice, "_expected"),
            (choice, "_waited_for"),
            (processes, "_scheduled"),
        ):
            monkeypatch.setattr(module, name, set())
        exit_handlers.clear()

    return forget


@pytest.fixture
def file(device, tmp_path, monkeypatch, new_process):
    """The default adapter's missing verdict, in a process that names no runtime and has trials."""
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv(processes.MODE_VARIABLE, "software")
    monkeypatch.setenv("WGPU_OPS_ADAPTER", str(device.adapter))  # which also silences a warning
    monkeypatch.delenv(discovery.RUNTIME_VARIABLE, raising=False)
    (tmp_path / "cache").mkdir()
    new_process()
    return VerdictFile.of(choice.as_wgpu_sees(device.adapter))
