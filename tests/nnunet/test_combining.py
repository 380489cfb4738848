"""Cascades, ensembles and postprocessing, against NumPy and scikit-image."""

import json
import pickle
import shutil
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import skimage.measure
from skimage.transform import resize

import wgpu_ops as ops
from tests.nnunet.folders import cascade, model
from tests.nnunet.test_segment_command import AFFINE, SPACING, T1, save, segment, voxels
from tests.support import keeping_limits, random
from wgpu_ops.graph.executable import Executable
from wgpu_ops.layers.resampling import sampling
from wgpu_ops.nnunet.combining import averaging
from wgpu_ops.nnunet.combining.postprocessing import KEEP_LARGEST, KeepLargest
from wgpu_ops.transforms.votes import Vote

SCAN = ops.Image(np.pad(T1, [(2, 0), (0, 1), (0, 0)]), AFFINE)
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "rim": 3},
    "regions_class_order": [1, 3, 2],
}


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_bytes()) | changes), "utf-8")


@pytest.mark.parametrize("size", [(5, 4, 6), (15, 11, 7), (10, 8, 12), (3, 12, 18), (25, 5, 9)])
@pytest.mark.parametrize("slab_bytes", [2**24, 2**10])
def test_labels_are_resampled_by_the_highest_mask(size, slab_bytes, device):
    labels = np.random.default_rng(0).integers(-1, 4, (10, 8, 12))
    options = {"mode": "edge", "anti_aliasing": False}
    nearest = np.intp(resize(np.float64(labels + 1), size, 0, **options))
    shares = np.array([resize(np.float64(labels == n), size, 1, **options) for n in range(-1, 4)])
    nearest_is_best = np.take_along_axis(shares, nearest[None], 0)[0] == shares.max(0)
    samplings = [sampling(*pair, 1) for pair in zip(labels.shape, size, strict=True)]
    vote, out = Vote(np.uint8(labels.clip(0)), labels >= 0, samplings, True), np.empty(size, "f4")
    with keeping_limits(device), mock.patch("wgpu_ops.host.sources.within_buffer") as limit:
        limit.return_value = slab_bytes
        vote.fill(out, device)
    assert np.array_equal(out + 1, np.where(nearest_is_best, nearest, shares.argmax(0)))


def test_a_cascade_runs_its_first_stage_from_beside_it(capsys):
    first, second = cascade()
    save("scan.nii.gz", T1)
    segment(f"{second} scan.nii.gz -o labels.nii.gz")
    assert "after 3d_lowres, fold 0" in capsys.readouterr().err
    image, predictor = T1.T[None], ops.nnUNetPredictor(allow_tqdm=False)
    earlier = ops.NnUNet.load(first).predict(image, SPACING)[None]
    predictor.initialize_from_trained_model_folder(second, None)
    expected = predictor.predict_single_npy_array(image, {"spacing": SPACING}, earlier)
    assert np.array_equal(voxels("labels.nii.gz").T, expected)
    assert np.array_equal(
        ops.NnUNet.load(second.rename(second.with_name("mine"))).predict(image, SPACING), expected
    )
    other = predictor.predict_single_npy_array(image, {"spacing": SPACING}, 0 * earlier)
    assert np.mean(other != expected) > 0.05
    for labels, cause in (
        (earlier[0], "expected \\(1, 9"),
        (earlier + 1, "to 2"),
        (earlier / 2, "whole"),
    ):
        with pytest.raises(ops.ValidationError, match=cause):
            predictor.predict_single_npy_array(image, {"spacing": SPACING}, labels)


@pytest.mark.quick
def test_a_cascade_needs_its_own_first_stage():
    first, second = cascade()
    edit(first / "dataset.json", labels={"background": 0, "a": 1, "b": 2})
    with pytest.raises(ops.ValidationError, match=r"has the labels .* Use models of one dataset"):
        ops.Pipeline.load(second)
    shutil.rmtree(first)
    with pytest.raises(ops.ValidationError, match=r"after 3d_lowres: .*__3d_lowres is missing"):
        ops.Pipeline.load(second)
    model(first)
    with pytest.raises(ops.ValidationError, match="was trained as 3d_fullres"):
        ops.Pipeline.load(second)


