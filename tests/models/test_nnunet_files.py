"""`wgpu-ops segment` against nnU-Net's own readers, and a folder from its planner and trainer."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from nibabel.eulerangles import euler2mat
from PIL import Image

from benchmarks.contenders import OURS
from benchmarks.nnunet_folders import dataset_for, predictor_for, write_model
from benchmarks.runner import measure
from benchmarks.workloads.segmentation import Segmentation
from tests.models.nnunet_oracle import assert_agrees, oracle
from tests.models.test_nnunet import Z_SCORE, scan, slices, volumes
from wgpu_ops.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# Oblique, with the file's axes pointing posterior, inferior and right. At the plans' spacing of 2,
# its odd sizes all land on a tie, which the last bit of a spacing would break.
ZOOMS = (1, 3, 1)
AFFINE = nibabel.affines.from_matvec(
    euler2mat(0.2, -0.1, 0.15) @ [[0, 0, 1], [-1, 0, 0], [0, -1, 0]] * ZOOMS, (40, -7, 12)
)


def nifti(path, voxels, unit="mm", millimetres=1):
    image = nibabel.Nifti1Image(voxels, np.diag([1 / millimetres] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)


def in_microns(path, voxels):
    nifti(path, voxels, "micron", 1e-3)


def with_a_slope(path, voxels):
    nibabel.save(nibabel.Nifti1Image(voxels * 0.37, AFFINE, dtype=np.int16), path)


def with_itk(path, voxels):
    image = sitk.GetImageFromArray(voxels.squeeze())
    image.SetSpacing(ZOOMS[: image.GetDimension()])
    if image.GetDimension() == 3:
        image.SetDirection((AFFINE[:3, :3] / ZOOMS).ravel())
    sitk.WriteImage(image, path)


def stack(path, voxels):
    tifffile.imwrite(path, voxels)


def stack_with_its_spacing(path, voxels):
    stack(path, voxels)
    path.with_name("case.json").write_text(json.dumps({"spacing": [4, 1, 1.5]}), "utf-8")


def picture(path, voxels):
    Image.fromarray(np.moveaxis(voxels[:, 0], 0, -1).squeeze()).save(path, dpi=(300, 300))


TWO, FLAT = scan(2, (19, 13, 23)), scan(1, (1, 31, 27))
COLOURS = scan(3, (1, 31, 27), np.uint8)
# The reader, the suffix, what writes a file, and what goes in each.
FILES = [
    ("NibabelIO", ".nii.gz", nifti, TWO),
    ("NibabelIO", ".nii", with_a_slope, TWO),
    ("NibabelIOWithReorient", ".nii.gz", nifti, TWO),
    ("SimpleITKIO", ".nii.gz", nifti, TWO),
    ("SimpleITKIO", ".nii.gz", in_microns, TWO),
    ("SimpleITKIO", ".nrrd", with_itk, TWO),
    ("SimpleITKIO", ".mha", with_itk, FLAT),
    ("SimpleITKIO", ".nii.gz", with_itk, FLAT),
    ("SimpleITKIOWithReorient", ".mha", with_itk, TWO),
    ("SimpleITKIOWithReorient", ".nii.gz", nifti, TWO),
    ("Tiff3DIO", ".tif", stack, TWO),
    ("Tiff3DIO", ".tif", stack_with_its_spacing, TWO),
    ("NaturalImage2DIO", ".png", picture, COLOURS[None]),
    ("NaturalImage2DIO", ".png", picture, COLOURS[:2, None]),
]


def check_command(folder, paths, output, *options):
    """Our labels are read back by nnU-Net's reader, which must find them where the scan is."""
    reader = predictor_for(folder, "cpu").plans_manager.image_reader_writer_class()
    image, properties = reader.read_images([*map(str, paths)])
    archive = output.with_name("probabilities.npz")
    arguments = folder, *paths, "-o", output, "--probabilities", archive, *options
    main(["segment", *map(str, arguments)])
    labels, own_properties = reader.read_images([str(output)])
    with np.load(archive) as stored:
        actual = labels[0].astype(np.uint8), stored["probabilities"]
    use_mirroring = "--no-mirror" not in options
    assert_agrees(actual, oracle(folder, image, properties["spacing"], use_mirroring=use_mirroring))
    for library in properties.keys() - {"spacing"}:
        for key, value in properties[library].items():
            assert own_properties[library][key] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("reader", "suffix", "write", "files"),
    FILES,
    ids=[f"{reader}{suffix}-{write.__name__}" for reader, suffix, write, _ in FILES],
)
def test_each_reader(reader, suffix, write, files, tmp_path):
    is_flat, channels = files.shape[-3] == 1, files.size // np.prod(files.shape[-3:])
    options = {"schemes": [Z_SCORE] * channels, "reader": reader}
    spacing = (1, 1, 1) if write is stack else (2, 2, 2)  # as nnU-Net plans without any spacing
    plans = slices(**options) if is_flat else volumes(spacing=spacing, axes=(1, 0, 2), **options)
    folder = write_model(tmp_path / "model", plans, dataset_for(channels, 4))
    paths = [tmp_path / f"case_{number:04}{suffix}" for number in range(len(files))]
    for path, voxels in zip(paths, files, strict=True):
        write(path, voxels)
    check_command(folder, paths, tmp_path / f"labels{suffix}")


@pytest.mark.trained
@pytest.mark.parametrize("options", [[], ["--no-mirror"]], ids=["mirrored", "once"])
def test_a_folder_that_nnunet_planned_and_trained(brain, options, tmp_path):
    (folder,) = Path(os.environ["WGPU_OPS_NNUNET"]).glob("Dataset*/*")
    box = np.s_[96:140, 70:110, 100:132]
    nibabel.save(nibabel.load(brain / "t1_crop.nii.gz").slicer[box], tmp_path / "t1.nii.gz")
    check_command(folder, [tmp_path / "t1.nii.gz"], tmp_path / "labels.nii.gz", *options)
    meshnets = nibabel.load(brain / "labels.nii.gz").dataobj[box]
    assert np.mean(nibabel.load(tmp_path / "labels.nii.gz").get_fdata() == meshnets) > 0.7


def test_the_benchmarks_own_column(tmp_path, monkeypatch):
    nifti(tmp_path / "ct.nii", TWO[0])
    monkeypatch.setenv("WGPU_OPS_CT", str(tmp_path / "ct.nii"))
    seconds = measure(OURS, Segmentation("", (20, 20, 9), patch=8, widths=(4, 8), classes=3))
    assert seconds > 0
    assert 2**25 < seconds.figures["host_bytes"] < 2**31
