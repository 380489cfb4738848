"""`wgpu-ops nnunet-predict` and `nnUNetPredictor`: their arguments, files and refusals."""

import json
import pickle
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import wgpu_ops as ops
from tests.nnunet.folders import cascade, model
from tests.nnunet.test_segment_command import AFFINE, SPACING, T1, T2, predicted, save, voxels
from tests.support import run_python
from wgpu_ops.cli import main

FOLDER = Path("results/Dataset111_453CT/nnUNetTrainer__nnUNetPlans__3d_fullres")
JSON_FILES = {"dataset.json", "plans.json", "predict_from_raw_data_args.json"}
USUAL = "-i input -o output -d 111 -c 3d_fullres -f 0"
# As SlicerNNUNet builds it, also for DentalSegmentator, and as that built it by itself earlier.
FROM_SLICER = {
    "SlicerNNUNet": "-d Dataset111_453CT -tr nnUNetTrainer -p nnUNetPlans -c 3d_fullres -f 0 "
    "-npp 1 -nps 1 -step_size 0.5 -device cpu -chk checkpoint_final.pth --disable_tta",
    "DentalSegmentator": "-d Dataset111_453CT -c 3d_fullres -f 0 -step_size 0.5 -device cpu "
    "--disable_tta",
}


@pytest.fixture(autouse=True)
def results(in_its_own_folder, monkeypatch):
    monkeypatch.setenv("nnUNet_results", "results")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    model(FOLDER, mirror=(0, 1, 2), reader="SimpleITKIO")
    save("input/volume_0000.nii.gz", T1)


def predict(line):
    main(["nnunet-predict", *line.split()])


def written(folder="output"):
    return {path.name for path in Path(folder).iterdir()}


def loaded(folder=FOLDER, **options):
    predictor = ops.nnUNetPredictor(allow_tqdm=False, use_mirroring=False, **options)
    predictor.initialize_from_trained_model_folder(folder, None)
    return predictor


@pytest.mark.parametrize("caller", FROM_SLICER)
def test_the_command_lines_of_slicers_extensions(caller, tmp_path):
    Path("output").mkdir()
    folders = ["-i", (tmp_path / "input").as_posix(), "-o", (tmp_path / "output").as_posix()]
    root = (tmp_path / "results").as_posix()
    script = "import sys, wgpu_ops.cli as c; c.main(); assert 'torch' not in sys.modules"
    process = run_python(
        *("-c", script, "nnunet-predict", *folders, *FROM_SLICER[caller].split()),
        **dict.fromkeys(("nnUNet_results", "nnUNet_raw", "nnUNet_preprocessed"), root),
        PYTHONIOENCODING="cp1252",  # as for a pipe on Windows
        GALLIVM_PERF="nopt",
    )
    assert process.returncode == 0, process.stderr
    assert "-device is cpu, but wgpu-ops needs no CUDA" in process.stderr
    assert "11 × 13 × 9" in process.stderr
    assert "done with volume\n" in process.stderr
    # They show the text, and load the first file that matches.
    (found,) = Path("output").rglob("*.nii*")
    assert np.array_equal(voxels(found).T, predicted(T1, folder=FOLDER, mirror=False))
    assert written() == {"volume.nii.gz", *JSON_FILES}


def test_it_writes_nnunets_files_over_earlier_labels():
    save("output/volume.nii.gz", np.ones(T1.shape, np.uint8))
    predict(f"{USUAL} --save_probabilities -step_size 1 --disable_progress_bar")
    assert written() == {"volume.nii.gz", "volume.npz", "volume.pkl", *JSON_FILES}
    labels, probabilities = predicted(T1, folder=FOLDER, step=1, probabilities=True)
    assert np.array_equal(voxels("output/volume.nii.gz").T, labels)
    with np.load("output/volume.npz") as archive:
        assert np.array_equal(archive["probabilities"], probabilities)
    properties = pickle.loads(Path("output/volume.pkl").read_bytes())
    assert properties["spacing"] == [*SPACING]
    assert properties["sitk_stuff"]["origin"] == (-30, 20, 5)
    assert properties["bbox_used_for_cropping"] == [[0, 9], [0, 13], [0, 11]]
    for name in "dataset.json", "plans.json":
        assert json.loads(Path("output", name).read_bytes()) == json.loads(
            (FOLDER / name).read_bytes()
        )


def test_parts_are_dealt_out_by_name_and_can_be_continued(capsys):
    for name in "a", "a_b", "Z":
        save(f"input/{name}_0000.nii.gz", T1)
    save("input/unnumbered.nii.gz", T1)
    predict(f"{USUAL} --disable_tta -num_parts 2 -part_id 1")
    assert written() - JSON_FILES == {"a.nii.gz", "volume.nii.gz"}
    assert "unnumbered.nii.gz" in capsys.readouterr().err
    Path("output/a.nii.gz").write_bytes(b"kept")
    predict(f"{USUAL} --disable_tta --c")
    assert len(written() - JSON_FILES) == 4
    assert Path("output/a.nii.gz").read_bytes() == b"kept"
    predict(
        f"{USUAL} --disable_tta --continue_prediction --save_probabilities -num_parts 3 -part_id 1"
    )
    assert voxels("output/a.nii.gz").shape == T1.shape


