"""What a header says of spacing and place, or fails to, and the formats with a separate one."""

import re
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

from tests.files.commands import model, run
from tests.support import random

SCAN = np.int16(random(9, 8, 7) * 500)
SPACING = 1.25, 1.5, 10
AFFINE = np.diag([*SPACING, 1])
VOLUME = f"{np.sum(SCAN > 0) * np.prod(SPACING) / 1000:g} ml"
MASK = "--scale none --threshold 0"


@pytest.fixture(autouse=True)
def same(in_its_own_folder):
    model("same")


def write_with_itk(name):
    image = sitk.GetImageFromArray(SCAN.T)
    image.SetSpacing(SPACING)
    sitk.WriteImage(image, name)


def edit(name, pattern, replacement):
    edited, count = re.subn(pattern.encode(), replacement.encode(), Path(name).read_bytes())
    assert count
    Path(name).write_bytes(edited)


def write_nifti(name, qform=None, sform=None, sform_code=2, pixdim=None):
    scan = nibabel.Nifti1Image(SCAN, None)
    scan.set_qform(qform, 0 if qform is None else 1)
    scan.set_sform(sform, 0 if sform is None else sform_code)
    if pixdim is not None:
        scan.header["pixdim"][1:4] = pixdim
    Path(name).write_bytes(scan.header.binaryblock + bytes(4) + SCAN.tobytes("F"))
    with Path(name).open("r+b") as file:
        file.seek(108)
        file.write(np.float32(352).tobytes())  # where the voxels start


def test_a_folder_in_every_format_and_with_other_files(capsys):
    Path("scans").mkdir()
    for name in "itk.hdr", "gipl.gipl", "zipped.gipl.gz", "meta.mhd", "nrrd.nhdr":
        write_with_itk(f"scans/{name}")
    nibabel.save(nibabel.Nifti1Image(SCAN, AFFINE), "scans/bzip.nii.bz2")
    nibabel.save(nibabel.Nifti2Pair(SCAN, AFFINE), "scans/second.img.gz")
    nibabel.save(nibabel.AnalyzeImage(SCAN, AFFINE), "scans/analyze.hdr")
    for name in "analyze.hdr", "analyze.img", "gipl.gipl", "meta.mhd":
        shutil.copy(f"scans/{name}", f"scans/UPPER_{name.upper()}")
    others = "a.vtk", "notes.txt", "README", ".hidden.nii"
    for name in *others, ".DS_Store", "._bzip.nii.bz2":
        Path("scans", name).touch()
    run(f"same.onnx scans -o out {MASK}")
    said = capsys.readouterr().err
    assert {*re.search("passed over.*: (.*)", said)[1].split(", ")} == {*others}
    results = [*Path("out").iterdir()]
    assert len(results) == said.count(VOLUME) == 11
    for path in results:
        is_nifti = path.name.endswith(".nii.gz")
        mask = (
            nibabel.load(path).dataobj
            if is_nifti
            else sitk.GetArrayFromImage(sitk.ReadImage(path)).T
        )
        assert np.array_equal(mask, SCAN > 0), path
    for scan, result in ("analyze.hdr", "analyze.nii.gz"), ("itk.hdr", "itk.nii.gz"):
        assert np.allclose(
            nibabel.load(f"out/{result}").affine, nibabel.load(f"scans/{scan}").affine
        )


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "cause"),
    [
        ("a.mhd", r"1\.25 1\.5", "1,25 1,5", "decimal commas, in '1,25 1,5 10'"),
        ("a.mhd", r"1\.25 1\.5", "0 1.5", "gives a spacing of 0"),
        ("a.mhd", r"1\.25 1\.5", "1.5", "expected a number for each axis"),
        ("a.gipl", "(?s).{100}\\Z", "", "cut short"),
        ("a.gipl.gz", "(?s).{100}\\Z", "", "ended before"),
        ("a.mha", "Offset = 0", "Offset = 12,5", "decimal commas"),
        ("a.mhd", "\n", "\r", "lines end in CR alone"),
        ("a.mhd", "a.raw", "b.raw", "data file b.raw is missing"),
        ("a.nhdr", "a.raw", "b.raw", "data file b.raw is missing"),
        ("a.nrrd", "encoding: raw", "encoding: bzip2", "compressed with bzip2"),
        ("a.mnc", "HDF", "HDF", "MINC is not supported"),
    ],
)
def test_a_refusal_names_the_true_reason(name, pattern, replacement, cause):
    write_with_itk(name)
    edit(name, pattern, replacement)
    with pytest.raises(SystemExit, match=cause):
        run(f"same.onnx {name} -o b.nii {MASK}")


def test_half_of_a_pair_or_an_hdf5_file_is_named():
    write_with_itk("a.hdr")
    Path("a.img").unlink()
    with pytest.raises(SystemExit, match=r"a\.img: No such file"):
        run(f"same.onnx a.hdr -o b.nii {MASK}")
    Path("a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(SystemExit, match="is none of NIfTI"):
        run(f"same.onnx a.h5 -o b.nii {MASK}")


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("a.mhd", "\n", "\r\n"),
        ("a.mhd", "ElementSpacing", "ElementSize"),
        ("a.mha", "ElementSpacing.*", "ElementSpacing = .125 .15 1\nDistanceUnits = cm"),
        ("a.nhdr", "space directions.*", 'spacings: .125 .15 1\nunits: "CM" "cm" "centimeters"'),
        ("a.nhdr", "space directions.*", 'spacings: 1.25 1.5 1\nunits: "mm" "mm" "cm"'),
    ],
)
def test_the_spacing_is_read_in_any_unit(name, pattern, replacement, capsys):
    write_with_itk(name)
    edit(name, pattern, replacement)
    if "spacings" in replacement:
        edit(name, "space[: ].*\n", "")
    run(f"same.onnx {name} -o b.npy {MASK}")
    assert VOLUME in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr", "bare.nii", "placed.nii", "a.mgh"])
