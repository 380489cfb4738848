"""`Pipeline` and `Result`, against the commands and against NumPy."""

import gc
import logging
import os
import pickle
import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from distributed import Client, LocalCluster

import wgpu_ops as ops
from tests.files.commands import model, run
from tests.nnunet import folders
from tests.onnx_graphs import save
from tests.support import LOCAL_CLUSTER, random, spying_on
from wgpu_ops import loaders
from wgpu_ops.cli import main

AFFINE = np.array([[0, -1.25, 0, 9], [1, 0, 0, -4], [0, 0, 2, 7], [0, 0, 0, 1]])
T1, T2 = np.int16(100 * random(2, 11, 13, 9))
# Its scores are 20.5, x and -x.
BY_SIGN = {"w": np.float32([0, 1, -1]).reshape(3, 1, 1, 1, 1), "b": np.float32([20.5, 0, 0])}
SIGNS = (T1 > 20) + 2 * (T1 < -20)


def scan_at(path, voxels=T1):
    nibabel.Nifti1Image(voxels, AFFINE).to_filename(path)
    return path


def by_sign(**options):
    options = {"scale": "none", "argmax": True} | options
    return ops.Pipeline.load(model("sign", "y = Conv(x, w, b)", **BY_SIGN), **options)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".tif", ".npy"])
def test_an_onnx_pipeline_writes_the_commands_file(suffix):
    net = model("net", "y = Conv<pads = [1,1,1,1,1,1]>(x, k)", k=(3, 1, 3, 3, 3))
    flags = "--scale -90:90 --mean .5 --orient RAS --spacing 1.5 --window 6 --mirror --argmax"
    run(f"{net} {scan_at('a.nii')} -o theirs{suffix} {flags}")
    options = {"scale": (-90, 90), "mean": 0.5, "orient": "RAS", "spacing": 1.5, "window": 6}
    result = ops.Pipeline.load(net, **options, mirror=True, argmax=True)("a.nii")
    result.save(f"ours{suffix}")
    assert Path(f"ours{suffix}").read_bytes() == Path(f"theirs{suffix}").read_bytes()
    assert len(np.unique(result.image.array)) == 3


def test_an_nnunet_pipeline_writes_the_commands_files():
    folders.model("net", channels=2, folds=(0, 1), mirror=(0, 2))
    paths = scan_at("a_0000.nii"), scan_at("a_0001.nii", T2)
    files = "-o theirs.nii --probabilities theirs.npz --preview theirs.png"
    main(["segment", "net", *paths, *files.split(), "--folds", "1", "--no-mirror"])
    result = ops.Pipeline.load("net", folds=[1], mirror=False, probabilities=True)(paths[::-1])
    result.save("ours.nii")
    result.preview().save("ours.png")
    result["probabilities"].save("ours.npz")
    for suffix in ".nii", ".png":
        assert Path(f"ours{suffix}").read_bytes() == Path(f"theirs{suffix}").read_bytes()
    shares = result["probabilities"].image
    assert np.array_equal(shares.array.argmax(-1), result.image.array)
    for name in "ours.npz", "theirs.npz":
        assert np.array_equal(np.load(name)["probabilities"], shares.array.T)
    assert shares.axes == "XYZC"
    assert result.names == {label: name for name, label in ops.NnUNet.load("net").labels.items()}


@pytest.mark.parametrize(
    "form",
    [
        Path,
        ops.read_image,
        nibabel.load,
        sitk.ReadImage,
        lambda path: [path],
        lambda _: nibabel.Nifti1Image(T1, AFFINE),
        lambda _: ops.Image(T1, AFFINE),
    ],
)
def test_every_form_of_a_scan_gives_the_same_labels(form):
    net = model("net", "y = Conv<pads = [1,1,1,1,1,1]>(x, k)", k=(3, 1, 3, 3, 3))
    folders.model("folder", image_reader_writer="NibabelIOWithReorient")
    for pipeline in (
        ops.Pipeline.load(net, scale="zscore", orient="SPL", spacing=1.5, argmax=True),
        ops.Pipeline.load("folder"),
    ):
        pipeline(scan_at("a.nii")).save("labels.nii")
        image = pipeline(form("a.nii")).image
        assert np.array_equal(image.array, nibabel.load("labels.nii").dataobj)
        assert np.allclose(image.affine, AFFINE)
        assert (image.axes, len(np.unique(image.array)) > 1) == ("XYZ", True)


