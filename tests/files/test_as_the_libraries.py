"""Where we move the voxels ourselves for speed, the result is that of nibabel or ITK."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

import wgpu_ops as ops
from tests.support import random

# Several reads, of which the last is short.
SCAN = random(70, 61, 43) * 100


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nii.bz2", "a.img"])
@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", ">f4", "f8"])
@pytest.mark.parametrize("scaling", [(None, None), (1, -1024), (0.3, 7)])
def test_a_nifti_has_nibabel_s_values_and_type(name, dtype, scaling):
    kind = nibabel.Nifti1Pair if name == "a.img" else nibabel.Nifti1Image
    header = kind.header_class(endianness=">" if ">" in dtype else "<")
    scan = kind(abs(SCAN).clip(0, 255).astype(dtype), np.eye(4), header, dtype=dtype)
    scan.header.set_slope_inter(*scaling)
    nibabel.save(scan, name)
    assert nibabel.load(name).dataobj.inter == (scaling[1] or 0)
    expected, found = np.asarray(nibabel.load(name).dataobj), ops.read_image(name).array
    assert found.dtype.name == expected.dtype.name
    assert np.array_equal(found, expected)
    assert found.flags.writeable


def fields_of(name):
    header = re.split(rb"\n\n|LOCAL\n", Path(name).read_bytes())[0].decode()
    return [line for line in header.splitlines() if not line.startswith("CompressedDataSize")]


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize(
    ("shape", "is_vector", "dtype"),
    [
        ((5, 4, 3), False, "u1"),
        ((1, 11, 1), False, "i8"),
        ((10, 12), False, "f8"),
        ((2, 5, 4, 3), False, "f4"),
        ((5, 4, 3, 11), True, "i2"),
        ((5, 4, 10), True, "u2"),
    ],
)
def test_a_nrrd_or_metaimage_is_the_one_that_itk_writes(suffix, shape, is_vector, dtype):
    voxels = abs(random(*shape) * 50).astype(dtype)
    scan = sitk.GetImageFromArray(voxels, isVector=is_vector)
    scan.SetSpacing([0.5, 2, 3, 4][: scan.GetDimension()])
    sitk.WriteImage(scan, f"itk{suffix}", useCompression=True)
    ops.read_image(f"itk{suffix}").save(f"ours{suffix}")
    assert fields_of(f"ours{suffix}") == fields_of(f"itk{suffix}")
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(f"ours{suffix}")), voxels)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".tif"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_scan_is_written_from_either_order_of_memory(suffix, order):
    voxels = np.asarray(random(300, 13, 291) * 500, ">i2", order)[::-1]
    ops.Image(voxels, np.eye(4)).save(f"a{suffix}")
    found = sitk.GetArrayFromImage(sitk.ReadImage(f"a{suffix}"))
    assert np.array_equal(found if suffix == ".tif" else found.T, voxels)
