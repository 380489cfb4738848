"""`Image` and `read_image`, against the libraries that users know."""

import pickle
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile

import wgpu_ops as ops
from tests.support import random

pytestmark = pytest.mark.quick

AFFINE = np.array([[0, -1.5, 0, 9], [0.5, 0, 0, -4], [0, 0, 2, 7], [0, 0, 0, 1]])
VOXELS = np.int16(100 * random(5, 6, 7))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((5, 6), "XY"),
        ((5, 6, 7), "XYZ"),
        ((5, 6, 1), "XYZ"),
        ((5, 6, 7, 1), "XYZQ"),
        ((5, 6, 7, 3), "XYZQ"),
        ((5, 6, 7, 1, 3), "XYZQQ"),
        ((5, 6, 7, 2, 3), "XYZQC"),
    ],
)
@pytest.mark.parametrize("affine", [AFFINE, None], ids=["placed", "unplaced"])
def test_a_nifti_is_nibabels(shape, axes, affine):
    scan = nibabel.Nifti1Image(random(*shape), affine)
    scan.set_data_dtype("i2")  # so that it has a slope
    scan.to_filename("a.nii.gz")
    ours, theirs = ops.read_image("a.nii.gz"), nibabel.load("a.nii.gz")
    assert np.array_equal(ours.array, np.asarray(theirs.dataobj))
    assert np.array_equal(ours.affine, theirs.affine)
    assert (ours.axes, ours.spacing) == (axes, theirs.header.get_zooms()[:3])
    pickle.loads(pickle.dumps(ours)).save("b.nii")
    assert np.array_equal(nibabel.load("b.nii").get_fdata().squeeze(), ours.array.squeeze())
    assert np.array_equal(nibabel.load("b.nii").affine, theirs.affine)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha"])
def test_a_saved_image_lies_where_its_affine_says(suffix):
    ops.Image(VOXELS, AFFINE).save(f"a{suffix}")
    again = ops.read_image(Path(f"a{suffix}"))
    assert np.array_equal(again.array, VOXELS)
    np.testing.assert_allclose(again.affine, AFFINE, atol=1e-5)
    assert (again.axes, again.spacing) == ("XYZ", (0.5, 1.5, 2))
    if suffix != ".mgz":
        theirs = sitk.ReadImage(f"a{suffix}")
        point = theirs.TransformIndexToPhysicalPoint((1, 2, 3))
        assert np.allclose(np.multiply(point, (-1, -1, 1)), (AFFINE @ (1, 2, 3, 1))[:3])
        assert theirs[1, 2, 3] == VOXELS[1, 2, 3]


@pytest.mark.parametrize("dtype", ["?", "i8", "f2", "f8"])
def test_any_type_of_mask_can_be_saved(dtype):
    ops.Image((VOXELS > 0).astype(dtype), AFFINE).save("a.nii")
    assert np.array_equal(nibabel.load("a.nii").get_fdata(), VOXELS > 0)


@pytest.mark.parametrize(("shape", "axes"), [((6, 8), "YX"), ((6, 8, 3), "YXC")])
def test_a_picture_is_pillows(shape, axes):
    ops.Image(pixels := np.uint8(50 * abs(random(*shape))), axes=axes).save("a.png")
    with PIL.Image.open("a.png") as picture:
        assert np.array_equal(picture, pixels)
    image = ops.read_image("a.png")
    assert np.array_equal(image.array, pixels)
    assert (image.axes, image.spacing) == (axes, (None, None))
    assert image.affine is None


def test_a_stack_keeps_its_axes_and_gives_millimetres():
    stack, metadata = random(4, 2, 6, 8), {"axes": "ZCYX", "unit": "um", "spacing": 3}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(2, 4), metadata=metadata)
    ops.read_image("a.tif").save("b.ome.tif")
    for image in map(ops.read_image, ["a.tif", "b.ome.tif"]):
        assert np.array_equal(image.array, stack)
        assert image.axes == "ZCYX"
        assert image.spacing == pytest.approx((3e-3, 0.25e-3, 0.5e-3))
        again = ops.Image(np.asarray(image)[:, 0], image.affine)
        assert again.spacing == pytest.approx(image.spacing)


def test_new_voxels_keep_the_unit_and_the_lack_of_an_orientation():
    scan = nibabel.Nifti1Image(VOXELS, None)
    scan.header.set_xyzt_units("micron")
    scan.to_filename("a.nii")
    ops.read_image("a.nii").with_array(VOXELS / 2).save("b.nii")
    again = nibabel.load("b.nii")
    assert np.array_equal(again.dataobj, VOXELS / 2)
    assert (again.header.get_xyzt_units()[0], again.header["sform_code"]) == ("micron", 0)


def test_a_pictures_affine_follows_its_rows_and_columns():
    PIL.Image.new("L", (8, 6)).save("a.png", dpi=(254, 127))
    image = ops.read_image("a.png")
    for each in image, ops.Image(image, image.affine):
        assert each.spacing == pytest.approx((0.2, 0.1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.Image(VOXELS, np.eye(3)), "expected an invertible 4 × 4"),
        (lambda: ops.Image(VOXELS, AFFINE.T), "last row"),
        (lambda: ops.Image(VOXELS, np.diag([1, 0, 1, 1])), "invertible"),
        (lambda: ops.Image(VOXELS, AFFINE, "ZYX"), "with XYZ first"),
        (lambda: ops.Image(VOXELS, axes="YX"), "each of the array's 3 axes"),
        (lambda: ops.Image(VOXELS[0, 0], AFFINE), "2 to 5 axes"),
        (lambda: ops.Image("a.nii"), "expected an array of numbers"),
        (lambda: ops.Image(VOXELS).save("a.txt"), "must end in one of"),
        (lambda: ops.Image(VOXELS).save("a.png"), "cannot hold 5 page"),
        (lambda: ops.Image(VOXELS).save("no/a.nii"), "a folder that exists"),
        (lambda: ops.Image(random(2, 3, 4, 5)).save("a.tif"), "with axes="),
        (lambda: ops.read_image("a.nii"), "a.nii cannot be read"),
        (lambda: ops.Image(VOXELS, axes="YXZ"), "ZYX in that order"),
        (lambda: ops.Image(VOXELS).with_array(VOXELS.T), "expected .5, 6, 7."),
        (lambda: ops.Image(VOXELS + np.full(1, 2**40), AFFINE).save("a.mgz"), "its int64 values"),
        (lambda: ops.read_image(3), "expected a path"),
        (lambda: ops.read_image("a.nii", max_gib=0), "max_gib is 0"),
    ],
)
def test_refusals_leave_no_file(call, message):
    with pytest.raises(ops.ValidationError, match=message):
        call()
    assert not [*Path().iterdir()]