def test_the_users_array_is_left_unchanged():
    voxels = np.where(T1 > 150, np.nan, T1).astype("f4")
    before = voxels.copy()
    by_sign(scale="zscore", nan=0, mean=1)(ops.Image(voxels, AFFINE))
    assert np.array_equal(voxels, before, equal_nan=True)


def test_results_have_the_order_of_axes_of_pictures_and_stacks():
    pipeline = ops.Pipeline.load(model("same", channels=3, sizes="h,w"), scale="none")
    PIL.Image.fromarray(photo := np.uint8(50 * abs(random(6, 8, 3)))).save("a.png")
    tifffile.imwrite("a.tif", stack := random(4, 3, 6, 8), imagej=True, metadata={"axes": "ZCYX"})
    for scan, array, axes in (
        ("a.png", photo, "YXC"),
        ("a.tif", stack, "ZCYX"),
        (ops.Image(photo, axes="YXC"), photo, "YXC"),
        (stack[0], stack[0], "CYX"),
        (stack, stack, "TCYX"),
    ):
        image = pipeline(scan).image
        assert (image.axes, np.array_equal(image.array, array)) == (axes, True)


def test_several_inputs_and_outputs_go_by_name():
    signature = "(float[1,1,d,h,w] a, float[1,1,d,h,w] b) => (float[] sum, float[] peak)"
    net = save("two.onnx", signature, "sum = Add(a, b) peak = GlobalMaxPool(a)")
    scans = {"a": scan_at("a.nii"), "b": scan_at("b.nii", T2)}
    result = ops.Pipeline.load(ops.Model.load(net), scale="none")(scans)
    assert np.array_equal(result.image.array, T1 + T2)
    assert [*result] == ["sum", "peak"]
    assert result["peak"].image.array.item() == T1.max()
    only = ops.Pipeline.load(net, scale="none", outputs="peak")(scans)
    with pytest.raises(KeyError, match="no output 'sum'"):
        only["sum"]
    with pytest.raises(ops.ValidationError, match="give a dict"):
        ops.Pipeline.load(net, scale="none")("a.nii")


def test_the_table_measures_the_scans_own_values():
    names = {0: "rest", 2: "low", 7: "absent"}
    far = ops.Image(T1 + 1e9, AFFINE)  # where a sum of squares would lose the deviation
    result = by_sign(names=names, mean=1e9)(far)
    assert np.array_equal(result.image.array, SIGNS)
    assert result.names == names
    low, absent, high = result.table()
    assert absent == {"label": 7, "name": "absent", "voxels": 0, "volume_ml": 0} | dict.fromkeys(
        ("mean", "std")
    )
    for row, label, name in (low, 2, "low"), (high, 1, None):
        values = T1[label == SIGNS]
        assert (row["label"], row["name"], row["voxels"]) == (label, name, values.size)
        expected = values.size * 2.5 / 1000, values.mean(), values.std()
        assert (row["volume_ml"], row["mean"] - 1e9, row["std"]) == pytest.approx(expected)
    assert by_sign()(np.float32(T1)).table()[0]["volume_ml"] is None


def test_regions_are_measured_whole():
    labels = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "centre": 3}
    folders.model("net", dataset={"labels": labels, "regions_class_order": [1, 2, 3]})
    result = ops.Pipeline.load("net")(scan_at("a.nii"))
    assert result.names == dict(enumerate(labels))
    whole, painted = result.table()[0], result.image.array > 0
    assert (whole["label"], whole["voxels"]) == ((1, 2, 3), painted.sum())
    assert (whole["mean"], whole["std"]) == pytest.approx((T1[painted].mean(), T1[painted].std()))


def test_progress_can_cancel_and_nothing_is_printed(capsys, caplog):
    def stop(done, total):
        if done:
            raise ops.ValidationError("enough")

    pipeline, steps = by_sign(window=6), []
    with pytest.raises(ops.ValidationError, match=r"^enough$"):
        pipeline(scan_at("a.nii"), progress=stop)
    result = pipeline("a.nii", progress=lambda *step: steps.append(step))
    assert np.array_equal(result.image.array, SIGNS)
    assert (steps[0], steps[-1]) == ((0, 18), (18, 18))
    assert capsys.readouterr() == ("", "")
    assert not [each for each in caplog.records if each.name == "wgpu_ops.pipeline"]


def test_what_is_read_can_be_logged(caplog):
    with caplog.at_level(logging.INFO, "wgpu_ops"):
        by_sign()(scan_at("a.nii"))
    assert "read a.nii: 11 × 13 × 9, int16, spacing 1 × 1.25 × 2 mm, ALS" in caplog.text