def test_a_spacing_that_is_missing_is_not_taken_for_1_mm(name, capsys):
    write_with_itk("a.mhd")
    edit("a.mhd", "ElementSpacing", "elementspacing")  # which ITK does not know
    nibabel.save(nibabel.MGHImage(SCAN, AFFINE), "a.mgh")
    edit("a.mgh", "(?s)(?<=\\A.{28})..", "\0\0")
    write_with_itk("a.nhdr")
    edit("a.nhdr", "space.*\n", "")
    edit("a.nhdr", "kinds", "spacings: 1 nan 1\nkinds")
    write_nifti("bare.nii", pixdim=(0, 0, 0))
    write_nifti("placed.nii", sform=np.eye(4), pixdim=(1, 1, 0))
    run(f"same.onnx {name} -o b.npy {MASK}")
    assert " ml" not in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"does not give its spacing.*--scan-spacing"):
        run(f"same.onnx {name} -o b.npy {MASK} --spacing 2")
    run(f"same.onnx {name} -o b.nii {MASK} --scan-spacing 1.25 1.5 10")
    assert VOLUME in capsys.readouterr().err
    assert nibabel.load("b.nii").header.get_zooms() == SPACING


def test_an_sform_gives_the_spacing_that_pixdim_lacks(capsys):
    write_nifti("a.nii", sform=AFFINE, pixdim=(0, 0, 0))
    run(f"same.onnx a.nii -o b.nii {MASK}")
    assert VOLUME in capsys.readouterr().err
    assert nibabel.load("b.nii").header.get_zooms() == SPACING


def test_of_two_spacings_none_is_taken_unasked(capsys):
    write_nifti("a.nii", sform=np.eye(4), pixdim=SPACING)
    both = "1.25 × 1.5 × 10 mm by pixdim but 1 × 1 × 1 by the affine.*--scan-spacing"
    run(f"same.onnx a.nii -o b.nii {MASK}")
    said = capsys.readouterr().err
    assert re.search(both, said)
    assert " ml" not in said
    assert nibabel.load("b.nii").header.get_zooms() == SPACING
    model("half", "y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)")
    for line in (
        "same.onnx a.nii -o c.nii --spacing 2",
        "same.onnx a.nii -o c.nrrd",
        "half.onnx a.nii -o c.nii",
    ):
        with pytest.raises(SystemExit, match=both):
            run(f"{line} {MASK}")
    run(f"same.onnx a.nii -o c.nrrd {MASK} --scan-spacing 1.25 1.5 10")
    assert VOLUME in capsys.readouterr().err
    assert sitk.ReadImage("c.nrrd").GetSpacing() == SPACING


@pytest.mark.parametrize("sform_code", [1, 2, 4])
@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_result_lies_over_a_scan_whose_qform_and_sform_differ(sform_code, suffix, stride):
    moved = nibabel.affines.from_matvec(np.diag(SPACING) * [-1, 1, 1], (37, 5, 0))
    write_nifti("a.nii", AFFINE, moved, sform_code)
    model("pool", f"y = MaxPool<kernel_shape={[stride] * 3}, strides={[stride] * 3}>(x)")
    run(f"pool.onnx a.nii -o b{suffix} {MASK}")
    scan, result = sitk.ReadImage("a.nii"), sitk.ReadImage(f"b{suffix}")
    index = np.array([1.0, 2, 3])
    in_scan = stride * index + (stride - 1) / 2
    place = result.TransformContinuousIndexToPhysicalPoint(index)
    np.testing.assert_allclose(place, scan.TransformContinuousIndexToPhysicalPoint(in_scan), 1e-5)
    if suffix == ".nii":
        np.testing.assert_allclose(
            nibabel.load("b.nii").affine @ [*index, 1], moved @ [*in_scan, 1]
        )


def test_a_2d_nifti_gives_a_2d_result():
    nibabel.save(nibabel.Nifti1Image(SCAN[..., 0], AFFINE), "a.nii")
    run(f"{model('flat', sizes='h,w')} a.nii -o b.nii {MASK}")
    assert np.array_equal(nibabel.load("b.nii").dataobj, SCAN[..., 0] > 0)


@pytest.mark.parametrize("suffix", [".mha", ".nrrd"])
@pytest.mark.parametrize("name", ["cm.mhd", "analyze.hdr"])
def test_a_result_lies_where_itk_puts_a_scan_in_other_units_or_without_a_place(
    name, suffix, capsys
):
    write_with_itk("cm.mhd")
    edit("cm.mhd", "ElementSpacing.*", "ElementSpacing = .125 .15 1\nDistanceUnits = cm")
    nibabel.save(nibabel.AnalyzeImage(SCAN, AFFINE), "analyze.hdr")
    run(f"same.onnx {name} -o b{suffix} {MASK}")
    places = (
        sitk.ReadImage(x).TransformIndexToPhysicalPoint((1, 2, 3)) for x in (name, f"b{suffix}")
    )
    np.testing.assert_allclose(*places)
    run(f"same.onnx b{suffix} -o c.npy {MASK}")
    assert capsys.readouterr().err.count(VOLUME) == 2
