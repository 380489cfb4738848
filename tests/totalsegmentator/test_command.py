"""`wgpu-ops totalsegmentator` and its pipeline. tests/models compares them with the original."""

import gzip
import json
import pickle
import zipfile
from pathlib import Path
from unittest import mock

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.ndimage

import wgpu_ops as ops
from tests.dicom import exports
from tests.totalsegmentator.models import write_part, write_task
from tests.totalsegmentator.scans import phantom, run, save_scan, voxels_in
from wgpu_ops.cli import main
from wgpu_ops.files import masks
from wgpu_ops.nnunet.predictor import Predictor
from wgpu_ops.totalsegmentator.recipe import Options, recipe_for
from wgpu_ops.totalsegmentator.tasks import task_named

CLASSES = task_named("total").classes
LIVER = CLASSES.index("liver") + 1


@pytest.fixture
def fast():
    save_scan()
    return write_task(fast=True)


def test_the_labels_are_those_of_scipys_steps_around_the_five_models():
    save_scan(voxels=(scan := phantom((14, 12, 10))), spacing=(2, 2.5, 3), orientation="LPS")
    recipe = write_task(scores={0: 0.5})
    run("-i ct.nii.gz -o labels.nii.gz --ml")

    turned = scan[::-1, ::-1].T
    small = scipy.ndimage.zoom(np.float64(turned), (2, 5 / 3, 4 / 3), order=1, mode="nearest")
    merged = np.zeros(small.shape, np.uint8)
    for model, offset, _ in recipe.parts:
        own = ops.NnUNet.load(model.folder).predict(np.int32(small)[None], [1.5] * 3, step=0.8)
        merged[own > 0] = own[own > 0] + offset
    zoom = np.divide(turned.shape, small.shape)
    expected = scipy.ndimage.zoom(merged, zoom, order=0, mode="nearest").T[::-1, ::-1]
    assert len({*np.searchsorted([25, 51, 69, 92], expected.ravel(), "right")}) > 2
    assert np.mean(voxels_in("labels.nii.gz") == expected) > 0.99
    table = nibabel.load("labels.nii.gz").header.extensions[0].content.decode()
    assert all(f"[CDATA[{name}]]" in table for name in CLASSES)


@pytest.mark.usefixtures("fast")
def test_each_class_gets_its_mask_and_its_statistics(monkeypatch):
    # Several slabs, of which the last is thinner.
    monkeypatch.setattr(masks, "SLAB_BYTES", 7 * phantom(border=4)[..., 0].size)
    scan = nibabel.load(save_scan(voxels=phantom(border=4), spacing=(3, 3, 3)))
    run("-i ct.nii.gz -o new/folder/labels.nii.gz --ml --fast")
    run("-i ct.nii.gz -o masks --fast --statistics --preview --report report.json --table t.json")
    labels, values = voxels_in("new/folder/labels.nii.gz"), np.asarray(scan.dataobj)
    statistics = json.loads(Path("masks/statistics.json").read_bytes())
    assert [*statistics] == CLASSES
    assert 3 < len(np.unique(labels)) < len(CLASSES)
    for label, name in enumerate(CLASSES, 1):
        gzip.decompress(Path(f"masks/{name}.nii.gz").read_bytes())  # which verifies its checksum
        mask, inside = nibabel.load(f"masks/{name}.nii.gz"), values[labels == label]
        assert mask.get_data_dtype() == np.uint8
        assert np.array_equal(mask.dataobj, labels == label)
        assert np.array_equal(mask.affine, scan.affine)
        expected = {"volume": 27 * inside.size, "intensity": inside.sum() / max(inside.size, 1)}
        assert statistics[name] == pytest.approx(expected, abs=1e-4)
    rows = json.loads(Path("t.json").read_bytes())
    assert [row["voxels"] for row in rows] == [np.sum(labels == row["label"]) for row in rows]
    report = json.loads(Path("report.json").read_bytes())
    assert (report["classes"]["5"], len(report["output_files"])) == ("liver", len(CLASSES))
    assert ops.read_image("masks/preview_total.png").array.any()


def test_a_class_that_is_cut_off_is_not_measured():
    write_task(fastest=True, scores={LIVER: 99})
    save_scan(voxels=(scan := phantom()), spacing=(3, 3, 3))
    for flags, volume in ("", 0), ("-sii -sa median -sx", 27 * scan.size):
        run(f"-i ct.nii.gz -o out --fastest --skip_saving -s volumes.json {flags}")
        liver = json.loads(Path("volumes.json").read_bytes())["liver"]
        assert liver["volume"] == pytest.approx(volume)
    assert (liver["intensity"], liver["intensity_max"]) == (np.median(scan), scan.max())
    assert liver["bbox_vox"] == [[0, n - 1] for n in scan.shape]
    assert not Path("out").exists()