@pytest.mark.parametrize("form", [str, ops.read_image, nibabel.load])
def test_a_result_never_replaces_its_scan(form, monkeypatch):
    result, before = by_sign()(form(scan_at("a.nii"))), Path("a.nii").read_bytes()
    Path("within").mkdir()
    monkeypatch.chdir("within")
    with pytest.raises(ops.ValidationError, match="the scan itself"):
        result.save("../a.nii")
    assert Path("../a.nii").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": None}, "scaled, with scale=: none"),
        ({"scale": (3, 1)}, r"scale is \(3, 1\); expected"),
        ({"folds": 0}, "folds is no option for an ONNX model. Its options are: axes"),
        ({"threshold": True}, "give argmax=True or threshold="),
        ({"overlap": 0.5}, "overlap= needs window="),
        ({"window": "big"}, "window is 'big'"),
        ({"orient": 3}, "orient is 3"),
        ({"pad_to": 2**12}, "raise max_gib="),
        ({"scan_spacing": 1}, "scan_spacing takes positive numbers"),
        ({"names": ["a", "b"]}, "a different name for each label"),
        ({"outputs": ["z"]}, "expected some of 'y'"),
        ({"argmax": 1}, "argmax is 1"),
        ({"argmax": False}, "a table needs one channel of labels"),
    ],
)
def test_messages_name_keywords(options, message):
    with pytest.raises(ops.ValidationError, match=message) as raised:
        by_sign(**options)(scan_at("a.nii")).table()
    assert "--" not in str(raised.value)


def test_messages_name_flags_in_the_thread_that_reads_a_folder(capsys):
    Path("scans").mkdir()
    scan_at("scans/a.nii")
    with pytest.raises(SystemExit):
        run(f"{model('same')} scans -o out")
    assert "with --scale: none" in capsys.readouterr().err


def test_a_copy_needs_no_file_and_compiles_once():
    folders.model("net")
    for pipeline in by_sign(), ops.Pipeline.load("net"):
        expected, stored = pipeline(scan_at("a.nii")).image.array, pickle.dumps(pipeline)
        for path in pipeline._blueprint.files:
            path.unlink()
        pickle.loads(stored)("a.nii")
        with spying_on("create_pipeline") as compiled:
            result = pickle.loads(stored)("a.nii")
        assert pickle.loads(stored) is pickle.loads(stored)
        assert not compiled.called
        assert np.array_equal(pickle.loads(pickle.dumps(result)).image.array, expected)


@pytest.mark.runtime
def test_a_cohort_on_two_workers_has_one_device_on_each():
    def count_devices():
        return os.getpid(), sum(type(each) is ops.Device for each in gc.get_objects())

    folders.model("net")
    paths = [str(Path(scan_at(f"{n}.nii", np.roll(T1, n))).resolve()) for n in range(6)]
    pipelines = by_sign(window=6), ops.Pipeline.load("net")
    cluster = LocalCluster(**LOCAL_CLUSTER)
    with cluster, Client(cluster) as client:
        workers = [*client.nthreads()] * 3
        pairs = [*zip(paths, workers, strict=True)]
        futures = [client.submit(each, x, workers=at) for each in pipelines for x, at in pairs]
        results, devices = client.gather(futures), dict(client.run(count_devices).values())
    assert [*devices.values()] == [1, 1]
    assert os.getpid() not in devices
    for result, expected in zip(results, (f(x) for f in pipelines for x in paths), strict=True):
        assert np.array_equal(result.image.array, expected.image.array)
        assert result.table() == expected.table()


NEW_KIND = """
from dataclasses import replace
from pathlib import Path

from ..transforms.grids import CropToNonzero, PadToMultiple
from . import onnx
from ._common import Match

KIND = "a cropping model"


def match(model):
    return Match.YES if Path(model, "cropping.onnx").is_file() else Match.NO


def load(folder, *, multiple=4):
    blueprint = onnx.load(Path(folder, "cropping.onnx"), scale="none", orient="SPL", argmax=True)
    ((name, own),) = blueprint.inputs.items()
    transforms = [*own.transforms, CropToNonzero(), PadToMultiple(multiple, 1)]
    return replace(blueprint, inputs={name: own._replace(transforms=transforms)})
"""


