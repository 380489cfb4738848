"""Reading DICOM, against dcm2niix and against the arrays that the files were made from."""

import copy
import gc
import gzip
import shutil
import zipfile
from pathlib import Path

import data_store
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet
from pydicom.pixels import apply_modality_lut

import wgpu_ops as ops
from tests.dicom.exports import (
    CT,
    OBLIQUE,
    ORIGIN,
    assert_is_dcm2niixs,
    assert_is_the_ct,
    decimals,
    enhanced,
    header,
    item,
    localizer,
    one_slice,
    save,
    slices,
)
from tests.support import run_python

pytestmark = pytest.mark.quick

PYDICOM = Path(pydicom.__file__).parent / "data/test_files"
STORE = Path(data_store.__file__).parent / "data"
NIBABEL = Path(nibabel.__file__).parent / "nicom/tests/data"


def test_an_oblique_series_is_dcm2niixs():
    folder = save("ct", slices(RescaleSlope=2, RescaleIntercept=-1024)[::-1])
    assert_is_the_ct(image := ops.read_image(folder), 2 * CT - 1024)
    assert_is_dcm2niixs(image, folder)
    assert (image.axes, image.spacing) == ("XYZ", pytest.approx((0.5, 0.75, 3)))


@pytest.mark.parametrize(
    ("bits", "slope", "intercept", "dtype"),
    [(16, 1, 0, "u2"), (12, 1, -1024, "i2"), (16, 1, -1024, "f4"), (12, 0.25, 0, "f4")],
)
def test_the_type_holds_every_value(bits, slope, intercept, dtype):
    stored = np.where(CT > 0, 2**bits - 1, 0).astype("u2")
    datasets = slices(stored, RescaleSlope=slope, RescaleIntercept=intercept)
    for data in datasets:
        data.BitsStored, data.HighBit = bits, bits - 1
    image = ops.read_image(save("ct", datasets))
    assert image.array.dtype == dtype
    assert_is_the_ct(image, stored * float(slope) + intercept)


@pytest.mark.parametrize("name", ["IM_0001", "x.IMA", "1.2.840.1137.5", "a.img", "a.dcm"])
def test_frames_go_by_their_own_positions_and_slopes(name):
    slopes = 1 + np.arange(7) / 2
    save(".", [enhanced([0, 2, 4, 6, 1, 3, 5], slopes)], name)
    assert_is_the_ct(ops.read_image(name), CT * slopes)


@pytest.mark.parametrize(
    "tags",
    [
        lambda t, n: {"InstanceNumber": 7 * t + n},
        lambda t, n: {"InstanceNumber": 3 * n + t},
        lambda t, n: {"InstanceNumber": 99 - t, "EchoTime": 10 * t + 5},
        lambda t, n: {"InstanceNumber": n, "TemporalPositionIdentifier": t + 1},
        lambda t, n: {"InstanceNumber": 3 * n + (t + n) % 3, "DiffusionBValue": 500.0 * t},
        lambda t, n: {"InstanceNumber": n, "ImageType": ["ORIGINAL", "PRIMARY", "MRP"[t]]},
    ],
)
def test_several_volumes_become_frames(tags):
    volumes = np.stack([CT, -CT, CT // 2], axis=-1)
    datasets = [one_slice(volumes[..., n, t], 3 * n, **tags(t, n)) for n, t in np.ndindex(7, 3)]
    assert_is_the_ct(image := ops.read_image(save("mr", datasets)), volumes)
    assert image.axes == "XYZT"


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("philips_enhanced_fmri.dcm", (64, 64, 8, 4)),  # from icometrix/dicom2nifti
        ("IM_0027_fMAP.dcm", (64, 64, 32, 2)),  # from neurolabusc/dcm_qa_enh
        ("siemens_mosaic.dcm", (64, 64, 35)),  # from neurolabusc/dcm_qa_ts
    ],
)
def test_scanners_files_are_dcm2niixs(samples, name, shape):
    image = ops.read_image(shutil.copy(samples / name, "."))
    assert image.array.shape == shape
    assert_is_dcm2niixs(image, name)


