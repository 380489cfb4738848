"""Each format is read as it was meant, and results lie over their inputs for a second library."""

import gzip
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

import wgpu_ops as ops
from tests.files.commands import as_input, model, run
from tests.support import random, random_bits, run_python
from wgpu_ops.files.formats import read

CT = (random(9, 8, 7) * 500).astype("i2")
AFFINE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.2, 1.3, 0.1]).as_matrix() * [1, -2, 3], [9, -4, 1]
)
PHOTO = random_bits((6, 9, 3), "u1")


def write_scan(name):
    nibabel.save(nibabel.Nifti1Image(CT, AFFINE), "first.nii")
    if name.endswith(".mgz"):
        nibabel.save(nibabel.MGHImage(CT, AFFINE), name)
    else:
        sitk.WriteImage(sitk.ReadImage("first.nii"), name)


def assert_one_grid(actual, expected):
    for fact in "GetSize", "GetSpacing", "GetOrigin", "GetDirection":
        np.testing.assert_allclose(getattr(actual, fact)(), getattr(expected, fact)(), atol=1e-4)


@pytest.mark.parametrize("source", ["a.nii.gz", "a.mgz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
@pytest.mark.parametrize("target", ["b.nii.gz", "b.MGZ", "b.nrrd", "b.mha"])
def test_a_result_lies_over_its_scan_in_any_format(source, target):
    write_scan(source)
    run(f"{model('same')} {source} -o {target} --scale none")
    if target == "b.MGZ":
        written = nibabel.load(Path(target).rename("c.mgz"))
        nibabel.save(
            nibabel.Nifti1Image(np.float32(written.dataobj), written.affine), target := "c.nii"
        )
    assert_one_grid(result := sitk.ReadImage(target), sitk.ReadImage("first.nii"))
    assert np.array_equal(sitk.GetArrayFromImage(result).T, CT)


def test_itk_s_formats_are_placed_as_nibabel_places_them():
    Path("a.nrrd").write_bytes(
        b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\nspace: RAS\n"
        b"space directions: (0,2,0) (-1,0,0) (0,0,3)\nspace origin: (4,5,6)\n\n" + bytes(range(8))
    )
    run(f"{model('same')} a.nrrd -o b.nii --scale none")
    assert nibabel.load("b.nii").affine[:3].tolist() == [[0, -1, 0, 4], [2, 0, 0, 5], [0, 0, 3, 6]]
    assert nibabel.load("b.nii").dataobj[1, 0, 0] == 1


def write_dicom(folder, positions, series="1.2.3"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, position in enumerate(positions):
        data = pydicom.Dataset()
        data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.CTImageStorage, f"{series}.{number}"
        data.SeriesInstanceUID, data.Modality = series, "CT"
        data.ImagePositionPatient, data.ImageOrientationPatient = position, [1, 0, 0, 0, 1, 0]
        data.PixelSpacing, data.RescaleIntercept, data.RescaleSlope = [2, 1], -9, 1 + number / 2
        data.set_pixel_data(
            CT[..., number].T.copy(), "MONOCHROME2", 16, generate_instance_uid=False
        )
        data.save_as(Path(folder, f"{series}-{number * 5 % 7}.dcm"), enforce_file_format=True)


def test_dicom_slices_with_a_tilt_and_a_slope_each():
    write_dicom("slices", [[1, 2 + n / 2, 3 * n] for n in range(7)])
    run(f"{model('same')} slices -o b.nii --scale none")
    result = nibabel.load("b.nii")
    assert np.array_equal(result.dataobj, CT * (1 + np.arange(7) / 2) - 9)
    assert result.affine[:3].tolist() == [[-1, 0, 0, -1], [0, -2, -0.5, -2], [0, 0, 3, 0]]
    assert result.header["qform_code"] == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("gap", "from 3 to 6 mm apart"),
        ("series", "2 DICOM series"),
        ("cut", "damaged"),
        ("empty", "0 DICOM"),
    ],
)
def test_dicom_that_makes_no_volume_is_refused(fault, cause):
    write_dicom("slices", [[0, 0, 3 * n] for n in range(0 if fault == "empty" else 7)])
    last = Path("slices/1.2.3-2.dcm")
    if fault == "gap":
        Path("slices/1.2.3-1.dcm").unlink()
    elif fault == "series":
        write_dicom("slices", [[0, 0, 0]], "1.2.4")
    elif fault == "cut":
        last.write_bytes(last.read_bytes()[:-40])
    with pytest.raises(ops.ValidationError, match=cause):
        read(Path("slices"))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.nrrd", "a.mha"])
def test_a_scan_that_is_cut_short_is_refused(name):
    write_scan(name)
    whole = Path(name).read_bytes()
    for length in range(0, len(whole) - 1, 97):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(ops.ValidationError, match=r"cannot be read: \S"):
            read(Path(name))


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
@pytest.mark.parametrize("target", ["b.tif", "b.ome.tif", "b.nii", "b.nrrd"])
def test_a_stack_keeps_its_voxels(flavour, target, capsys):
    sizes = {
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 500,
        "PhysicalSizeYUnit": "nm",
        "PhysicalSizeZ": 2,
    }
    metadata = {"axes": "ZYX", **(sizes if flavour == "ome" else {"spacing": 2, "unit": "um"})}
    tifffile.imwrite("a.tif", CT, resolution=(4, 2), metadata=metadata, **{flavour: True})
    run(f"{model('same')} a.tif -o {target} --scale none --threshold 0")
    count = np.sum(CT > 0)
    assert f"label 1: {count} voxels, {count / 4:g} µm³" in capsys.readouterr().err
    if not target.endswith("tif"):
        np.testing.assert_allclose(sitk.ReadImage(target).GetSpacing(), [2e-3, 5e-4, 2.5e-4], 1e-6)
        return
    with Image.open(target) as result:
        description, across, down = (
            result.tag_v2[270],
            *(float(result.tag_v2[n]) for n in (282, 283)),
        )
        assert (result.n_frames, across / down) == (9, 2)
    if target == "b.tif":
        assert (across, "spacing=2" in description, "unit=micron" in description) == (4, True, True)
    else:
        assert all(
            f'PhysicalSize{each}"' in description for each in ('X="0.25', 'Y="0.5', 'Z="2.0')
        )


def test_origins_frames_and_maps_are_kept():
    metadata = {"axes": "TZYX", "unit": "um", "xorigin": -8, "finterval": 0.5}
    frames = np.stack([CT, -CT])
    tifffile.imwrite("a.tif", frames, imagej=True, resolution=(4, 4), metadata=metadata)
    run(f"{model('same')} a.tif -o b.ome.tif --scale none")
    run("same.onnx b.ome.tif -o c.tif --scale none")
    with tifffile.TiffFile("c.tif") as file:
        assert (file.imagej_metadata["xorigin"], file.imagej_metadata["finterval"]) == (-8, 0.5)
        assert (file.series[0].axes, np.array_equal(file.asarray(), frames)) == ("TZYX", True)
    tifffile.imwrite("map.tif", CT[0], extratags=[(33550, "d", 3, (30.0, 30.0, 0.0), True)])
    run(f"{model('flat', sizes='h,w')} map.tif -o b.tif --scale none")
    with Image.open("b.tif") as result:
        assert result.tag_v2[33550] == (30, 30, 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_network_sees_a_photograph_upright(name, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(PHOTO).save(name, exif=exif)
    with Image.open(name) as picture:
        picture.load()
        expected = np.moveaxis(np.array(ImageOps.exif_transpose(picture)), -1, 0)
    assert np.array_equal(as_input(Path(name), 3, 2), expected)


@pytest.mark.parametrize(("name", "encode"), [("a.png", "png_encode"), ("a.jp2", "jpeg2k_encode")])
def test_deep_colour_keeps_its_bits(name, encode):
    deep = random_bits((6, 9, 3), "u2")
    Path(name).write_bytes(getattr(imagecodecs, encode)(deep))
    assert np.array_equal(as_input(Path(name), 3, 2), np.moveaxis(deep, -1, 0))


@pytest.mark.parametrize("largest", [65535, 4095])
def test_a_ppm_of_deep_colour_is_read_as_its_greys_are(largest):
    deep, header = random_bits((2, 5, 3), "u2") % largest, f" 5 2\n# deep\n{largest}\n".encode()
    Path("a.ppm").write_bytes(b"P6" + header + deep.astype(">u2").tobytes())
    Path("text.ppm").write_bytes(b"P3" + header + " ".join(map(str, deep.flat)).encode())
    Path("red.pgm").write_bytes(b"P5" + header + deep[..., 0].astype(">u2").tobytes())
    for name in "a.ppm", "text.ppm":
        colours = as_input(Path(name), 3, 2)
        np.testing.assert_allclose(colours, np.moveaxis(deep, -1, 0) * (65535 / largest), atol=0.51)
        assert np.array_equal(colours[:1], as_input(Path("red.pgm"), 1, 2))


@pytest.mark.parametrize("axis", range(3))
def test_a_nifti_of_one_slice_reads_as_a_picture_does(axis):
    grey = np.expand_dims(PHOTO[..., 0], axis)
    rgba = np.stack([*np.moveaxis(np.expand_dims(PHOTO, axis), -1, 0), grey | 255], -1).copy()
    nibabel.save(nibabel.Nifti1Image(grey, AFFINE), "grey.nii")
    nibabel.save(
        nibabel.Nifti1Image(rgba.view([(n, "u1") for n in "RGBA"])[..., 0], AFFINE), "rgba.nii"
    )
    assert np.array_equal(as_input(Path("grey.nii"), 3, 2), [PHOTO[..., 0]] * 3)
    assert np.array_equal(as_input(Path("rgba.nii"), 3, 2), np.moveaxis(PHOTO, -1, 0))
    run(f"{model('flat', sizes='h,w')} grey.nii -o b.nii --scale none")
    assert np.array_equal(nibabel.load("b.nii").dataobj, grey)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.tif", "a.png", "a.nrrd", "a.mha"])
def test_a_header_that_claims_gigabytes_is_refused_at_once(name):
    path, side = Path(name), 30_000
    if "nii" in name:
        (header := nibabel.Nifti1Header()).set_data_shape((side, side))
        path.write_bytes(
            (gzip.compress if "gz" in name else bytes)(header.binaryblock + bytes(600))
        )
    elif name == "a.tif":
        tifffile.imwrite(path, random(8, 8), metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
                file.pages[0].tags[tag].overwrite(side)
    elif name == "a.png":
        whole = bytearray(imagecodecs.png_encode(PHOTO))
        whole[16:24] = struct.pack(">II", side, side)
        whole[29:33] = struct.pack(">I", zlib.crc32(whole[12:29]))
        path.write_bytes(whole)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(random(8, 8)), name)
        path.write_bytes(path.read_bytes().replace(b" 8 8\n", b" 30000 30000\n"))
    tracemalloc.start()
    with pytest.raises(ops.ValidationError, match=r"claims 30000 × 30000 .*but it has only"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25


def test_the_limit_can_be_raised():
    write_scan("a.nii")
    with pytest.raises(SystemExit, match="raise the limit: --max-gib 1"):
        run(f"{model('same')} a.nii -o b.nii --scale none --max-gib 1e-7")
    run("same.onnx a.nii -o b.nii --scale none --max-gib 1")


@pytest.mark.parametrize(
    ("module", "name", "extra"), [("SimpleITK", "a.nrrd", "itk"), ("nibabel", "a.nii", "files")]
)
def test_a_missing_extra_says_what_to_install(tmp_path, module, name, extra):
    write_scan(name)
    program = f"import sys; sys.modules[{module!r}] = None; import wgpu_ops.cli as c; c.main()"
    result = run_python("-c", program, "run", model("same"), name, "-o", "b.npy", cwd=tmp_path)
    assert result.stderr.endswith(f"its extra: wgpu-ops[{extra}].\n")


def test_a_folder_may_hold_folders_of_slices():
    write_dicom("scans/one.study", [[0, 0, 3 * n] for n in range(7)])
    shutil.copytree("scans/one.study", "scans/two")
    run(f"{model('same')} scans -o results --scale none")
    run("same.onnx scans/two -o alone --scale none")
    assert sorted(path.name for path in Path().glob("*/*.gz")) == [
        "one.study.nii.gz",
        "two.nii.gz",
        "two.nii.gz",
    ]


def test_a_nrrd_keeps_its_unit_and_has_no_geometry_that_it_does_not_state(capsys):
    head = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n"
    placed = b'space: LPS\nspace directions: (2,0,0) (0,2,0) (0,0,3)\nspace units: "um" "um" "um"\n'
    Path("a.nrrd").write_bytes(head + placed + b"\n" + bytes(range(8)))
    Path("bare.nrrd").write_bytes(head + b"\n" + bytes(range(8)))
    run(f"{model('same')} a.nrrd -o b.nrrd --scale none --threshold 6")
    assert "label 1: 1 voxels, 12 µm³" in capsys.readouterr().err
    assert_one_grid(sitk.ReadImage("b.nrrd"), sitk.ReadImage("a.nrrd"))
    assert read(Path("b.nrrd")).geometry.unit == "µm"
    run("same.onnx bare.nrrd -o b.nrrd --scale none")
    assert "no spacing, no orientation" in capsys.readouterr().err


def test_a_nifti_without_a_place_lies_where_itk_puts_it():
    (scan := nibabel.Nifti1Image(CT, None)).header.set_zooms((1, 2, 3))
    nibabel.save(scan, "a.nii")
    for target in "b.nrrd", "b.nii":
        run(f"{model('same')} a.nii -o {target} --scale none")
        assert_one_grid(sitk.ReadImage(target), sitk.ReadImage("a.nii"))


def test_the_distance_between_pages_is_not_invented(capsys):
    tifffile.imwrite("a.tif", CT, resolution=(10, 10), resolutionunit="centimeter")
    run(f"{model('same')} a.tif -o b.ome.tif --scale none --threshold 0")
    said = capsys.readouterr().err
    assert "spacing ? × 0.1 × 0.1 cm" in said
    assert said.endswith("voxels\n")
    assert b"PhysicalSizeZ" not in Path("b.ome.tif").read_bytes()
    with pytest.raises(SystemExit, match="does not give its spacing"):
        run("same.onnx a.tif -o b.tif --scale none --spacing 1")


def test_dicom_slices_need_no_suffix_and_none_is_dropped():
    write_dicom("slices", [[0, 0, 3 * n] for n in range(7)])
    for path in [*Path("slices").iterdir()]:
        path.rename(path.with_name(f"IM{path.stem[-1]}"))
    run(f"{model('same')} slices -o results.v2/ --scale none")
    assert nibabel.load("results.v2/slices.nii.gz").shape == CT.shape
    Path("slices/IM2").write_bytes(Path("slices/IM2").read_bytes()[:300])
    with pytest.raises(ops.ValidationError, match="IM2 is damaged"):
        read(Path("slices"))


def test_one_sequence_is_not_taken_for_three():
    write_scan("a.nii")
    with pytest.raises(SystemExit, match="it has 1 channel"):
        run(f"{model('three', channels=3)} a.nii -o b.nii --scale none")


def test_a_scan_that_is_placed_at_nan_is_refused():
    (scan := nibabel.Nifti1Image(CT, None)).header.set_sform(AFFINE, 1)
    scan.header["srow_x"][3] = np.nan
    nibabel.save(scan, "a.nii")
    with pytest.raises(SystemExit, match="places it at NaN"):
        run(f"{model('same')} a.nii -o b.nii --scale none")
