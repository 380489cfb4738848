"""An installed copy runs outside the checkout, shaders included."""

import subprocess
import sys

import pytest

import wgpu_ops as ops
from tests.support import ROOT

PROGRAM = """
import sys, numpy as np, wgpu_ops as ops
assert ops.__file__.startswith(sys.prefix), ops.__file__
for channels in 1, 32:
    ones = np.ones((1, 1, channels, channels), "float32")
    assert np.all(ops.conv2d(ones, ones, activation="relu") == channels)
"""


def test_every_public_name_is_documented():
    page = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert [name for name in ops.__all__ if f"`{name}" not in page] == []


@pytest.mark.large
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_runs(source, tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    run(tmp_path / "venv/bin/python", "-c", PROGRAM)
    run("venv/bin/wgpu-ops", "info")
    run("venv/bin/wgpu-ops", "bench", "c2_single")