@pytest.mark.quick
def test_no_result_replaces_the_scan_of_another_part():
    save("input/volume_0000_0000.nii.gz", T2)
    with pytest.raises(SystemExit, match=r"volume_0000.nii.gz is already an input"):
        predict(f"{USUAL} -o input -num_parts 2 -part_id 1")
    assert np.array_equal(voxels("input/volume_0000.nii.gz"), T1)
    assert written("input").isdisjoint(JSON_FILES)


def test_an_earlier_result_is_replaced_but_a_scan_or_a_correction_is_not():
    line, result = f"{USUAL} --disable_tta", "output/volume.nii.gz"
    save(result, T2)
    with pytest.raises(SystemExit, match=r"may be a scan.*or move it away"):
        predict(line)
    assert np.array_equal(voxels(result), T2)
    save(result, np.ones(T1.shape, np.uint8))  # as if nnU-Net had written it
    predict(line)
    assert (voxels(result) != 1).any()
    save(result, corrected := np.uint8(voxels(result) == 0))
    with pytest.raises(SystemExit, match="has been changed since"):
        predict(line)
    assert np.array_equal(voxels(result), corrected)


def test_a_stack_is_unfinished_without_its_spacing_and_keeps_its_own_json():
    model(FOLDER, reader="Tiff3DIO", dataset={"file_ending": ".tif"})
    tifffile.imwrite("input/cells_0000.tif", T1)
    Path("input/cells.json").write_bytes(own := b'{"spacing": [1.5, 1.5, 2], "stain": "DAPI"}')
    predict(USUAL)
    Path("output/cells.json").unlink()  # as if interrupted after the labels
    predict(f"{USUAL} --continue_prediction")
    assert json.loads(Path("output/cells.json").read_bytes()) == {"spacing": [1.5, 1.5, 2]}
    predict(f"{USUAL} -o input")
    assert "cells.tif" in written("input")
    assert Path("input/cells.json").read_bytes() == own


def test_scans_in_several_orientations_are_taken_as_stored():
    save("input/turned_0000.nii.gz", T1, AFFINE * [-1, -1, 1, 1])
    predict(f"{USUAL} --disable_tta")
    assert np.array_equal(voxels("output/turned.nii.gz"), voxels("output/volume.nii.gz"))


def test_a_damaged_case_does_not_stop_the_rest(capsys):
    Path("input/damaged_0000.nii.gz").write_bytes(b"short")
    with pytest.raises(SystemExit, match="1 of 2 scans failed"):
        predict(f"{USUAL} --disable_tta")
    assert "damaged_0000.nii.gz cannot be read" in capsys.readouterr().err
    assert written() - JSON_FILES == {"volume.nii.gz"}


def test_a_cascade_takes_its_first_stages_labels_or_runs_it():
    first, _ = cascade("results/Dataset005_Prostate")
    line = "-i input -d 5 -f 0 -c 3d_"
    predict(f"{line}lowres -o coarse")
    predict(f"{line}cascade_fullres -o alone")
    shutil.rmtree(first)
    predict(f"{line}cascade_fullres -o given -prev_stage_predictions coarse")
    assert np.array_equal(voxels("alone/volume.nii.gz"), voxels("given/volume.nii.gz"))
    save("coarse/volume.nii.gz", voxels("coarse/volume.nii.gz")[1:])
    for folder, cause in ("coarse", "on the image's own grid"), ("input", "cannot be read"):
        with pytest.raises(SystemExit, match=cause):
            predict(f"{line}cascade_fullres -o given -prev_stage_predictions {folder}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-d 11", "has no dataset 11. It has: .*Dataset111_453CT"),
        ("-d 7", "several datasets numbered 7: Dataset007_A, Dataset007_B. Give -d"),
        ("-d Task111", "-d is Task111; expected a number"),
        ("-c 2d", "has no model nnUNetTrainer__nnUNetPlans__2d.* It has: .*3d_fullres"),
        ("-f 0 1", "has no fold 1. Its folds are: 0"),
        ("-f one", "-f is one"),
        ("-chk checkpoint_best.pth", "checkpoint_best.pth is missing"),
        ("-step_size 0", "-step_size is 0.0"),
        ("-part_id 1", "-part_id is 1; expected 0 to 0, since -num_parts is 1"),
        ("-i absent", "absent does not exist"),
        ("-i unnumbered", "named as case_0000.nii.gz.* has only ct.nii.gz"),
        ("-o input/volume_0000.nii.gz", "cannot be used for the results"),
        ("-prev_stage_predictions input", "no later stage .* -prev_stage_predictions"),
    ],
)
def test_refusals_name_the_flag(line, cause):
    for name in "1110_Other", "007_A", "007_B":
        Path(f"results/Dataset{name}").mkdir()
    save("unnumbered/ct.nii.gz", T1)
    with pytest.raises(SystemExit, match=cause):
        predict(f"{USUAL} {line}")
    assert not Path("output").exists()


