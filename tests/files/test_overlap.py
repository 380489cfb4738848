"""In a folder, one case is written while the next one runs."""

import threading
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest

from tests.files.commands import model, run
from wgpu_ops.pipeline.case import Case
from wgpu_ops.pipeline.replacing import Replacer
from wgpu_ops.pipeline.writer import BackgroundWriter


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number, name in enumerate("abc"):
        np.save(f"in/{name}.npy", np.full((2, 3, 4), number, np.float32))
    model("net")


def test_the_next_case_runs_meanwhile_and_the_notes_stay_in_order(scans, monkeypatch, capsys):
    compute, write, runs = Case.run, Replacer.write, threading.Semaphore(0)

    def counting(*arguments):
        runs.release()
        return compute(*arguments)

    def after_the_second_run(self, writers):
        if Path("out/a.npy") in writers:
            assert [runs.acquire(timeout=60) for _ in "ab"] == [True, True]
        write(self, writers)

    monkeypatch.setattr(Case, "run", counting)
    monkeypatch.setattr(Replacer, "write", after_the_second_run)
    run("net.onnx in -o out/")
    notes = [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()]
    expected = [f"{verb}/{name}.npy" for name in "abc" for verb in ("read in", "wrote out")]
    assert [note for note in notes if ".npy" in note] == expected
    assert [np.load(f"out/{name}.npy").mean() for name in "abc"] == [0, 1, 2]


def test_a_failed_write_fails_its_own_case_alone(scans, monkeypatch, capsys):
    write = Replacer.write

    def failing(self, writers):
        if Path("out/b.npy") in writers:
            raise MemoryError
        write(self, writers)

    monkeypatch.setattr(Replacer, "write", failing)
    with pytest.raises(SystemExit, match="1 of 3 scans failed"):
        run("net.onnx in -o out/")
    assert "in/b.npy: there is not enough memory" in capsys.readouterr().err
    assert [path.name for path in sorted(Path("out").glob("*.npy"))] == ["a.npy", "c.npy"]


def test_ctrl_c_keeps_the_case_that_is_being_written(scans, monkeypatch):
    compute, write, is_interrupted = Case.run, Replacer.write, threading.Event()

    def interrupting(case, progress):
        if case._sample.array.any():
            is_interrupted.set()
            raise KeyboardInterrupt
        return compute(case, progress)

    monkeypatch.setattr(Case, "run", interrupting)
    monkeypatch.setattr(Replacer, "write", lambda *given: is_interrupted.wait(60) and write(*given))
    with pytest.raises(SystemExit):
        run("net.onnx in -o out/")
    assert [path.name for path in Path("out").glob("*.npy")] == ["a.npy"]


def test_ctrl_c_during_the_last_write_waits_for_it(monkeypatch):
    is_interrupted, written = threading.Event(), []

    def interrupted_once(future):
        threading.Timer(0.1, is_interrupted.set).start()
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Future, "exception", interrupted_once)
    with pytest.raises(KeyboardInterrupt), BackgroundWriter() as writer:
        writer.start(lambda: written.append(is_interrupted.wait(60)))
    assert written == [True]