def test_a_subset_runs_only_its_parts_within_the_rough_models_box():
    scan = np.full((36, 30, 24), -900, np.int16)
    scan[8:14, 12:18, 8:14] = phantom((6, 6, 6))
    save_scan(voxels=scan, spacing=(3, 3, 3))
    write_task(fastest=True)
    rough = ops.Pipeline.load("totalsegmentator:total", fastest=True)("ct.nii.gz").image.array
    found, counts = np.unique(rough[rough > 0], return_counts=True)
    label = int(found[counts.argmin()])
    name = CLASSES[label - 1]
    (part,) = recipe_for("total", Options(roi_subset=[name])).parts
    write_part(part, [1.5] * 3, scores={label - part.offset: 99})
    result = ops.Pipeline.load("totalsegmentator:total", roi_subset=name)("ct.nii.gz")
    expected, places = np.zeros_like(rough), np.nonzero(rough == label)
    expected[*(slice(max(x.min() - 6, 0), x.max() + 7) for x in places)] = label  # 20 mm more
    assert (result.names, expected.all()) == ({label: name}, False)
    assert np.array_equal(result.image.array, expected)


def test_an_empty_result_names_a_class_that_was_asked_for_in_dicom():
    write_task(fastest=True, scores={0: 99})
    write_task(fast=True)
    exports.save("export", exports.slices(phantom((40, 30, 8))))
    run("-i export -o new/ --fast --roi_subset liver --output_type dicom_seg")
    (segment,) = pydicom.dcmread("new/total_segmentation_seg.dcm").SegmentSequence
    assert segment.SegmentLabel == "liver"


@pytest.mark.usefixtures("fast")
def test_a_pipeline_outlives_a_failure_to_place_its_model():
    pipeline = ops.Pipeline.load("totalsegmentator:total", fast=True)
    with mock.patch.object(Predictor, "on", side_effect=MemoryError), pytest.raises(MemoryError):
        pipeline("ct.nii.gz")
    assert pipeline("ct.nii.gz").image.array.any()


@pytest.mark.quick
@pytest.mark.parametrize("command", ["run", "segment"])
def test_the_other_commands_point_to_this_one(command):
    with pytest.raises(SystemExit, match="wgpu-ops totalsegmentator --task body"):
        main([command, "totalsegmentator:body", "ct.nii.gz", "-o", "a.nii"])


def test_a_crop_that_is_not_found_gives_empty_masks_and_says_so(capsys):
    save_scan()
    write_task(fastest=True, scores={0: 99})
    write_task("kidney_cysts")
    run("-i ct.nii.gz -o out --task kidney_cysts --statistics --quiet")
    assert "finds none of: kidney_left" in capsys.readouterr().err
    assert not voxels_in("out/kidney_cyst_left.nii.gz").any()


@pytest.mark.usefixtures("fast")
def test_the_pipeline_gives_the_commands_labels_with_progress_and_pickles():
    run("-i ct.nii.gz -o labels.nii.gz --ml --fast -rmb")
    pipeline = ops.Pipeline.load("totalsegmentator:total", fast=True, remove_small_blobs=True)
    calls = []
    result = pickle.loads(pickle.dumps(pipeline))(
        nibabel.load("ct.nii.gz"), progress=lambda *call: calls.append(call)
    )
    assert np.array_equal(result.image.array, voxels_in("labels.nii.gz"))
    assert [row["name"] for row in result.table()] == CLASSES
    assert (sorted(calls), calls[-1][0]) == (calls, calls[0][1])
    with pytest.raises(ZeroDivisionError):
        pipeline("ct.nii.gz", progress=lambda done, total: done and 1 / 0)
    assert np.array_equal(pipeline("ct.nii.gz").image.array, result.image.array)


@pytest.mark.usefixtures("fast")
def test_other_forms_of_a_scan_give_the_same_labels(capsys):
    run("-i ct.nii.gz -o plain.nii.gz --ml --fast")
    scan = nibabel.load("ct.nii.gz")
    voxels, turn = np.asarray(scan.dataobj), [[2, -1], [0, 1], [1, -1]]
    frames = np.float64(np.stack([voxels, -voxels], -1))
    nibabel.Nifti1Image(frames, scan.affine).as_reoriented(turn).to_filename("other.nii")
    run("-i other.nii -o labels.nii.gz --ml --fast")
    assert "holds 2 volumes. The first is used." in capsys.readouterr().err
    expected = nibabel.load("plain.nii.gz").as_reoriented(turn)
    assert np.array_equal(voxels_in("labels.nii.gz"), expected.dataobj)


