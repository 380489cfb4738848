"""The examples, run as a user runs them."""

import re

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests import reference
from tests.support import run_python


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def test_demo(device, tmp_path):
    result = run_python("examples/demo.py", "-o", tmp_path / "demo.png")
    assert device.adapter.name in result.stdout
    filtered, counted, smoothed = map(float, re.findall(r"relative error (\S+)", result.stdout))
    assert max(filtered, smoothed) <= 1e-5
    assert counted == 0
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.size == (3 * 512, 2 * 512)


@pytest.mark.parametrize(("dtype", "step"), [(np.uint8, 1), (np.uint16, 257)])
def test_demo_on_a_grey_photograph(tmp_path, dtype, step):
    ramp = np.arange(256).reshape(16, 16)
    Image.fromarray((ramp * step).astype(dtype)).save(tmp_path / "mine.png")
    run_python("examples/demo.py", tmp_path / "mine.png", "-o", tmp_path / "demo.png")
    with Image.open(tmp_path / "demo.png") as picture:
        assert np.array_equal(np.asarray(picture)[:16, :16, 1], ramp)


def segment(brain, output, *options, scan=None):
    paths = brain / "model.json", scan or brain / "t1_crop.nii.gz"
    return run_python("examples/segment_brain.py", *paths, "-o", output, *options)


def test_crop_of_the_brain_agrees_with_float64(brain, tmp_path):
    result = segment(brain, tmp_path, "--crop", 64)
    assert result.returncode == 0, result.stderr

    scan = voxels(brain / "t1_crop.nii.gz").astype(float)
    features = ((scan - scan.min()) / np.ptp(scan))[96:160, 96:160, 96:160].T[None, ..., None]
    stored = np.fromfile(brain / "group1-shard1of1.bin", "<f4")
    for index, dilation in enumerate([1, 2, 4, 8, 16, 8, 4, 2, 1, 1]):
        shape = (3, 3, 3, features.shape[-1], 5) if index < 9 else (1, 1, 1, 5, 3)
        weights, bias, stored = np.split(stored, np.cumsum([np.prod(shape), shape[-1]]))
        options = {"padding": "same", "dilation": dilation, "activation": index < 9 and "relu"}
        features = reference.convolve(features, weights.reshape(shape), bias, **options)
    expected = features[0].argmax(-1).T

    assert set(np.unique(expected)) == {0, 1, 2}
    assert np.mean(voxels(tmp_path / "t1_crop_labels.nii.gz") == expected) >= 0.9999
    with Image.open(tmp_path / "t1_crop_slices.png") as picture:
        assert picture.size == (3 * 512 + 2 * 8, 512)


def test_orientation_of_the_file_does_not_matter(brain, tmp_path):
    turned = nibabel.as_closest_canonical(nibabel.load(brain / "t1_crop.nii.gz"))
    nibabel.save(turned, tmp_path / "turned.nii")
    segment(brain, tmp_path, "--crop", 48)
    segment(brain, tmp_path, "--crop", 48, scan=tmp_path / "turned.nii")
    expected = nibabel.as_closest_canonical(nibabel.load(tmp_path / "t1_crop_labels.nii.gz"))
    assert np.array_equal(voxels(tmp_path / "turned_labels.nii.gz"), expected.dataobj)


@pytest.mark.parametrize(
    ("volume", "spacing", "cause"),
    [
        (np.ones((4, 4, 4)), 1, "constant"),
        (np.arange(128.0).reshape(4, 4, 4, 2), 1, "expected one volume"),
        (np.arange(64.0).reshape(4, 4, 4), 2, "1 mm"),
    ],
)
def test_unsuitable_scan_gets_one_line(brain, tmp_path, volume, spacing, cause):
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([spacing] * 3 + [1])), tmp_path / "scan.nii")
    result = segment(brain, tmp_path, scan=tmp_path / "scan.nii")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause in line


@pytest.mark.large
def test_whole_brain_agrees_with_pytorch(brain, tmp_path):
    result = segment(brain, tmp_path)
    assert result.returncode == 0, result.stderr
    ours, theirs = tmp_path / "t1_crop_labels.nii.gz", brain / "labels.nii.gz"
    assert np.mean(voxels(ours) == voxels(theirs)) >= 0.9999
    assert np.allclose(nibabel.load(ours).affine, nibabel.load(brain / "t1_crop.nii.gz").affine)
