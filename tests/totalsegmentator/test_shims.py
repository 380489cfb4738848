"""The executables of `wgpu-ops shims`, with the command lines that 3D Slicer's extensions build."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import wgpu_ops as ops
from tests.nnunet.folders import model
from tests.support import ROOT
from tests.totalsegmentator.models import write_task
from tests.totalsegmentator.scans import phantom, run, save_scan, voxels_in
from wgpu_ops.cli import main

FOLDER = Path("my 100% bin")
SUFFIX = ".exe" if sys.platform == "win32" else ""


def launch(*line, **variables):
    environment = os.environ | variables
    command = [*map(str, line)]
    return subprocess.run(command, capture_output=True, errors="replace", env=environment)


def test_slicers_totalsegmentator_extension_gets_its_file():
    main(["shims", str(FOLDER)])
    write_task(fast=True, scores={5: 1})
    write_task(fastest=True, scores={5: 99})
    save_scan("total-segmentator-input.nii", phantom())
    options = "--ml --task total --fast --device cpu --remove_small_blobs --roi_subset liver"
    # It hands the executable to a Python of its own, which lacks our packages and has others.
    Path("slicer/numpy").mkdir(parents=True)
    Path("slicer/numpy/__init__.py").write_text("raise ImportError", "utf-8")
    result = launch(
        *(sys.executable, "-S", FOLDER / f"TotalSegmentator{SUFFIX}"),
        *("-i", "total-segmentator-input.nii", "-o", "my segmentation", *options.split()),
        PYTHONPATH="slicer",
    )
    assert result.returncode == 0, result.stderr
    assert "--device cpu has no effect" in result.stderr
    run(f"-i total-segmentator-input.nii -o expected.nii {options}")
    assert np.array_equal(voxels_in("my segmentation.nii"), expected := voxels_in("expected.nii"))
    assert expected.any()


def test_slicers_nnunet_extension_gets_its_file():
    main(["shims", str(FOLDER)])
    folder = model("results/Dataset111_Teeth/nnUNetTrainer__nnUNetPlans__3d_fullres")
    Path("input").mkdir()
    scan = save_scan("input/volume_0000.nii.gz", phantom((9, 10, 11)))
    line = (
        "-i input -o output -d Dataset111_Teeth -tr nnUNetTrainer -p nnUNetPlans -c 3d_fullres "
        "-f 0 -npp 1 -nps 1 -step_size 0.5 -device cpu -chk checkpoint_final.pth --disable_tta"
    )
    result = launch(FOLDER / f"nnUNetv2_predict{SUFFIX}", *line.split(), nnUNet_results="results")
    assert result.returncode == 0, result.stderr
    expected = ops.Pipeline.load(folder, mirror=False)(scan).image.array
    assert np.array_equal(voxels_in("output/volume.nii.gz"), expected)


@pytest.mark.quick
def test_a_shim_starts_by_itself_and_passes_a_failure_on():
    main(["shims", str(FOLDER)])
    result = launch(FOLDER / f"TotalSegmentator{SUFFIX}", "-i", "a", "-o", "b", "--radiomics")
    assert (result.returncode, "--radiomics is not supported" in result.stderr) == (1, True)


@pytest.mark.quick
def test_only_a_shim_is_replaced_unasked():
    for _ in range(2):
        main(["shims", str(FOLDER)])
    (original := FOLDER / f"nnUNetv2_predict{SUFFIX}").write_bytes(b"theirs")
    with pytest.raises(SystemExit, match="is another program"):
        main(["shims", str(FOLDER)])
    assert original.read_bytes() == b"theirs"
    main(["shims", str(FOLDER), "--overwrite"])
    assert b"nnunet-predict" in original.read_bytes()


@pytest.mark.quick
def test_the_wheel_claims_neither_name():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert [*project["scripts"]] == ["wgpu-ops"]