def test_public_series_are_dcm2niixs():
    Path("dwi").mkdir()
    for name in "siemens_dwi_0.dcm", "siemens_dwi_1000.dcm":
        Path("dwi", name).write_bytes(gzip.decompress((NIBABEL / f"{name}.gz").read_bytes()))
    for path in "dwi", PYDICOM / "dicomdirtests/98892001/CT5N", STORE / "eCT_Supplemental.dcm":
        assert_is_dcm2niixs(ops.read_image(path), path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_united_imagings_mosaic_is_dcm2niixs(syntax):
    tiles = CT[..., :5]
    picture = np.block([[*tiles.T[:3]], [*tiles.T[3:], 0 * tiles.T[0]]]).T
    tags = {"Manufacturer": "UIH", "Modality": "MR", "kind": uid.MRImageStorage}
    data = one_slice(picture, 0, ImageType=["ORIGINAL", "PRIMARY", "M", "VFRAME"], **tags)
    block = data.private_block(0x0065, "Image Private Header", create=True)
    places = [decimals(ORIGIN + 3 * n * OBLIQUE[:, 2]) for n in range(5)]
    block.add_new(0x50, "DS", 5)
    block.add_new(0x51, "SQ", [item(ImagePositionPatient=each) for each in places])
    save("explicit", [data])
    data.file_meta.TransferSyntaxUID = syntax
    assert_is_the_ct(image := ops.read_image(save("mr", [data])), tiles)
    assert_is_dcm2niixs(image, "explicit")


def test_values_are_in_their_real_units():
    for path in STORE / "mlut_18.dcm", PYDICOM / "rtdose.dcm", PYDICOM / "rtdose_1frame.dcm":
        data = pydicom.dcmread(path)
        expected = apply_modality_lut(data.pixel_array, data) * data.get("DoseGridScaling", 1.0)
        np.testing.assert_allclose(ops.read_image(path).array.T, expected, rtol=1e-12)
    assert ops.read_image(PYDICOM / "rtdose.dcm").spacing == (10, 10, 5)
    colours = ops.read_image(path := PYDICOM / "SC_rgb_rle_16bit.dcm")
    assert np.array_equal(colours.array.swapaxes(0, 1), pydicom.dcmread(path).pixel_array)


@pytest.mark.parametrize(
    ("packed", "plain"),
    [
        *((PYDICOM / f"MR_small_{x}.dcm", PYDICOM / "MR_small.dcm") for x in ("RLE", "bigendian")),
        (PYDICOM / "MR_small_jpeg_ls_lossless.dcm", PYDICOM / "MR_small.dcm"),
        (PYDICOM / "MR_small_jp2klossless.dcm", PYDICOM / "MR_small.dcm"),
        (PYDICOM / "SC_rgb_jpeg_gdcm.dcm", STORE / "SC_rgb.dcm"),
        *((STORE / f"{x}_J2KR.dcm", STORE / f"{x}_UNCR.dcm") for x in ("693", "US1")),
    ],
    ids=lambda path: path.stem,
)
def test_compressed_files_are_their_plain_twins(packed, plain):
    assert np.array_equal(ops.read_image(packed).array, ops.read_image(plain).array)


def as_lossless_jpeg(data, pixels, bits=16):
    packed = imagecodecs.jpeg8_encode(pixels.view("u2"), lossless=True, bitspersample=bits)
    data.PixelData, data.file_meta.TransferSyntaxUID = encapsulate([packed]), uid.JPEGLosslessSV1
    data["PixelData"].VR = "OB"
    return data


def test_signed_lossless_jpeg_is_dcm2niixs():
    folder = save("ct", [as_lossless_jpeg(data, data.pixel_array) for data in slices()])
    assert_is_the_ct(image := ops.read_image(folder))
    assert_is_dcm2niixs(image, folder)


def test_lossless_jpeg_of_twelve_bits_keeps_its_signs():
    datasets = slices()
    for data in datasets:
        as_lossless_jpeg(data, data.pixel_array & 0xFFF, bits=12)
        data.BitsStored, data.HighBit = 12, 11
    assert_is_the_ct(ops.read_image(save("ct", datasets)))


def test_uncompressed_files_need_no_compiled_package():
    save("ct", slices())
    absent = ["imagecodecs", "SimpleITK", "PIL", "isal", "scipy"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import wgpu_ops as ops; "
    result = run_python("-c", program + f"print(ops.read_image({str(Path('ct').resolve())!r}))")
    assert result.stdout.strip() == "<Image int16 (10, 12, 7) XYZ>", result.stderr


def test_files_without_a_preamble_are_read():
    Path("old").mkdir()
    for number, data in enumerate(slices()):
        del data.file_meta
        data.save_as(f"old/{number}", implicit_vr=True, little_endian=True)
    assert_is_the_ct(ops.read_image("old"))


def test_what_lies_among_and_beside_the_slices_is_passed_over(caplog):
    report = header(9, uid.XRayRadiationDoseSRStorage, Modality="SR")
    capture = header(8, uid.SecondaryCaptureImageStorage)
    capture.set_pixel_data(np.zeros((4, 4), "u1"), "MONOCHROME2", 8)
    others = [localizer(), localizer(series=1), localizer(series=2, ImageType="DERIVED")]
    folder = save("a/b/c", [*slices(), *others, report, capture])
    shutil.copy(PYDICOM / "dicomdirtests/DICOMDIR", folder / "DIRFILE")
    shutil.copy(PYDICOM / "rtstruct.dcm", folder)
    shutil.copytree(
        folder,
        folder,
        copy_function=lambda old, new: shutil.copy(old, f"{new}.bak"),
        dirs_exist_ok=True,
    )
    Path("a/notes.txt").write_text("no image")
    Path("a/b/c/._IM0").write_bytes(b"")
    with caplog.at_level("INFO", "wgpu_ops"):
        assert_is_the_ct(ops.read_image("a"))
    assert "no images: 7, localisers: 2, other series: 2, second copies: 11" in caplog.text


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dicomdir_and_a_zip_are_read():
    files = FileSet()
    for data in slices(StudyID="1", AccessionNumber="1"):
        files.add(data)
    files.write("disc")
    del files
    gc.collect()  # pydicom leaves its temporary folder to the collector.
    shutil.make_archive("export", "zip", ".", "disc")
    for path in "disc", "disc/DICOMDIR", "export.zip":
        assert_is_the_ct(ops.read_image(path))


def test_a_copy_of_a_folder_is_one_series_but_another_patient_with_its_uids_is_not():
    shutil.copytree(save("export/a", datasets := slices()), "export/copy")
    assert_is_the_ct(ops.read_image("export"))
    datasets[3].PixelData = datasets[2].PixelData
    save("export/b", datasets)
    with pytest.raises(ops.ValidationError, match=r"2 DICOM series. Give the folder"):
        ops.read_image("export")


def test_slices_that_were_sent_again_under_new_uids_are_copies():
    assert_is_the_ct(ops.read_image(save("ct", slices() + slices()[2:5])))


def test_a_slice_with_anothers_uid_and_tags_but_its_own_pixels_is_no_copy():
    datasets = slices()
    datasets.append(copy.deepcopy(datasets[3]))
    datasets[-1].PixelData = datasets[2].PixelData
    with pytest.raises(ops.ValidationError, match="1 images at some positions and 2 at others"):
        ops.read_image(save("ct", datasets))


def test_several_series_are_listed_without_the_patient():
    save("export/a", slices())
    save("export/b", slices(-CT, series=12, SeriesDescription="MÜLLER_J\n8.3.57 lung"))
    with pytest.raises(
        ops.ValidationError, match=r"2 DICOM series. Choose one with series="
    ) as error:
        ops.read_image("export")
    assert [line.split("  ") for line in str(error.value).splitlines()[3:]] == [
        ["12", "", "", "…_J … lung", " CT", "", "", "", "10 × 12 × 7", "0.5 × 0.75 × 3"]
    ]
    for series in 12, "12", "1.2.3.12":
        assert_is_the_ct(ops.read_image("export", series=series), -CT)
    with pytest.raises(ops.ValidationError, match=r"no series 4:\n"):
        ops.read_image("export", series=4)


@pytest.mark.parametrize("between", [2.5, 3.75, 1.1])
def test_two_thicknesses_are_resampled_to_the_finer(between, caplog):
    depths = np.cumsum([0, 2.5, 2.5, 2.5, 2.5, between, 5, 5, 5])
    ramp = np.broadcast_to(np.int16(100 * depths), (4, 4, 9))
    image = ops.read_image(save("head", slices(ramp, depths)))
    even = np.linspace(0, depths[-1], image.array.shape[2])
    assert image.spacing[2] == pytest.approx(even[1]) == pytest.approx(2.5, abs=0.13)
    np.testing.assert_allclose(image.array[0, 0], 100 * even, atol=1)
    assert "They are resampled" in caplog.text


def test_thick_slices_may_lie_between_thin_ones():
    thicknesses = np.repeat([2, 4, 2], 4)
    depths = np.cumsum(thicknesses) - thicknesses / 2
    datasets = [
        one_slice(CT[..., 0], x, SliceThickness=int(t))
        for x, t in zip(depths, thicknesses, strict=True)
    ]
    assert ops.read_image(save("head", datasets)).spacing[2] == pytest.approx(2)


@pytest.mark.parametrize("step", [0.45, 0.625])
def test_rounded_positions_are_even(step, caplog):
    image = ops.read_image(save("ct", at(*np.round(np.arange(30) * step, 1))))
    assert (image.array.shape[2], caplog.text) == (30, "")


def test_a_slope_of_zero_counts_unless_every_slice_has_it():
    slopes = np.arange(7)
    assert_is_the_ct(
        ops.read_image(save("pet", [enhanced([*range(7)], slopes * 1.0)])), CT * slopes
    )
    assert_is_the_ct(ops.read_image(save("mr", slices(RescaleSlope=0, RescaleIntercept=0))))


def test_stray_files_and_overlapping_halves_do_not_spoil_a_series():
    datasets = slices()
    datasets[5].PatientName = "Muller^Jorg"
    save(
        "export/a",
        [*datasets[:4], *(localizer(ImageType="DERIVED", PixelSpacing=[n, n]) for n in (1, 2))],
    )
    save("export/b", datasets[3:])
    Path("export/a/junk.bin").write_bytes(b"\2\0\0\0" + bytes(range(200)))
    Path("export/DICOMDIR").write_bytes((PYDICOM / "dicomdirtests/DICOMDIR").read_bytes()[:150])
    assert_is_the_ct(ops.read_image("export"))


@pytest.mark.parametrize(
    "typed", ["MUELLER JOERG", "Muller", "JörgMüller", "08MAR1957", "1957-03-08"]
)
def test_other_spellings_of_the_patient_are_blanked_too(typed):
    save("export", slices() + slices(series=4, SeriesDescription=f"lung {typed} 3mm"))
    with pytest.raises(ops.ValidationError, match=r"lung (… )+3mm"):
        ops.read_image("export")


def without(datasets, *keywords):
    for data in datasets:
        for keyword in keywords:
            delattr(data, keyword)
    return datasets


def at(*depths):
    return slices(np.zeros((4, 4, len(depths)), "i2"), depths)


def claiming(**tags):
    (data := enhanced([0, 1])).update(tags)
    return [data]


@pytest.mark.parametrize(
    ("datasets", "reason"),
    [
        (lambda: at(0, 3, 6, 9, 15, 18, 21, 24), "from 3 to 6 mm apart. Some are missing"),
        (lambda: at(0, 6, 9, 12, 15), "Some are missing"),
        (lambda: at(0, 3, 6, 9, 15, 21), "Some are missing"),
        (lambda: at(0, 3, 6, 9, 15, 21, 27, 30, 33, 36), "Some are missing"),
        (lambda: at(0, 2, 4, 6, 10, 14, 18, 26, 30, 34, 38), "Some are missing"),
        (lambda: at(0, 3, 6, 9, 18, 30, 33, 36, 39), "Some are missing"),
        (lambda: [enhanced([0, 1, 2, 4, 5, 6])], "Some are missing"),
        (lambda: at(0, 3, 6, 0, 3), "1 images at some positions and 2 at others"),
        (lambda: slices(EchoTime=2) + slices(depths=1.5 + 3 * np.arange(7), EchoTime=90), "echo"),
        (lambda: [*slices()[:6], one_slice(CT[..., 6], 18, PixelSpacing=[0.76, 0.5])], "spacings"),
        (lambda: slices()[:6] + without(slices()[6:], "ImageOrientationPatient"), "directions"),
        (lambda: at(*np.round(np.delete(np.arange(30), 28) * 0.45, 1)), "Some are missing"),
        (lambda: slices() + slices(-CT), "no tag orders them"),
        (lambda: slices() + slices(axes=np.eye(3), depths=[0, 1, 2, 4, 5]), "2 different"),
        (lambda: slices() + slices(axes=OBLIQUE[:, [1, 2, 0]]), "only localisers"),
        (
            lambda: [*slices()[:6], one_slice(CT[..., 6], 18, ImagePositionPatient=[9, 9, 60])],
            "line",
        ),
        (lambda: without(slices(), "ImagePositionPatient"), "do not give their positions"),
        (lambda: without(slices(), "PixelSpacing"), "size of its pixels"),
        (lambda: without(claiming(), "PerFrameFunctionalGroupsSequence"), "their positions"),
        (lambda: [localizer(), localizer(InstanceNumber=2)], "only localisers"),
        (lambda: claiming(NumberOfFrames=2**31 - 1), "it claims 10 × 12 × 2147483647"),
        (lambda: claiming(Rows=60000, Columns=60000), "it claims 60000"),
        (lambda: [as_lossless_jpeg(slices()[0], np.zeros((99, 99), "i2"))], "pixels of IM0"),
    ],
)
def test_what_forms_no_volume_is_refused_with_the_reason(datasets, reason):
    with pytest.raises(ops.ValidationError, match=reason):
        ops.read_image(save("scan", datasets()))


def test_two_localisers_are_no_volume():
    with pytest.raises(ops.ValidationError, match="no volume"):
        ops.read_image(PYDICOM / "dicomdirtests/98892001/CT2N")


def test_a_slice_that_is_cut_anywhere_is_never_dropped():
    folder = save("ct", slices()[:-1])
    whole = (save(folder, slices()[-1:], "last.dcm") / "last.dcm").read_bytes()
    for length in range(0, len(whole) - 1, 23):
        (folder / "last.dcm").write_bytes(whole[:length])
        with pytest.raises(ops.ValidationError, match=r"last.dcm (is|are) damaged"):
            ops.read_image(folder)


def test_nothing_falls_back_to_a_millimetre():
    save(".", without(slices()[:1], "SliceThickness", "PixelSpacing"), "bare")
    save(".", without(slices()[:1], "SliceThickness"), "thin")
    assert ops.read_image("bare").spacing == (None, None)
    assert ops.read_image("thin").spacing == pytest.approx((0.5, 0.75))


def test_a_zip_that_claims_too_much_is_refused_unread():
    with zipfile.ZipFile("vast.zip", "w") as archive:
        archive.writestr("IM0", b"small")
        archive.filelist[0].file_size = 2**40
    with pytest.raises(ops.ValidationError, match=r"claims to unpack to 1,024.0 GiB.*max_gib="):
        ops.read_image("vast.zip")