def test_a_new_kind_of_model_needs_one_file(monkeypatch, tmp_path):
    for folder in "more", "net":
        Path(folder).mkdir()
    Path("more/cropping.py").write_text(NEW_KIND)
    monkeypatch.setattr(loaders, "__path__", [*loaders.__path__, str(tmp_path / "more")])
    # Zeros would get the label 1, if they were not cropped.
    model("net/cropping", "y = Conv(x, w, b)", w=BY_SIGN["w"], b=np.float32([-1, 0.5, 0]))
    margins = (1, 2), (0, 3), (2, 0)
    try:
        result = ops.Pipeline.load("net", multiple=8)(ops.Image(np.pad(T1, margins), AFFINE))
    finally:
        del sys.modules["wgpu_ops.loaders.cropping"]
    assert np.array_equal(result.image.array, np.pad(1 + (T1 < 0), margins))


def test_run_takes_any_kind_of_model():
    folders.model("net")
    run(f"net {scan_at('a.nii')} -o labels.nii")
    expected = ops.Pipeline.load("net")("a.nii").image.array
    assert np.array_equal(nibabel.load("labels.nii").dataobj, expected)


def test_named_axes_mean_the_same_with_and_without_an_affine():
    net = model("net", "y = Conv<pads = [1,1,1,1,1,1]>(x, k)", k=(3, 1, 3, 3, 3))
    pipeline = ops.Pipeline.load(net, scale="none", argmax=True, scan_spacing=(1, 2, 3))
    placed, plain = pipeline(ops.Image(T1, AFFINE)).image, pipeline(ops.Image(T1, axes="XYZ")).image
    assert np.array_equal(plain, placed)
    assert plain.spacing == placed.spacing == (1, 2, 3)


def test_a_named_time_axis_is_never_taken_for_channels():
    series = np.stack([T1, T2], axis=-1)
    pair = ops.Pipeline.load(model("pair", channels=2), scale="none")
    with pytest.raises(ops.ValidationError, match="it has 1 channel"):
        pair(ops.Image(series, AFFINE, "XYZT"))
    same = ops.Pipeline.load(model("same"), scale="none")
    assert np.array_equal(same(same(scan_at("a.nii", series)).image).image, series)
    both = np.stack([series, -series, series], axis=-1)
    image = pair(ops.Image(both, AFFINE, "XYZCT")).image
    assert (image.axes, np.array_equal(image, both)) == ("XYZCT", True)


def test_the_table_follows_edits_and_leaves_out_nan():
    voxels = np.where(T1 > 150, np.nan, T1)
    result = by_sign(nan=100)(ops.Image(voxels, AFFINE))
    result.table()
    (labels := result.image.array)[:3] = 9
    for row in result.table():
        values = voxels[labels == row["label"]]
        expected = values.size, np.nanmean(values), np.nanstd(values)
        assert (row["voxels"], row["mean"], row["std"]) == pytest.approx(expected)


def test_nothing_changes_with_a_npy_that_is_written_again():
    np.save("a.npy", T1)
    image, result = ops.read_image("a.npy"), by_sign()("a.npy")
    np.save("a.npy", 0 * T1)
    assert np.array_equal(image, T1)
    assert result.table()[0]["mean"] == pytest.approx(T1[SIGNS == 1].mean())


def test_scores_with_their_channels_last_can_be_thresholded():
    body = "y = ReduceMax<keepdims = 0>(x, last)"
    net = save("keras.onnx", "(float[1,h,w,3] x) => (float[] y)", body, last=np.int64([3]))
    np.save("a.npy", pixels := random(1, 6, 8, 3))
    run(f"{net} a.npy -o b.npy --threshold 0.7")
    assert np.array_equal(np.load("b.npy"), pixels.max(-1) > 0.7)


def test_what_is_no_scan_is_refused_by_name():
    whole = Path(scan_at("a.nii.gz", random(40, 40, 40))).read_bytes()
    Path("a.nii.gz").write_bytes(whole[: len(whole) // 2])
    for scan, message in (
        (nibabel.load("a.nii.gz"), "the image cannot be read"),
        (sitk.Image(), "it is empty"),
        (sitk.Image([2] * 5, sitk.sitkUInt8), "the most is 4"),
        (PIL.Image.new("L", (2, 2)), "PIL.Image.Image"),
        (ops.Image(np.float32(T1), axes="ZYX"), "to be scaled"),
    ):
        with pytest.raises(ops.ValidationError, match=message):
            by_sign(scale=None)(scan)


def test_progress_is_heard_while_tiles_are_finished():
    device, steps = ops.Device(limits={"max-buffer-size": 2**16}), []
    pipeline = by_sign(spacing=6, device=device)
    pipeline(ops.Image(random(60, 60, 60), AFFINE), progress=lambda *x: steps.append(x))
    assert len(steps) > 5
    assert steps[-1][0] == steps[-1][1]