@pytest.mark.quick
def test_it_needs_the_variable_and_all_five_folds_and_no_unknown_flag(monkeypatch, capsys):
    with pytest.raises(SystemExit, match="has no fold 1"):
        predict(USUAL.removesuffix("-f 0"))
    with pytest.raises(SystemExit):
        predict(f"{USUAL} --disable_mixed_precision")
    assert "unrecognized arguments: --disable_mixed_precision" in capsys.readouterr().err
    monkeypatch.delenv("nnUNet_results")
    with pytest.raises(SystemExit, match="nnUNet_results is not set"):
        predict(USUAL)


def test_the_predictor_takes_lists_of_files_in_their_order():
    predictor = loaded(model("two", channels=2, dataset={"file_ending": ""}))
    save("b_0001.nii", T1)
    save("b_0000.nii", T2)
    files = [["b_0001.nii", Path("b_0000.nii")]]
    assert predictor.predict_from_files(files, ["labels.nii"]) == [None]
    assert {"labels.nii", *JSON_FILES} <= written(".")
    assert np.array_equal(voxels("labels.nii").T, expected := predicted(T1, T2, folder="two"))
    assert predictor.predict_from_files(files, ["labels.nii"], overwrite=False) is None
    ((labels, probabilities),) = predictor.predict_from_files(files, None, True)
    assert np.array_equal(labels, expected)
    assert np.array_equal(probabilities.argmax(0), expected)
    with pytest.raises(ops.ValidationError, match="already an input"):
        predictor.predict_from_files(files, ["b_0000.nii"])
    with pytest.raises(ops.ValidationError, match="a list of files for each case"):
        predictor.predict_from_files(files[0], "output")


def test_the_predictor_follows_its_attributes_and_pickles():
    predictor, image, properties = loaded(device="cuda"), T1.T[None], {"spacing": SPACING}
    assert (predictor.device, predictor.dataset_json["file_ending"]) == ("cuda", ".nii.gz")
    assert predictor.plans_manager.dataset_name == predictor.plans_manager.plans["dataset_name"]
    first, second = predictor.predict_from_list_of_npy_arrays(
        (image, T2.T[None]), None, [properties] * 2, None, 2
    )
    assert np.array_equal(first, predicted(T1, folder=FOLDER, mirror=False))
    assert np.array_equal(second, predicted(T2, folder=FOLDER, mirror=False))
    predictor.use_mirroring = True
    labels = pickle.loads(pickle.dumps(predictor)).predict_single_npy_array(image, properties)
    assert np.array_equal(labels, predicted(T1, folder=FOLDER))
    with pytest.raises(AttributeError):
        predictor.allowed_mirroring_axes = (0,)


def test_the_predictor_writes_an_array_by_its_properties():
    predictor, image, properties = loaded(model()), T1.T[None], {"spacing": SPACING}
    with pytest.raises(ops.ValidationError, match="with 'nibabel_stuff'"):
        predictor.predict_single_npy_array(image, properties, None, "output/Case")
    properties["nibabel_stuff"] = {"original_affine": AFFINE}
    assert predictor.predict_single_npy_array(image, properties, None, "output/Case", True) is None
    assert written() == {"Case.nii.gz", "Case.npz", "Case.pkl"}
    assert np.array_equal(voxels("output/Case.nii.gz").T, predicted(T1))
    assert np.array_equal(nibabel.load("output/Case.nii.gz").affine, AFFINE)


@pytest.mark.quick
def test_the_predictor_refuses_wrong_calls():
    image = T1.T[None]
    with pytest.raises(ops.ValidationError, match="Call initialize_from_trained_model_folder"):
        ops.nnUNetPredictor().predict_single_npy_array(image, {"spacing": SPACING})
    with pytest.raises(ops.ValidationError, match="a dict with 'spacing'"):
        loaded().predict_single_npy_array(image, {})
    with pytest.raises(ops.ValidationError, match="its results have no name"):
        loaded().predict_from_files([["ct.nii.gz"]], "output")
    with pytest.raises(ops.ValidationError, match="2 images, but 1 sets of properties"):
        loaded().predict_from_list_of_npy_arrays([image] * 2, None, {"spacing": SPACING}, None)


def test_a_volume_is_not_written_by_the_properties_of_a_slice():
    predictor = ops.nnUNetPredictor(allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model("flat", reader="SimpleITKIO"), None)
    flat = {"spacing": (1, 1), "origin": (0, 0), "direction": (1, 0, 0, 1)}
    properties = {"spacing": SPACING, "sitk_stuff": flat}
    with pytest.raises(ops.ValidationError, match="4 slices, but 'sitk_stuff' is of one"):
        predictor.predict_single_npy_array(np.ones((1, 4, 8, 8)), properties, None, "case")
