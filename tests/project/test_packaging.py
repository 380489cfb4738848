"""An installed copy runs outside the checkout, shaders included."""

import builtins
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import ROOT, run_python

PROGRAM = """
import sys, numpy as np, wgpu_ops as ops
assert ops.__file__.startswith(sys.prefix), ops.__file__
for channels in 1, 32:
    ones = np.ones((1, 1, channels, channels), "float32")
    assert np.all(ops.conv2d(ones, ones, activation="relu") == channels)
"""
FROM_A_FILE = """
import wgpu_ops.cli
assert wgpu_ops.read_image("a.nii").array.sum() == 8
wgpu_ops.cli.main(["info"])
"""


@pytest.mark.quick
def test_importing_everything_hides_no_builtin():
    assert {*ops.__all__} & vars(builtins).keys() == set()


@pytest.mark.large
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_runs(source, tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        # setuptools would warn of that variable, whatever it builds.
        built = run_python("-m", "build", "--outdir", tmp_path, ROOT, PYTHONDONTWRITEBYTECODE=None)
        assert built.returncode == 0, built.stderr
        assert not re.search(r"Warning|warning:", built.stdout + built.stderr)
        (requirement,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(requirement) as wheel:
            shipped = {name.removeprefix("wgpu_ops/") for name in wheel.namelist()}
        sources = [path.relative_to(ROOT / "ops") for path in ROOT.glob("ops/**/*.py")]
        shaders = [path.relative_to(ROOT) for path in ROOT.glob("shaders/**/*.wgsl")]
        assert {path.as_posix() for path in sources + shaders} <= shipped
        assert not [name for name in shipped if "peers" in name]
    run(sys.executable, "-m", "venv", "venv")
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path / "venv"}))
    run(scripts / "pip", "install", "--quiet", requirement)
    run(scripts / "python", "-c", PROGRAM)
    run(scripts / "wgpu-ops", "info")
    run(scripts / "wgpu-ops", "bench", "c2_single")


@pytest.mark.large
def test_a_default_build_of_pyinstaller_runs(tmp_path):
    """It bundles an installed copy, since it cannot follow an editable one."""
    site, unused = tmp_path / "site", ["torch", "dask", "scipy", "skimage", "onnx", "SimpleITK"]
    installed = run_python("-m", "pip", "install", "--no-deps", "--target", site, ROOT)
    assert installed.returncode == 0, installed.stderr
    nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 2), "f4"), np.eye(4)), tmp_path / "a.nii")
    (tmp_path / "app.py").write_text(PROGRAM + FROM_A_FILE)
    options = [f"--exclude-module={name}" for name in unused]  # which only save minutes
    built = run_python("-m", "PyInstaller", *options, "app.py", cwd=tmp_path, PYTHONPATH=str(site))
    assert built.returncode == 0, built.stderr
    shutil.rmtree(site)
    subprocess.run([tmp_path / "dist/app/app"], cwd=tmp_path, check=True)
