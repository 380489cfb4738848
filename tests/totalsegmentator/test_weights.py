"""Fetching weights, from a server on this machine."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest

import wgpu_ops as ops
from tests.totalsegmentator.models import write_part
from wgpu_ops.totalsegmentator.recipe import Options, recipe_for

pytestmark = pytest.mark.quick
FOLDER = "Dataset297_TotalSegmentator_total_3mm_1559subj"
RESULTS, ZIP = Path("home/nnunet/results"), Path(f"served/v2.0.0-weights/{FOLDER}.zip")
load = functools.partial(ops.Pipeline.load, "totalsegmentator:total", fast=True)


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serve the fast model as its release does, and yield the requests that arrive."""
    (part,) = recipe_for("total", Options(fast=True)).parts
    write_part(part, [3] * 3, Path("published", FOLDER))
    shutil.make_archive(str(ZIP.with_suffix("")), "zip", "published")
    lines = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            lines.append(f"{self.command} {self.path}")

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("WGPU_OPS_TOTALSEG_RELEASES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield lines
        server.shutdown()


def test_missing_weights_are_fetched_once_and_nothing_is_deleted(requests, capsys):
    (obsolete := RESULTS / f"{FOLDER}_v204").mkdir(parents=True)
    for _ in range(2):
        load()
    assert requests == [f"GET /v2.0.0-weights/{FOLDER}.zip"]
    assert {*RESULTS.iterdir()} == {RESULTS / FOLDER, obsolete}
    assert "100%" in capsys.readouterr().err


@pytest.mark.usefixtures("requests")
def test_the_variable_for_the_weights_comes_before_that_for_the_home(monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", "weights")
    load()
    assert Path("weights", FOLDER).is_dir()
    assert not Path("home").exists()


@pytest.mark.parametrize("fault", ["missing", "cut short", "damaged", "other"])
@pytest.mark.usefixtures("requests")
def test_a_failed_download_leaves_nothing(fault):
    whole = ZIP.read_bytes()
    middle = len(whole) // 2
    ZIP.write_bytes(whole[:middle] + (bytes(9) + whole[middle + 9 :]) * (fault == "damaged"))
    if fault == "missing":
        ZIP.unlink()
    if fault == "other":
        shutil.make_archive(str(ZIP.with_suffix("")), "zip", Path("published", FOLDER))
    with pytest.raises(ops.Error, match=f"{FOLDER}.zip cannot be fetched.*unzip it in"):
        load()
    assert not [*RESULTS.iterdir()]


def test_a_folder_without_the_model_is_kept(requests):
    (RESULTS / FOLDER).mkdir(parents=True)
    with pytest.raises(ops.ValidationError, match="remove that folder"):
        load()
    assert (RESULTS / FOLDER).is_dir()
    assert not requests


def test_a_licensed_task_runs_only_with_weights_that_are_there(requests):
    with pytest.raises(ops.ValidationError, match="needs a licence"):
        ops.Pipeline.load("totalsegmentator:face")
    write_part(recipe_for("face", Options()).parts[0], [1.5] * 3)
    assert "303" in repr(ops.Pipeline.load("totalsegmentator:face"))
    assert not requests
