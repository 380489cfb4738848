"""From a DICOM export to a table on the page, against the same command on the desktop."""

import csv
import shlex
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from playwright.sync_api import expect
from pydicom import uid
from pydicom.encaps import encapsulate

from tests.dicom.exports import CT, localizer, save, slices
from tests.nnunet import folders
from tests.totalsegmentator.models import write_task
from tests.totalsegmentator.scans import phantom
from tests.web.segmenting import Segment, written, zipped
from tests.web.visitor import MARKUP, voxels_of
from wgpu_ops.cli import main


def assert_is_the_desktops_table(section):
    main([*shlex.split(section.text("command"))[1:], "--table", "desktop.csv", "--overwrite"])
    page, desktop = (
        [*csv.reader(path.read_text("utf-8").splitlines())]
        for path in (section.saved_as(".csv"), Path("desktop.csv"))
    )
    assert [row[:4] for row in page] == [row[:4] for row in desktop]
    figures = (
        np.float64([[x or "nan" for x in row[4:]] for row in y[1:]]) for y in (page, desktop)
    )
    np.testing.assert_allclose(*figures, rtol=1e-6)


def compressed(syntax, encode, **tags):
    datasets = slices(**tags)
    for data in datasets:
        data.PixelData = encapsulate([bytes(encode(data.pixel_array.view("u2")))])
        data.file_meta.TransferSyntaxUID, data["PixelData"].VR = syntax, "OB"
    return datasets


def test_files_without_suffixes_give_the_desktops_labels_and_table(page, site):
    section = Segment(page)
    section.open("model", zipped(folders.model("net")))
    assert not any("dicom" in line for line in site.requests)
    files = {path.name: path.read_bytes() for path in save("dicom", slices()).iterdir()}
    section.drop(files | {"README.TXT": b"From the hospital."})
    expect(section.part("scan .about")).to_contain_text("10 × 12 × 7")
    assert section.run().startswith("dicom: DICOM has no order of axes")
    assert section.marked() == "orient"
    assert section.run(orient="LPS") == ""
    assert not any("codecs" in line for line in site.requests)
    assert section.assert_labels_are_the_desktops().name == "dicom_labels.nii.gz"
    assert_is_the_desktops_table(section)


def test_the_series_of_a_zip_are_offered_and_it_leaves_the_model(segment):
    save("export/1", [localizer(series=1)])
    save("export/3", slices())
    save("export/4", slices(-CT[..., :5], series=4, SeriesDescription=MARKUP))
    segment.open("model", zipped("export"))
    assert (segment.text("model .name"), segment.text("scan .name")) == ("sign.onnx", "export.zip")
    assert segment.part("series option:enabled").all_text_contents() == [
        "1: Chest, CT, 8 × 8 × 1, 2020-01-02, a localiser",
        "3: Chest, CT, 10 × 12 × 7, 2020-01-02",
        f"4: {MARKUP}, CT, 10 × 12 × 5, 2020-01-02",
    ]
    assert (segment.run(), segment.marked()) == ("Choose one of the series.", "series")
    for index, depth in (3, 5), (2, 7):
        segment.part("series").select_option(index=index)
        segment.settle()
        assert segment.run() == ""
        assert voxels_of(segment.assert_labels_are_the_desktops()).shape == (10, 12, depth)
    assert segment.run(more="--series 4").startswith("Choose the scan and its series above")


@pytest.mark.chromium
def test_patients_are_told_apart_and_the_keys_get_past_a_series_that_fails(segment):
    save("export/a", slices())
    save("export/b", compressed(uid.MPEG2MPML, np.ndarray.tobytes, series=4))
    save("export/c", slices(SeriesInstanceUID="1.9", PatientID="8", StudyDate="20240506"))
    segment.open("scan", zipped("export"))
    first, last, _ = segment.part("series option:enabled").all_text_contents()
    assert first.endswith("2020-01-02, patient 1 of 2, in a")
    assert last.endswith("2024-05-06, patient 2 of 2, in c")
    for key, is_open in ("ArrowDown", True), ("End", False), ("ArrowUp", True):
        segment.part("series").press(key)
        segment.settle()
        assert segment.part("stage").is_visible() == is_open
    segment.open("scan", "export/a/IM0", "sides.nii")
    assert segment.text("scan .of-file").startswith("That is both DICOM and sides.nii.")


@pytest.mark.chromium
def test_a_dropped_folder_of_many_slices_opens_its_one_scan(segment):
    save("Anna/DICOM/1", [localizer(series=1)])
    depths = np.append(3 * np.arange(60), 180 + 1.5 * np.arange(60))
    save("Anna/DICOM/3", slices(np.tile(CT, 18)[..., :120], depths), "{}.dcm")
    written("Anna/autorun.inf", b"[autorun]")
    segment.drag_in("Anna")
    assert segment.part("series option:checked").text_content().startswith("3: Chest")
    assert "They are resampled" in segment.text("scan .warnings")
    assert segment.run() == ""
    segment.assert_labels_are_the_desktops()


@pytest.mark.chromium
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=16),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k")),
    ],
    ids=["JPEG", "JPEG-LS", "JPEG 2000"],
)
def test_compressed_slices_are_decoded(segment, syntax, encode):
    segment.open("scan", zipped(save("export", compressed(syntax, encode))))
    assert segment.run() == ""
    assert np.array_equal(voxels_of(segment.saved(".")), (CT > 1) + 2 * (CT < -1))


@pytest.mark.chromium
def test_a_compression_that_cannot_be_decoded_is_named(segment):
    segment.open("scan", zipped(save("export", compressed(uid.MPEG2MPML, np.ndarray.tobytes))))
    assert "in MPEG2 Main Profile / Main Level, which cannot" in segment.text("scan .of-file")


def test_totalsegmentators_zips_run_with_its_steps_and_names(page, monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", "weights")
    monkeypatch.setenv("WGPU_OPS_TOTALSEG_RELEASES", "nowhere://")
    zips = []
    for part in (*write_task("total").parts, *write_task("total", fast=True).parts):
        name = (folder := part.model.folder).name
        zips.append(Path(zipped(folder, f"{name}/{{}}".format)).rename(f"{name}.zip"))
    *five, fast = zips
    section = Segment(page)
    section.open("scan", zipped(save("ct", slices(phantom()))))
    section.open("model", *five[:3])
    assert section.settings() == ["more"]
    assert (
        "task total takes CT, at 1.5 × 1.5 × 1.5 mm. It finds 117 labels: spleen"
        in section.text("model .about")
    )
    links = section.part("zips a").all()
    assert [link.text_content() for link in links] == [path.name for path in five[3:]]
    releases = "https://github.com/wasserth/TotalSegmentator/releases/download"
    assert links[0].get_attribute("href") == f"{releases}/v2.0.0-weights/{five[3].name}"
    assert section.run() == f"This task also needs {five[3]}, {five[4]}."
    for more, task in (five[3:], "total (CT)"), ([fast], "total, fast (CT)"):
        section.open("model", *more)
        section.choose("Task", task)
        assert section.run() == ""
        section.assert_labels_are_the_desktops()
        assert_is_the_desktops_table(section)
    assert not any(name.startswith("label") for name, _ in section.rows())
    assert "Dataset298" in section.run(more="--roi_subset liver")
