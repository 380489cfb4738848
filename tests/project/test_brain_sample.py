"""`make brain`. Its download is tried only against a server on this machine."""

import functools
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel
import numpy as np
import pytest
from PIL import Image

from examples.brain import CHECKSUMS, sample
from tests.support import run_python


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The address at which the folder "served" is."""
    (tmp_path / "served").mkdir()
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.quick
def test_the_files_are_downloaded_once(brain, mirror, tmp_path, monkeypatch):
    assert sample(mirror) == [brain / name for name in CHECKSUMS]
    monkeypatch.delenv("WGPU_OPS_BRAIN")
    for name in CHECKSUMS:
        shutil.copyfile(brain / name, tmp_path / "served" / name)
    paths = sample(mirror)
    assert [path.read_bytes() for path in paths] == [(brain / n).read_bytes() for n in CHECKSUMS]
    shutil.rmtree(tmp_path / "served")
    assert sample(mirror) == paths


@pytest.mark.quick
@pytest.mark.parametrize(("contents", "cause"), [(None, "404"), (b"another model", "SHA256")])
def test_a_missing_or_changed_file_is_refused(mirror, tmp_path, monkeypatch, contents, cause):
    monkeypatch.delenv("WGPU_OPS_BRAIN", raising=False)
    if contents:
        (tmp_path / "served" / "model.onnx").write_bytes(contents)
    with pytest.raises(SystemExit, match=f"(?s){cause}.*WGPU_OPS_BRAIN"):
        sample(mirror)
    assert not [*(tmp_path / "cache" / "brain").iterdir()]


@pytest.mark.large
def test_the_labels_and_the_picture_are_written(brain, tmp_path):
    result = run_python("examples/brain.py", "-o", tmp_path)
    assert result.returncode == 0, result.stderr
    ours, theirs = map(nibabel.load, (tmp_path / "brain_labels.nii.gz", brain / "labels.nii.gz"))
    assert np.sum(np.asarray(ours.dataobj) != np.asarray(theirs.dataobj)) <= 10
    with Image.open(tmp_path / "brain.png") as picture:
        assert picture.height == 512