@pytest.mark.parametrize("dataset", [{}, REGIONS], ids=["labels", "regions"])
@pytest.mark.parametrize("room", [averaging.MAX_BYTES_IN_RAM, 0], ids=["in RAM", "in files"])
def test_an_ensemble_labels_the_mean_of_the_probabilities(dataset, room, monkeypatch):
    monkeypatch.setattr(averaging, "MAX_BYTES_IN_RAM", room)
    folders = [
        model("a", dataset=dataset),
        model("b", rank=2, dataset=dataset),
        model("c", dataset=dataset, axes=(2, 0, 1), spacing=(1, 2, 1)),
    ]
    results = (ops.Pipeline.load(each, probabilities=True)(SCAN) for each in folders)
    mean = np.mean([each["probabilities"].image.array for each in results], 0)
    result = ops.Pipeline.load("a", ensemble=folders[1:], probabilities=True)(SCAN)
    actual = result["probabilities"].image.array
    assert np.abs(actual - mean).max() < 1e-6
    expected = actual.argmax(-1)
    if dataset:
        expected = np.select([actual[..., n] > 0.5 for n in (2, 1, 0)], [2, 3, 1])
    assert len(np.unique(expected)) > 2
    assert np.array_equal(result.image.array, expected)
    assert result.image.array.dtype == np.uint8


def test_turned_probabilities_are_averaged_and_labelled_in_slabs(device):
    first, second = np.abs(random(2, 3, 9, 10, 11)).transpose(0, 1, 4, 2, 3)
    mean = (first + second) / 2
    with keeping_limits(device), mock.patch("wgpu_ops.host.sources.within_buffer") as limit:
        limit.return_value = 2**10
        averaging.add_to(first, second, 2, device)
        labels, regions = (averaging.labels_of(first, x, device)[0] for x in ((), (1, 300, 2)))
    assert np.array_equal(first, mean)
    assert np.array_equal(labels, mean.argmax(0))
    assert np.array_equal(regions, np.select(mean[::-1] > 0.5, [2, 300, 1]))


def test_only_one_model_keeps_its_working_memory_and_none_is_compiled_again():
    others = [model(name) for name in "abc"]
    pipeline = ops.Pipeline.load(cascade()[1], ensemble=others, mirror=False)
    with mock.patch.object(
        Executable, "__init__", autospec=True, side_effect=Executable.__init__
    ) as compiled:
        first = pipeline(SCAN).image.array
        executables = [call.args[0] for call in compiled.call_args_list]
        assert np.array_equal(pipeline(SCAN).image.array, first)
    assert compiled.call_count == len(executables) >= 5
    assert sum(each._bound is not None for each in executables) == 1


def test_an_ensemble_says_where_it_lacks_room(monkeypatch):
    monkeypatch.setattr(averaging, "MAX_BYTES_IN_RAM", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=0))
    with pytest.raises(ops.Error, match="TMPDIR"):
        ops.Pipeline.load(model("a"), ensemble=model("b"))(SCAN)


def test_a_combined_pipeline_pickles_and_reports_as_one():
    _, second = cascade()
    write_steps(steps := Path("steps.pkl"), {"labels_or_regions": 1})
    pipeline = ops.Pipeline.load(second, ensemble=model(rank=2), postprocess_file=steps)
    reports = []
    result = pickle.loads(pickle.dumps(pipeline))(SCAN, progress=lambda *x: reports.append(x))
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, 300), (300, 300))
    SCAN.save("scan.nii.gz")
    segment(f"{second} scan.nii.gz -o labels.nii --ensemble model --postprocess-file {steps}")
    assert np.array_equal(voxels("labels.nii"), result.image.array)
    with pytest.raises(ZeroDivisionError):
        pipeline(SCAN, progress=lambda done, _: 1 / (done < 150))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"channels": 2}, "has the channels"),
        ({"dataset": {"labels": {"background": 0, "organ 1": 2, "organ 2": 1}}}, "has the labels"),
        ({"reader": "NibabelIOWithReorient"}, "has the image_reader_writer"),
        ({"folds": (1,)}, "has no fold 0"),
        ({"name": "a"}, "given twice"),
    ],
)
def test_an_ensemble_refuses_models_that_do_not_belong_together(changes, cause):
    with pytest.raises(ops.ValidationError, match=f"ensemble: .*{cause}"):
        ops.Pipeline.load(model("a"), folds=0, ensemble=model(**changes))


def write_steps(path, *options, name=KEEP_LARGEST):
    """Write a postprocessing.pkl that names a function, although nnU-Net may not be installed."""
    module, _, own = name.rpartition(".")
    parts = module.split(".")
    modules = {".".join(parts[:n]): types.ModuleType("") for n in range(1, len(parts) + 1)}
    setattr(modules[module], own, function := type(own, (), {"__module__": module}))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(sys.modules, modules):
        Path(path).write_bytes(pickle.dumps(([function] * len(options), [*options])))


def largest_kept(labels, chosen, background=0):
    components = skimage.measure.label(mask := np.isin(labels, chosen))
    sizes = np.bincount(components.ravel())
    return np.where(mask & (sizes[components] < sizes[1:].max(initial=0)), background, labels)


