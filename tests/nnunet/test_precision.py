"""`precision="auto"`, with a planted verdict and planted overflows."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.nnunet import folders
from tests.support import assert_same_bits, random
from tests.totalsegmentator.models import write_task
from tests.totalsegmentator.scans import run, save_scan, voxels_in
from wgpu_ops.cli import main
from wgpu_ops.core.verdicts import choice
from wgpu_ops.core.verdicts.verdict import Verdict
from wgpu_ops.nnunet.predictor import Predictor

FASTER = Verdict(float16_wins_plain=True, float16_wins_on_units=True)
IMAGE, SPACING = random(1, 10, 12, 20), (1.5, 1.5, 1.5)
NORM = "decoder.stages.0.convs.0.norm.weight"


@pytest.fixture(autouse=True)
def runs(device, monkeypatch):
    """The precision of each run of a network, on a default device that is faster in float16."""
    precisions, run_once = [], Predictor._run

    def recorded(predictor, *arguments):
        precisions.append(predictor.network.precision)
        return run_once(predictor, *arguments)

    monkeypatch.setattr(device, "_verdict", FASTER)
    monkeypatch.setattr(Predictor, "_run", recorded)
    monkeypatch.setattr(choice, "_expected", set())
    return precisions


def enlarge(folder, name=NORM, factor=1e6, **options):
    """Scale one of a model's weights, so that float16 overflows and float32 does not."""
    path = next(Path(folder).rglob("checkpoint_final.pth"))
    weights = folders.weights(**options)
    weights[name] = weights[name] * np.float32(factor)
    arguments = {"configuration": path.parent.parent.name.split("__")[-1]}
    is_stage = "Dataset005" in str(path)
    folders.save(path, folders.checkpoint(weights, **{"init_args": arguments} if is_stage else {}))
    return folder


def overflows_in(log):
    return [line for line in log.splitlines() if "overflows in float16" in line]


def test_auto_follows_the_verdict(device, runs):
    def scores(**options):
        net = ops.NnUNet.load("model", **options)
        return net.predict(IMAGE, SPACING, probabilities=True)[1]

    folders.model()
    assert_same_bits(scores(), scores(precision="float16"))
    device._verdict = Verdict()
    assert_same_bits(scores(), scores(precision="float32"))
    assert runs == ["float16", "float16", "float32", "float32"]


def test_the_verdict_counts_only_for_what_the_device_has(device):
    bare = ops.Device(device.adapter, features=[])
    bare._verdict = FASTER
    assert bare._is_faster_in_float16 == ("shader-f16" not in device.adapter.features)
    device._verdict = replace(FASTER, float16_wins_plain=False)
    assert device._is_faster_in_float16 == bool(device._target.matrix_shape)


def test_every_way_in_defaults_to_auto_and_has_a_way_back(runs, monkeypatch):
    folder = folders.model("Dataset005_X/nnUNetTrainer__nnUNetPlans__3d_fullres")
    monkeypatch.setenv("nnUNet_results", ".")
    Path("images").mkdir()
    scan = save_scan("images/a_0000.nii.gz", np.int16(99 * IMAGE[0]), SPACING)
    for number, options in enumerate([{}, {"precision": "float32"}]):
        choice._expected.clear()
        flags = [word for value in options.values() for word in ("--precision", value)]
        main(["segment", str(folder), scan, "-o", f"{number}.nii", *flags])
        main([*f"nnunet-predict -i images -o {number} -d 5 -c 3d_fullres -f 0".split(), *flags])
        ops.Pipeline.load(folder, **options)(scan)
        predictor = ops.nnUNetPredictor(allow_tqdm=False, **options)
        predictor.initialize_from_trained_model_folder(folder, [0])
        predictor.predict_single_npy_array(IMAGE, {"spacing": SPACING})
        assert ("auto" in choice._expected) == (not options)  # which waits for a trial
    assert runs == ["float16"] * 4 + ["float32"] * 4
    with pytest.raises(ops.ValidationError, match=r"expected .*auto"):
        ops.nnUNetPredictor(precision="half")


def test_the_run_command_expects_auto_before_it_opens_a_device_for_a_folder(runs, monkeypatch):
    expected = []
    monkeypatch.setattr("wgpu_ops.core.device.expect_model", expected.append)
    save_scan("a.nii", np.int16(99 * IMAGE[0]), SPACING)
    main(["run", str(folders.model()), "a.nii", "-o", "labels.nii"])
    assert (expected[0], runs) == ("auto", ["float16"])


