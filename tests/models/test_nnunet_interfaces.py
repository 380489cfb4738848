"""Cascades, postprocessing and the files of `nnUNetPredictor`, against nnU-Net in this process."""

import pickle
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pytest
from nnunetv2.ensembling.ensemble import merge_files
from nnunetv2.postprocessing import remove_connected_components as postprocessing

import wgpu_ops as ops
from benchmarks.nnunet_folders import (
    FIRST_STAGE,
    SECOND_STAGE,
    dataset_for,
    in_strict_float32,
    predictor_for,
    with_cascade,
    write_model,
)
from tests.models.nnunet_oracle import Expected, assert_agrees, oracle
from tests.models.test_nnunet import (
    FINE,
    MASKED,
    REGIONS,
    THICK,
    Z_SCORE,
    body,
    scan,
    slices,
    volumes,
)
from tests.models.test_nnunet_files import AFFINE, FILES, TWO, stack

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SMALL = {"widths": (4, 8), "patch": (8, 16, 12)}
WITH_TORCH = {
    "resampling_fn_seg": "resample_torch_fornnunet",
    "resampling_fn_seg_kwargs": {"is_seg": True},
}
# The plans, the image, its spacing, and what differs in dataset.json.
CASCADES = {
    "transposed": (volumes(**SMALL, axes=(2, 0, 1)), scan(), FINE, {}),
    "masked regions, separate z": (volumes(**SMALL, **MASKED), body(), THICK, REGIONS),
    "halved, so with ties": (
        volumes(**SMALL, spacing=(2, 2, 2)),
        scan(1, (19, 27, 23)),
        (1, 1, 1),
        {},
    ),
    "torch, with a gap in the labels": (
        volumes(**SMALL, **WITH_TORCH, spacing=(0.55, 0.8, 0.9)),
        scan(1, (7, 16, 15)),
        FINE,
        {"labels": {"background": 0, "a": 1, "b": 2, "c": 4}},
    ),
}


def ours(folder, **options):
    predictor = ops.nnUNetPredictor(allow_tqdm=False, **options)
    predictor.initialize_from_trained_model_folder(folder, None)
    return predictor


def write_cascade(root, plans, dataset, **options):
    plans = with_cascade(plans, (2.2, 1.9, 2.1))
    folders = {
        name: root / f"nnUNetTrainer__nnUNetPlans__{name}" for name in (FIRST_STAGE, SECOND_STAGE)
    }
    return [
        write_model(path, plans, dataset, name=name, **options) for name, path in folders.items()
    ]


@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade(name, tmp_path):
    plans, image, spacing, changes = CASCADES[name]
    first, second = write_cascade(tmp_path, plans, dataset_for(len(image), 4, **changes))
    earlier = ops.NnUNet.load(first).predict(image, spacing)
    assert len(np.unique(earlier)) > 2
    actual = ops.NnUNet.load(second).predict(image, spacing, probabilities=True)
    assert_agrees(actual, oracle(second, image, spacing, earlier=np.int16(earlier[None])))


def test_windows_without_the_gaussian(tmp_path):
    folder = write_model(tmp_path, volumes(**SMALL), dataset_for(1, 4))
    predictor = ours(folder, use_gaussian=False)
    actual = predictor.predict_single_npy_array(scan(), {"spacing": FINE}, None, None, True)
    assert_agrees(actual, oracle(folder, scan(), FINE, use_gaussian=False))


@pytest.mark.parametrize("changes", [{}, REGIONS], ids=["labels", "regions"])
def test_postprocessing(changes, tmp_path):
    folder = write_model(tmp_path, volumes(**SMALL), dataset_for(1, 4, **changes))
    manager = predictor_for(folder, "cpu").label_manager
    each = manager.foreground_regions if changes else manager.foreground_labels
    options = [{"labels_or_regions": own} for own in (manager.foreground_labels, *each)]
    steps = [postprocessing.remove_all_but_largest_component_from_segmentation] * 4, options
    (folder / "postprocessing.pkl").write_bytes(pickle.dumps(steps))
    image = ops.Image(scan()[0], AFFINE)
    plain, clean = (
        ops.Pipeline.load(folder, postprocess=x)(image).image.array for x in (False, True)
    )
    assert not np.array_equal(plain, clean)
    assert np.array_equal(clean, postprocessing.apply_postprocessing(plain, *steps))


def unplaced(path, voxels):
    nibabel.save(nibabel.Nifti1Image(voxels, None), path)


def with_two_orientations(path, voxels):
    image = nibabel.Nifti1Image(voxels, AFFINE)
    image.set_qform(AFFINE * [-1, 1, -1, 1], 1, update_affine=False)
    nibabel.save(image, path)


# `segment` asks about the orientation of these.
UNCLEAR = [
    (reader, ".nii.gz", write, TWO)
    for reader in ("NibabelIOWithReorient", "SimpleITKIOWithReorient", "SimpleITKIO")
    for write in (unplaced, with_two_orientations)
]


def assert_same_properties(actual, expected):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_same_properties(actual[key], value)
        elif isinstance(value, str):
            assert actual[key] == value
        else:
            np.testing.assert_allclose(actual[key], value, atol=1e-5, err_msg=key)


@pytest.mark.parametrize(
    ("reader", "suffix", "write", "files"),
    FILES + UNCLEAR,
    ids=[f"{reader}{suffix}-{write.__name__}" for reader, suffix, write, _ in FILES + UNCLEAR],
)
def test_the_files_of_each_reader(reader, suffix, write, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    is_flat, channels = files.shape[-3] == 1, files.size // np.prod(files.shape[-3:])
    options = {"schemes": [Z_SCORE] * channels, "reader": reader, "widths": (4, 8)}
    spacing = (1, 1, 1) if write is stack else (2, 2, 2)
    plans = slices(**options) if is_flat else volumes(spacing=spacing, axes=(1, 0, 2), **options)
    folder = write_model(Path("model"), plans, dataset_for(channels, 4, file_ending=suffix))
    paths = [f"case_{number:04}{suffix}" for number in range(len(files))]
    for path, voxels in zip(paths, files, strict=True):
        write(Path(path), voxels)
    theirs = predictor_for(folder, "cpu")
    io = theirs.plans_manager.image_reader_writer_class()
    for name in "theirs", "merged":
        Path(name).mkdir()
    with in_strict_float32(), warnings.catch_warnings(action="ignore"):
        theirs.predict_from_files_sequential([paths], "theirs", True)
    ours(folder).predict_from_files([paths], "ours", True)
    ours(folder).predict_single_npy_array(*io.read_images(paths), None, "array/case", True)
    merge_files(["ours/case.npz"], "merged/case", suffix, io, theirs.label_manager)

    def results_in(name):
        labels, geometry = io.read_seg(f"{name}/case{suffix}")
        with np.load(f"{'ours' if name == 'merged' else name}/case.npz") as archive:
            return (np.uint8(labels[0]), archive["probabilities"]), geometry

    assert {x.name for x in Path("ours").iterdir()} == {x.name for x in Path("theirs").iterdir()}
    expected, geometry = results_in("theirs")
    for name in "ours", "array", "merged":
        actual, own = results_in(name)
        assert_agrees(actual, Expected(*expected, False))
        assert_same_properties(own, geometry)
    stored = [pickle.loads(Path(x, "case.pkl").read_bytes()) for x in ("theirs", "ours", "array")]
    for properties in stored[1:]:
        assert_same_properties(properties, stored[0])
