"""Our commands beside nnU-Net's own, each a process, and `nnUNetPredictor` under HD-BET."""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from nnunetv2.inference import predict_from_raw_data

import wgpu_ops as ops
from benchmarks.nnunet_folders import SECOND_STAGE, dataset_for, write_model
from tests.models.test_nnunet import Z_SCORE, scan, slices, volumes
from tests.models.test_nnunet_files import nifti
from tests.models.test_nnunet_interfaces import write_cascade
from tests.support import run_python
from wgpu_ops.cli import main, parser

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CASES = {"a": scan(1, (30, 14, 35))[0], "b": scan(1, (27, 11, 41))[0]}
ENTRY_POINTS = {
    "predict": "inference.predict_from_raw_data:predict_entry_point",
    "ensemble": "ensembling.ensemble:entry_point_ensemble_folders",
    "evaluate_folder": "evaluation.evaluate_predictions:evaluate_folder_entry_point",
    "determine_postprocessing": "postprocessing.remove_connected_components:"
    "entry_point_determine_postprocessing_folder",
    "apply_postprocessing": "postprocessing.remove_connected_components:"
    "entry_point_apply_postprocessing",
}


@pytest.fixture(autouse=True)
def cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("nnUNet_results", str(tmp_path))
    Path("cases").mkdir()
    for name, voxels in CASES.items():
        nifti(f"cases/{name}_0000.nii.gz", voxels)


def nnunet(line):
    """Run nnUNetv2_COMMAND, after what conftest.py does for its imports."""
    command, *arguments = line.split()
    module, function = ENTRY_POINTS[command].split(":")
    script = f"import tests.models.conftest, nnunetv2.{module} as m; m.{function}()"
    root = str(Path(__file__).parents[2])
    process = run_python("-c", script, *arguments, cwd=Path.cwd(), PYTHONPATH=root)
    assert process.returncode == 0, process.stderr


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def assert_agree(ours, theirs, ending=".nii.gz"):
    for name in CASES:
        actual, expected = (voxels(f"{folder}/{name}{ending}") for folder in (ours, theirs))
        print(f"{ours}/{name}: {np.sum(actual != expected)} of {expected.size} labels differ")
        assert np.bincount(np.uint8(expected != 0).ravel()).max() < 0.95 * expected.size
        assert np.mean(actual == expected) >= 0.99


def test_from_prediction_to_postprocessing():
    root, dataset = Path("Dataset900_Seeded"), dataset_for(1, 4)
    options = {"reader": "SimpleITKIO", "widths": (4, 8)}
    coarse, _ = write_cascade(root, volumes(**options), dataset, folds=(0, 1), mirror=(0, 2))
    flat = write_model(root / "nnUNetTrainer__nnUNetPlans__2d", slices(**options), dataset, (0, 1))
    for name in "2d", "3d_lowres", SECOND_STAGE:
        for side in "theirs", "ours":
            line = f"-i cases -o {side}/{name} -d 900 -c {name} -f 0 1 -device cpu -npp 1 -nps 1"
            line += " --save_probabilities"
            # Seeded weights magnify a difference in the first stage, so both get the same labels.
            line += " -prev_stage_predictions theirs/3d_lowres" if name == SECOND_STAGE else ""
            if side == "theirs":
                nnunet(f"predict {line}")
            else:
                main(["nnunet-predict", *line.split()])
        assert_agree(f"ours/{name}", f"theirs/{name}")
        assert names_in(f"ours/{name}") == names_in(f"theirs/{name}")
        for path in Path("ours", name).glob("*.json"):
            expected = Path("theirs", name, path.name).read_text("utf-8")
            expected = expected.replace(f"theirs/{name}", f"ours/{name}")
            assert json.loads(path.read_bytes()) == json.loads(expected)

    for side in "theirs", "ours":
        nnunet(f"ensemble -i {side}/3d_lowres {side}/2d -o {side}/merged -np 1")
    assert_agree("ours/merged", "theirs/merged")
    line = f"segment {coarse} cases --ensemble {flat}"
    main(f"{line} -o ours/ensemble".split())
    assert_agree("ours/ensemble", "theirs/merged")

    files = "-djfile ours/2d/dataset.json -pfile ours/2d/plans.json"
    nnunet(f"evaluate_folder theirs/2d ours/2d {files} -np 1")
    assert json.loads(Path("ours/2d/summary.json").read_bytes())["foreground_mean"]["Dice"] > 0.99

    # Against a truth of one component for each label, nnU-Net finds that postprocessing helps.
    Path("truth").mkdir()
    for name in CASES:
        labels = ops.read_image(f"theirs/merged/{name}.nii.gz")
        components, _ = ops.label(labels.array, 3)
        masks = (components * (labels.array == label) for label in (1, 2, 3))
        largest = [1 + np.bincount(each.ravel())[1:].argmax() for each in masks]
        labels.with_array(labels.array * np.isin(components, largest)).save(f"truth/{name}.nii.gz")
    files = "-dataset_json ours/2d/dataset.json -plans_json ours/2d/plans.json -np 1"
    nnunet(f"determine_postprocessing -i theirs/merged -ref truth {files}")
    steps = "theirs/merged/postprocessing.pkl"
    nnunet(f"apply_postprocessing -i ours/ensemble -o theirs/clean -pp_pkl_file {steps} {files}")
    main(f"{line} -o ours/clean --postprocess-file {steps}".split())
    for name in CASES:
        clean = voxels(f"ours/clean/{name}.nii.gz")
        assert not np.array_equal(clean, voxels(f"ours/ensemble/{name}.nii.gz"))
        assert np.array_equal(clean, voxels(f"theirs/clean/{name}.nii.gz"))
    assert_agree("ours/clean", "theirs/merged/postprocessed")