@pytest.mark.parametrize("chosen", [(1,), (1, 2, 4), (9,)])
def test_only_the_largest_component_stays(chosen, device):
    labels = np.uint8(random(12, 13, 14) > 0.9) * np.uint8(1 + np.arange(14) % 4)
    actual = KeepLargest(chosen, 3).apply(labels[None, None].copy(), device)
    assert np.array_equal(actual[0, 0], largest_kept(labels, chosen, 3))


def test_equally_large_components_all_stay(device):
    actual = KeepLargest((1,)).apply(
        np.uint8([1, 1, 0, 1, 0, 1, 1]).reshape(1, 1, 1, 1, -1), device
    )
    assert actual.ravel().tolist() == [1, 1, 0, 0, 0, 1, 1]


def test_postprocess_applies_the_steps_in_order():
    folder = model(folds=(0, 1))
    steps = [np.int64(1)], {"labels_or_regions": (np.int32(2),), "background_label": 1}
    write_steps(
        folder / "crossval_results_folds_0/postprocessing.pkl",
        {"labels_or_regions": steps[0]},
        steps[1],
    )
    write_steps(folder / "crossval_results_folds_0_1/postprocessing.pkl")
    save("scan.nii.gz", np.tile(T1, (2, 2, 1)))
    segment("model scan.nii.gz -o plain.nii --folds 0 --probabilities plain.npz")
    segment("model scan.nii.gz -o clean.nii --folds 0 --probabilities clean.npz --postprocess")
    expected = largest_kept(largest_kept(plain := voxels("plain.nii"), [1]), [2], 1)
    assert np.array_equal(voxels("clean.nii"), expected)
    assert not np.array_equal(plain, expected)
    with np.load("plain.npz") as before, np.load("clean.npz") as after:
        assert np.array_equal(before["probabilities"], after["probabilities"])


@pytest.mark.quick
def test_postprocess_finds_the_file_of_a_model_or_an_ensemble():
    one, other = model("d/t__p__a", folds=(0, 1, 2)), model("d/t__p__b")
    with pytest.raises(ops.ValidationError, match=r"there is no postprocessing.pkl"):
        ops.Pipeline.load(one, postprocess=True)
    write_steps(one / "crossval_results_folds_0/postprocessing.pkl")
    assert "folds_0" in repr(ops.Pipeline.load(one, postprocess=True))
    write_steps(one / "crossval_results_folds_1/postprocessing.pkl")
    with pytest.raises(ops.ValidationError, match=r"there are 2 .* postprocess_file="):
        ops.Pipeline.load(one, postprocess=True)
    with pytest.raises(ops.ValidationError, match=r"no postprocessing.pkl in the folder for these"):
        ops.Pipeline.load(one, ensemble=other, postprocess=True)
    write_steps("d/ensembles/ensemble___t__p__b___t__p__a___0_1/postprocessing.pkl")
    write_steps("d/ensembles/ensemble___t__p__b___t__p__c___0_1/postprocessing.pkl")
    assert "t__p__b___t__p__a" in repr(ops.Pipeline.load(one, ensemble=other, postprocess=True))


class MakesAFolder:
    def __reduce__(self):
        return Path.mkdir, (Path("made"),)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels_or_regions": 7}, "the label 7, which the model lacks"),
        ({"labels_or_regions": 1, "background_label": -1}, "the label -1"),
        ({"labels_or_regions": [np.float64(1)]}, "not all integers"),
        ({"labels_or_regions": MakesAFolder()}, "not all integers"),
        ({"labels_or_regions": 1, "connectivity": 1}, "options are not"),
        (None, "options are not"),
    ],
)
def test_postprocess_refuses_unknown_options(options, cause):
    write_steps("steps.pkl", options)
    with pytest.raises(ops.ValidationError, match=cause):
        ops.Pipeline.load(model(), postprocess_file="steps.pkl")
    assert not Path("made").exists()


@pytest.mark.quick
def test_postprocess_refuses_other_functions_and_other_files():
    write_steps("mine.pkl", {"labels_or_regions": 1}, name="mine.fill_holes")
    Path("short.pkl").write_bytes(Path("mine.pkl").read_bytes()[:-9])
    Path("call.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    causes = {"mine": "'mine.fill_holes'", "short": "damaged", "call": "damaged", "no": "be read"}
    for name, cause in causes.items():
        with pytest.raises(ops.ValidationError, match=cause):
            ops.Pipeline.load(model(), postprocess_file=f"{name}.pkl")
    assert not Path("made").exists()