def test_a_terminal_gets_its_bar_although_stderr_is_held_while_the_device_opens(monkeypatch):
    def hold_stderr(_):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: False)

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("wgpu_ops.core.device.expect_model", hold_stderr)
    monkeypatch.setattr("wgpu_ops.cli.jobs.Work", work := mock.Mock())
    main(["segment", str(folders.model()), save_scan(), "-o", "labels.nii"])
    assert work.call_args.args[5] is True


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        (NORM, 1e6),
        ("encoder.stages.0.0.convs.0.conv.weight", 1e4),
        ("decoder.transpconvs.0.weight", 1e6),
    ],
    ids=["last activations", "first activations", "weights"],
)
def test_an_overflow_gives_the_bits_of_float32(runs, caplog, name, factor):
    enlarge(folders.model(), name, factor)
    reports, net = [], ops.NnUNet.load("model")
    actual = net.predict(IMAGE, SPACING, probabilities=True, progress=lambda *x: reports.append(x))
    assert (runs, len(overflows_in(caplog.text))) == (["float16", "float32"], 1)
    expected = ops.NnUNet.load("model", precision="float32").predict(
        IMAGE, SPACING, probabilities=True
    )
    for own, others in zip(actual, expected, strict=True):
        assert_same_bits(own, others)
    counts, totals = zip(*reports, strict=True)
    assert (sorted(counts), {*totals}) == ([*counts], {counts[-1]})
    with pytest.raises(ops.ValidationError, match=r"set precision to float32|float16 cannot hold"):
        ops.NnUNet.load("model", precision="float16").predict(IMAGE, SPACING)


def test_only_the_member_of_an_ensemble_that_overflows_runs_again(runs, capsys):
    folders.model("sound"), enlarge(folders.model("large"))
    save_scan("a.nii", np.int16(99 * IMAGE[0]), SPACING)
    main(["segment", "sound", "a.nii", "-o", "auto.nii", "--ensemble", "large"])
    assert runs == ["float16", "float16", "float32"]
    (message,) = overflows_in(capsys.readouterr().err)
    assert message.startswith("large overflows")
    main(
        [
            "segment",
            "sound",
            "a.nii",
            "-o",
            "wide.nii",
            "--ensemble",
            "large",
            "--precision",
            "float32",
        ]
    )
    assert np.mean(voxels_in("auto.nii") == voxels_in("wide.nii")) > 0.99


def test_a_cascade_goes_on_from_the_labels_of_float32(runs, caplog):
    first, second = folders.cascade()
    enlarge(first)
    labels = ops.NnUNet.load(second).predict(IMAGE, SPACING)
    assert (runs, len(overflows_in(caplog.text))) == (["float16", "float32", "float16"], 1)
    expected = ops.NnUNet.load(second, precision="float32").predict(IMAGE, SPACING)
    assert np.mean(labels == expected) > 0.99


def test_totalsegmentator_runs_a_part_again(runs, capsys, monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", "weights")
    (part,) = write_task(fast=True).parts
    enlarge(part.model.folder, classes=part.classes + 1)
    save_scan()
    run("-i ct.nii.gz -o auto.nii --ml --fast")
    assert len(overflows_in(capsys.readouterr().err)) == 1
    run("-i ct.nii.gz -o wide.nii --ml --fast --precision float32")
    piped = ops.Pipeline.load("totalsegmentator:total", fast=True)("ct.nii.gz").image.array
    assert runs == ["float16", "float32", "float32", "float16", "float32"]
    assert_same_bits(voxels_in("auto.nii"), voxels_in("wide.nii"))
    assert np.array_equal(piped, voxels_in("wide.nii"))


def test_nothing_is_written_if_float32_overflows_too(runs):
    enlarge(folders.model(), "encoder.stages.0.0.convs.0.conv.weight", 1e38)
    save_scan("a.nii", np.int16(99 * IMAGE[0]), SPACING)
    with pytest.raises(SystemExit, match="Some scores are NaN, so"):
        main(["segment", "model", "a.nii", "-o", "labels.nii"])
    assert (runs, [*Path().glob("*labels*")]) == (["float16", "float32"], [])
