"""From an export to results and a table, in one command."""

import csv
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pydicom
import pytest
import scipy.ndimage

import wgpu_ops as ops
from tests.dicom.exports import CT, localizer, save, slices
from tests.files.commands import model, run
from tests.nnunet import folders
from tests.support import chosen_adapter, random
from wgpu_ops.cli import main
from wgpu_ops.pipeline import moments
from wgpu_ops.pipeline.moments import moments_of
from wgpu_ops.pipeline.spreadsheet import COLUMNS, write_table

LABELLING = "--scale none --threshold 100"


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


def three_patients():
    for number in range(3):
        study = {"SeriesInstanceUID": f"1.2.{number}.3", "SeriesDescription": "Müller chest"}
        save(f"export/p{number}/s/3", slices(CT + 50 * number, **study))
        save(f"export/p{number}/s/1", [localizer(series=1, SeriesInstanceUID=f"1.2.{number}.1")])


def test_series_are_listed_and_chosen(capsys):
    save("export", [*slices(), *slices(-CT, series=4, Modality="MR"), localizer(series=1)])
    main(["series", "export"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [line[:40] for line in lines[2:]] == [
        "3 Chest CT 10 × 12 × 7 0.5 × 0.75 × 3 ex",
        "4 Chest MR 10 × 12 × 7 0.5 × 0.75 × 3 ex",
    ]
    assert lines[1].endswith("localiser")
    with pytest.raises(SystemExit, match=r"Choose one with --series, by its number:\nseries "):
        run(f"{model('same')} export -o a.nii --scale none")
    run("same.onnx export -o a.nii --scale none --series 4")
    assert np.array_equal(nibabel.load("a.nii").dataobj, -CT)
    assert "localisers: 1, other series: 1" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.dcm"])
def test_many_patients_give_one_table_which_stays_whole(suffix, capsys):
    three_patients()
    shutil.move("export/p2", "later")
    line = f"{model('same')} export -o out --suffix {suffix} --table out/all.csv {LABELLING}"
    run(line)
    written = Path(f"out/p0_s_3{suffix}").stat().st_mtime_ns
    shutil.move("later", "export/p2")
    run(f"{line} --skip-done")
    assert Path(f"out/p0_s_3{suffix}").stat().st_mtime_ns == written
    assert [row["case"] for row in rows_of("out/all.csv")] == ["p0_s_3", "p1_s_3", "p2_s_3"]
    for number, row in enumerate(rows_of("out/all.csv")):
        values = (scan := CT + 50 * number)[scan > 100]
        expected = 1, values.size, values.size * 1.125 / 1000, values.mean(), values.std()
        actual = (float(row[key]) for key in ("label", "voxels", "volume_ml", "mean", "std"))
        assert [*actual] == pytest.approx(expected)
    said = capsys.readouterr().err + Path("out/all.csv").read_text(encoding="utf-8")
    assert ("ller" in said, "1957" in said, said.count("skipped")) == (False, False, 2)


def test_the_table_takes_in_corrections_and_is_not_replaced_once_edited():
    three_patients()
    run(line := f"{model('same')} export -o out --table all.json {LABELLING} --skip-done")
    result = nibabel.load("out/p1_s_3.nii.gz")
    nibabel.Nifti1Image(np.float32(CT < 0), result.affine).to_filename("out/p1_s_3.nii.gz")
    run(line)
    assert json.loads(Path("all.json").read_bytes())[1]["voxels"] == np.sum(CT < 0)
    Path("all.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"all.json: it has been changed.*--overwrite"):
        run(line)


def test_only_series_that_suit_the_model_run(capsys):
    folders.model("net", dataset={"channel_names": {"0": "CT"}})
    perfusion = slices(series=5) + slices(series=5, AcquisitionNumber=2)
    broken = [each for n, each in enumerate(slices(series=6)) if n != 3]
    save("export", [*slices(), *slices(series=4, Modality="MR"), *perfusion, *broken])
    with pytest.raises(SystemExit, match="1 of 2 scans failed"):
        main(["segment", "net", "export", "-o", "out", "--orient", "LPS", "--table", "all.csv"])
    said, (result,) = capsys.readouterr().err, Path("out").iterdir()
    for reason in "it is MR, and the model takes CT", "it holds 2 volumes", "Some are missing":
        assert reason in said
    main(["series", "export"])
    assert {row["case"] for row in rows_of("all.csv")} == {name := result.name.split(".")[0]}
    assert name.startswith("export_3_")
    assert name in capsys.readouterr().out
    main(["segment", "net", "export", "-o", "mr.seg.nrrd", "--orient", "LPS", "--series", "4"])
    assert "so the labels may be wrong" in capsys.readouterr().err


def test_names_neither_collide_nor_leave_the_folder():
    with zipfile.ZipFile("export.zip", "w") as archive:
        for series, home in enumerate(
            ["../../up", "/root", "a/b", "a_b", "A_B", "c:\\d", "x" * 300]
        ):
            for path in save(f"made{series}", slices(series=series)).iterdir():
                archive.writestr(f"{home}/{path.name}", path.read_bytes())
    before = {*Path().rglob("*"), Path(model("same")), Path("out")}
    run(f"same.onnx export.zip -o out {LABELLING}")
    made = {*Path().rglob("*")} - before
    assert ({path.parent.name for path in made}, len({x.name.lower() for x in made})) == (
        {"out"},
        7,
    )


def test_a_result_in_the_export_is_no_second_series_and_no_dicom_is_replaced():
    save("export", slices(), "{}.seg.dcm")
    for _ in range(2):
        run(f"{model('same')} export -o export/a.seg.dcm {LABELLING}")
    with pytest.raises(SystemExit, match="already an input"):
        run(f"same.onnx export -o export/1.seg.dcm {LABELLING} --overwrite")
    shutil.copy("export/a.seg.dcm", "theirs.seg.dcm")
    with pytest.raises(SystemExit, match="not known to be an earlier result"):
        run(f"same.onnx export -o theirs.seg.dcm {LABELLING}")
    assert pydicom.dcmread("theirs.seg.dcm").Modality == "SEG"


def test_another_exports_result_of_the_same_name_is_not_replaced(capsys):
    for disc in 1, 2:
        save(f"cd{disc}/DICOM/S1", slices(CT * disc, series=disc))
    run(f"{model('same')} cd1 -o out {LABELLING}")
    with pytest.raises(SystemExit):
        run(f"same.onnx cd2 -o out {LABELLING}")
    assert "the result of another DICOM series" in capsys.readouterr().err
    assert np.array_equal(nibabel.load("out/DICOM_S1.nii.gz").dataobj, CT > 100)


def test_each_scan_within_a_series_has_its_own_result():
    later = slices(-CT, 7 + 3 * np.arange(7), AcquisitionNumber=2)
    save("export/ct", slices(AcquisitionNumber=1) + later)
    run(f"{model('same')} export -o out --suffix .nii --scale none")
    run("same.onnx export -o second.nii --scale none --series 3.2")
    results = [*sorted(Path("out").glob("*.nii")), Path("second.nii")]
    assert [path.name[:6] for path in results] == ["ct_3-1", "ct_3-2", "second"]
    for path, expected in zip(results, (CT, -CT, -CT), strict=True):
        assert np.array_equal(nibabel.load(path).dataobj, expected)


def test_each_volume_has_its_own_rows():
    save("mr", slices(AcquisitionNumber=1) + slices(CT + 50, AcquisitionNumber=2))
    run(f"{model('same')} mr -o a.nii --table a.csv {LABELLING}")
    counts = [(int(row["frame"]), int(row["voxels"])) for row in rows_of("a.csv")]
    assert counts == [(0, np.sum(CT > 100)), (1, np.sum(CT > 50))]


def test_names_stay_text_in_a_spreadsheet():
    names = ["background", "=1+1", 'Milz, "groß"']
    folders.model("net", dataset={"labels": {name: n for n, name in enumerate(names)}})
    Path("scans").mkdir()
    ops.Image(CT, np.eye(4)).save("scans/-2+3.nii")
    main(["segment", "net", "scans", "-o", "out", "--table", "all.csv"])
    assert Path("all.csv").read_bytes().startswith(b"\xef\xbb\xbfcase,label,name,voxels,")
    assert [(x["case"], x["name"]) for x in rows_of("all.csv")] == [
        ("'-2+3", "'=1+1"),
        ("'-2+3", names[2]),
    ]


def test_a_label_that_looks_like_a_date_stays_text_and_a_case_keeps_its_name():
    marked, plain = ["007", "1e5", "3-4", "1.10", "MAR1"], ["7", "L3-4", "4th ventricle", "marrow"]
    rows = [dict.fromkeys(COLUMNS, 1) | {"case": "001", "name": x} for x in marked + plain]
    write_table(Path("all.csv"), rows, has_cases=True)
    assert [row["name"] for row in rows_of("all.csv")] == [f"'{x}" for x in marked] + plain
    assert {row["case"] for row in rows_of("all.csv")} == {"001"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o a.nii --table a.txt --threshold 0", "--table is a.txt; expected a .csv or a .json"),
        ("-o a.nii --table a.csv", "a table needs one channel of labels"),
        ("-o a.nii --table no/a.csv --threshold 0", "a folder that exists"),
        ("-o a.seg.dcm", "holds labels, and not scores"),
        ("-o a.seg.dcm --threshold 0 --scan-spacing 1 1 1", "refers to the slices"),
    ],
)
def test_refusals_come_before_any_file(options, message):
    save("export", slices())
    with pytest.raises(SystemExit, match=message):
        run(f"{model('same')} export --scale none {options}")
    assert not [*Path().glob("a.*")]


@pytest.mark.driver
@pytest.mark.parametrize(("dtype", "labels"), [("i2", 3), ("f4", 3), (">f8", 3), ("u1", 3000)])
@pytest.mark.parametrize("is_software", [False, True])
@mock.patch.object(moments, "HOST_VOXELS", 2**17)
def test_the_sums_are_exact_over_many_slabs(dtype, labels, is_software):
    device = ops.Device(chosen_adapter(), {"max-buffer-size": 2**19})
    device._target = replace(device._target, is_software=is_software)
    values = (200 + 20 * random(70, 80, 90) + (dtype != "u1") * 30_000).astype(dtype)
    image = np.asfortranarray(np.arange(values.size).reshape(values.shape) // 100 % labels, "u2")
    counts, means, squares = moments_of(values, image, labels, device)
    indices, wide = np.arange(labels), values.astype(float)
    assert np.array_equal(counts, np.bincount(image.ravel()))
    np.testing.assert_allclose(means, scipy.ndimage.mean(wide, image, indices), rtol=1e-7)
    np.testing.assert_allclose(squares / counts, scipy.ndimage.variance(wide, image, indices), 1e-5)


@pytest.mark.driver
@pytest.mark.parametrize("is_software", [False, True])
def test_the_sums_leave_out_nan_and_keep_infinity_to_its_label(is_software):
    device = ops.Device(chosen_adapter())
    device._target = replace(device._target, is_software=is_software)
    values, labels = np.float32([1, np.nan, 3, np.inf, 5, np.nan]), np.uint8([0, 0, 0, 1, 1, 2])
    counts, means, squares = moments_of(values, labels, 3, device)
    assert (counts.tolist(), means[0], squares[0]) == ([2, 2, 0], 2, 2)
    assert not np.isfinite(means[1])