def test_every_flag_is_taken():
    source = inspect.getsource(predict_from_raw_data.predict_entry_point)
    (commands,) = parser()._subparsers._group_actions
    flags = commands.choices["nnunet-predict"]._option_string_actions.keys()
    assert flags - {"-h", "--help", "--adapter", "--trust-trainer"} == {
        *re.findall(r"add_argument\('(.*?)'", source)
    }


@pytest.mark.parametrize(
    "name",
    [
        "__init__",
        "initialize_from_trained_model_folder",
        "predict_from_files",
        "predict_from_list_of_npy_arrays",
        "predict_single_npy_array",
    ],
)
def test_the_signatures_are_the_same(name):
    def parameters(kind):
        given = inspect.signature(getattr(kind, name)).parameters.values()
        return [
            (x.name, x.name == "device" or x.default) for x in given if x.kind != x.KEYWORD_ONLY
        ]

    assert parameters(ops.nnUNetPredictor) == parameters(predict_from_raw_data.nnUNetPredictor)


def test_under_hd_bet(monkeypatch):
    # It gives whole names for the results, which works only if the model adds no ending.
    plans = volumes(schemes=[Z_SCORE], reader="SimpleITKIO", widths=(4, 8))
    folder = write_model(Path("bet"), plans, dataset_for(1, 2, file_ending=""), ["all"], (0, 1, 2))
    monkeypatch.setenv("nnUNet_compile", "F")  # It sets this, and replaces sys.stdout.
    stdout, threads = sys.stdout, torch.get_num_threads()
    with pytest.warns(ResourceWarning):  # It leaves os.devnull open.
        prediction = importlib.import_module("HD_BET.hd_bet_prediction")
    sys.stdout = stdout
    command = importlib.import_module("HD_BET.entry_point")
    monkeypatch.setattr(command, "maybe_download_parameters", lambda: None)
    monkeypatch.setattr(prediction, "folder_with_parameter_files", str(folder))
    for name in CASES:
        Path(f"cases/{name}_0000.nii.gz").rename(f"cases/{name}.nii.gz")
    for side, kind in ("theirs", prediction.nnUNetPredictor), ("ours", ops.nnUNetPredictor):
        monkeypatch.setattr(prediction, "nnUNetPredictor", kind)
        monkeypatch.setattr(
            sys, "argv", f"hd-bet -i cases -o {side} -device cpu --save_bet_mask".split()
        )
        command.main()
    torch.set_num_threads(threads)
    assert names_in("ours") == names_in("theirs")
    assert_agree("ours", "theirs", "_bet.nii.gz")
    for name, image in CASES.items():
        assert np.array_equal(
            voxels(f"ours/{name}.nii.gz"), image * voxels(f"ours/{name}_bet.nii.gz")
        )