def test_dicom_gives_its_modalitys_task_in_every_type_of_file(capsys):
    write_task("total_mr", fast=True)
    exports.save("export", exports.slices(phantom((40, 30, 8)), Modality="MR"))
    with zipfile.ZipFile("export.zip", "w") as archive:
        for path in Path("export").iterdir():
            archive.write(path)
    run("-i export.zip -o out/a.nii.gz --fast -ot nifti,dicom_seg dicom")
    assert "total_mr runs in place of total" in capsys.readouterr().err
    assert {x.name for x in Path("out").iterdir()} == {"a.nii.gz", "a_seg.dcm", "a_rtstruct.dcm"}

    result = ops.Pipeline.load("totalsegmentator:total_mr", fast=True)("export")
    own, written = result.image, nibabel.load("out/a.nii.gz")
    assert nibabel.aff2axcodes(written.affine) == (*"LAS",)
    ours = nibabel.as_closest_canonical(written)
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(own.array, own.affine))
    assert np.array_equal(ours.dataobj, expected.dataobj)
    np.testing.assert_allclose(ours.affine, expected.affine, atol=1e-4)

    found = [result.names[label] for label in np.unique(own.array) if label]
    segments = highdicom.seg.segread("out/a_seg.dcm").SegmentSequence
    assert [each.SegmentLabel for each in segments] == found
    assert len({each.SegmentedPropertyTypeCodeSequence[0].CodeValue for each in segments}) > 1
    regions = pydicom.dcmread("out/a_rtstruct.dcm").StructureSetROISequence
    assert [each.ROIName for each in regions] == found


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o out", "give -i"),
        ("--radiomics", "--radiomics is not supported"),
        ("-sp p.npz", "--save_probabilities is not supported"),
        ("--higher_order_resampling_LEGACY", "LEGACY is not supported"),
        ("-ro 2", "--resampling_order is 2; expected 0, 1 or 3"),
        ("-rmb -5", "--remove_small_blobs is -5.0"),
        ("--task totl", "no task 'totl'. Did you mean total"),
        ("--roi_subset livr", "no class 'livr'. Did you mean liver"),
        ("--task body --roi_subset liver", "--roi_subset is only for"),
        ("--model_size small", "only for the task total_v3"),
        ("--save_lowres", "--save_lowres needs --fast"),
        ("--task face", "needs a licence.*license-academic"),
        ("-v1o -rs heart liver", "with --v1_order there is no class 'heart'"),
        ("-i ct.nii.gz -o . --ml --fast", "must name a file"),
        ("--fast --table a.txt", "--table is a.txt"),
        ("-ot png", "--output_type is png"),
        ("--fast -ot dicom_seg", "--output_type dicom_seg needs DICOM"),
        ("-i absent.nii -o out", "absent.nii cannot be read"),
        ("-i ct.nii.gz -o ct.nii.gz --ml --fast", "already an input"),
        ("-i ct.nii.gz -o ct.nii.gz --fast", "cannot be a folder"),
        ("-i ct.nii.gz -o a.txt --ml --fast", "must end in one of"),
        ("-i unplaced.nii -o out --fast", "does not give its orientation"),
        ("-i nan.nii -o out --fast", "holds NaN"),
        ("-i flat.nii -o out --fast", "a single slice"),
        ("-i metres.nii -o out --fast", "Are the spacing and its unit right"),
    ],
)
@pytest.mark.usefixtures("fast")
def test_refusals_name_their_cause_and_write_nothing(line, message):
    nibabel.Nifti1Image(phantom(), None).to_filename("unplaced.nii")
    save_scan("nan.nii", np.where(phantom() > 0, np.float32("nan"), 1))
    save_scan("flat.nii", phantom()[..., :1])
    save_scan("metres.nii", spacing=[0.001] * 3)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=message):
        run(line if "-o " in line else f"-i ct.nii.gz -o out {line}")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "line", ["-o other.nii.gz --ml", "-o out -s other.nii.gz", "-o out --report other.nii.gz"]
)
@pytest.mark.usefixtures("fast")
def test_another_scan_is_not_replaced(line):
    save_scan("other.nii.gz", other := phantom(seed=1))
    with pytest.raises(SystemExit, match=r"other.nii.gz: it exists.*--overwrite"):
        run(f"-i ct.nii.gz --fast {line}")
    assert np.array_equal(voxels_in("other.nii.gz"), other)


@pytest.mark.usefixtures("fast")
def test_earlier_results_are_replaced_but_a_corrected_mask_is_not():
    line, drawn = "-i ct.nii.gz -o out --fast --statistics", np.uint8(phantom(seed=1) > 0)
    Path("out").mkdir()
    save_scan("out/liver.nii.gz", drawn)  # These two stand for TotalSegmentator's own results.
    Path("out/statistics.json").write_text("{}")
    run(line)
    assert not np.array_equal(liver := voxels_in("out/liver.nii.gz"), drawn)
    assert "liver" in json.loads(Path("out/statistics.json").read_text())
    save_scan("out/liver.nii.gz", drawn)
    with pytest.raises(SystemExit, match=r"liver.nii.gz: it has been changed.*--overwrite"):
        run(line)
    assert np.array_equal(voxels_in("out/liver.nii.gz"), drawn)
    run(f"{line} --overwrite")
    assert np.array_equal(voxels_in("out/liver.nii.gz"), liver)


@pytest.mark.quick
def test_tasks_and_classes_are_listed(capsys):
    main(["totalsegmentator", "--list-tasks"])
    assert ["total_mr", "MR", "no", "50"] in map(str.split, capsys.readouterr().out.splitlines())
    main(["totalsegmentator", "-lc", "body"])
    assert capsys.readouterr().out.split() == ["1", "body_trunc", "2", "body_extremities"]
