"""Compares `wgpu-ops totalsegmentator` with TotalSegmentator. CI leaves out what is `slow`."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pydicom
import pytest
import scipy.ndimage
from totalsegmentator.nifti_ext_header import load_multilabel_nifti

from benchmarks.workloads.totalsegmentator import stop_usage_statistics
from tests.dicom import exports
from tests.models.totalsegmentator_facts import TABLES, tasks
from tests.models.totalsegmentator_oracle import run_theirs, seed
from tests.support import random
from tests.totalsegmentator.scans import phantom, run, save_scan
from wgpu_ops import default_device
from wgpu_ops.cli import parse, totalsegmentator
from wgpu_ops.totalsegmentator import cleaning
from wgpu_ops.totalsegmentator.recipe import recipe_for
from wgpu_ops.totalsegmentator.tasks import task_named
from wgpu_ops.totalsegmentator.zooming import zoomed_scan

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_its_own_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOTALSEG_WEIGHTS_PATH", raising=False)
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(tmp_path))
    stop_usage_statistics(tmp_path)


@pytest.fixture
def with_our_resampling():
    """Give TotalSegmentator's networks the input that ours get, which differs in its rounding."""
    from totalsegmentator import resampling

    theirs = resampling.resample_img

    def ours(scan, zoom, order, **others):
        own = theirs(scan, zoom, order, **others)
        if not order:
            return own
        result = zoomed_scan(np.float32(scan.T), own.shape[::-1], order, default_device()).T
        assert np.abs(result - np.int32(own)).max() <= 1
        return result

    with mock.patch.object(resampling, "resample_img", ours):
        yield


def run_both(options, output="labels.nii.gz", scan="ct.nii.gz", **how):
    given = parse(["totalsegmentator", "-i", scan, "-o", output, *options.split()])
    command = totalsegmentator._command(
        {n: x for n, x in given.items() if n not in ("command", "adapter")}
    )
    for subset in command.options.roi_subset, ():  # It wants every part, even those that it skips.
        seed(recipe_for(command.task, replace(command.options, roi_subset=subset)))
    for folder in "ours", "theirs":
        Path(folder).mkdir()
    run(f"-i {scan} -o ours/{output} {options}")
    run_theirs(f"-i {scan} -o theirs/{output} {options}", **how)
    ours, theirs = (
        {x.relative_to(top) for x in Path(top).rglob("*")} for top in ("ours", "theirs")
    )
    assert ours == theirs


def agreement(name="labels.nii.gz"):
    ours, theirs = (nibabel.load(Path(folder, name)) for folder in ("ours", "theirs"))
    assert (ours.shape, ours.get_data_dtype()) == (theirs.shape, theirs.get_data_dtype())
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-3)
    labels, expected = (np.asarray(each.dataobj) for each in (ours, theirs))
    assert np.count_nonzero(expected) > 0, "equal labels would prove nothing"
    return np.mean((labels == expected)[(labels > 0) | (expected > 0)])


@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.name)
def test_our_tables_are_those_of_the_installed_totalsegmentator(path):
    assert json.loads(path.read_bytes()) == TABLES[path]()


def test_every_flag_is_taken():
    from totalsegmentator.bin.TotalSegmentator import main

    def flags_of(parser):
        return {
            flag: (x.nargs, x.option_strings) for x in parser._actions for flag in x.option_strings
        }

    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=KeyError
    )
    with stop as parse_args, pytest.raises(KeyError):
        main()
    totalsegmentator.declare(ours := argparse.ArgumentParser())
    theirs = flags_of(parse_args.call_args.args[0])
    assert {flag: flags_of(ours).get(flag) for flag in theirs} == theirs


@pytest.mark.parametrize(
    ("options", "orientation"),
    [
        ("", "LPS"),
        pytest.param("--fast", "PIR", marks=slow),
        pytest.param("--fastest --task total_mr", "RAS", marks=slow),
    ],
)
def test_labels_agree_from_file_to_file(options, orientation):
    save_scan(
        orientation=orientation, voxels=phantom((26, 22, 18) if not options else (60, 50, 40))
    )
    run_both(f"--ml {options}")
    assert agreement() >= 0.99
    ours, theirs = (load_multilabel_nifti(f"{top}/labels.nii.gz")[1] for top in ("ours", "theirs"))
    assert ours == theirs


@pytest.mark.usefixtures("with_our_resampling")
@pytest.mark.parametrize(
    "options",
    [
        "--fast --roi_subset liver aorta spleen --statistics -sii",
        *(
            pytest.param(options, marks=slow)
            for options in (
                "--roi_subset spleen rib_left_1 --robust_crop",
                "--roi_subset_robust liver --v1_order --statistics",
                "--task total_mr --roi_subset liver",
                "--task total_v3 --model_size small --fast",
                "--fast --body_seg --remove_small_blobs",
                "--fast --remove_small_blobs 60 --v1_order",
                "--fast --save_lowres --statistics -sii",
                "--fastest --save_lowres",
                "--fast --resampling_order 3",
                "--fast --resampling_order 0",
                "--task breasts --force_split",
            )
        ),
    ],
)
def test_options_give_the_same_labels(options):
    save_scan(voxels=phantom((30, 24, 36), (16, 3)), orientation="ALI")
    run_both(f"--ml {options}")
    assert agreement() >= 0.999
    if "--statistics" in options:
        assert_same_statistics("statistics.json")


@slow
@pytest.mark.usefixtures("with_our_resampling")
@pytest.mark.parametrize("name", tasks()["tasks"])
def test_every_task_gives_the_same_labels(name):
    task = task_named(name)
    spacing = np.multiply(task.sizes["default"].spacing or 2, (1.2, 0.9, 1.3))
    size = np.ceil(np.maximum(20 / spacing, 30)).astype(int)
    voxels = phantom(size) * np.float32(1.01 if task.modality == "MR" else 1)
    save_scan(voxels=voxels, spacing=spacing)
    run_both(f"--ml --task {name}")
    assert agreement() >= 0.999


@slow
@pytest.mark.parametrize(
    ("options", "in_processes", "least"), [("--fast", False, 0.999), ("", True, 0.99)]
)
def test_higher_order_resampling_agrees(options, in_processes, least):
    # Only in processes does it take its shortcut, which drops a class outside that class's box.
    save_scan()
    run_both(f"--ml --higher_order_resampling {options}", in_processes=in_processes)
    assert agreement() >= least


def assert_same_statistics(name):
    ours, theirs = (json.loads(Path(top, name).read_bytes()) for top in ("ours", "theirs"))
    assert [*ours] == [*theirs]
    assert any(each["volume"] for each in theirs.values())
    for own, expected in zip(ours.values(), theirs.values(), strict=True):
        assert [*own] == [*expected]
        assert own.pop("bbox_vox", None) == expected.pop("bbox_vox", None)
        assert own == {key: pytest.approx(x, rel=1e-6, abs=1e-4) for key, x in expected.items()}


@pytest.mark.usefixtures("with_our_resampling")
@pytest.mark.parametrize(
    "options",
    ["--task body --fast", pytest.param("--task trunk_cavities -s -sx -sa median", marks=slow)],
)
def test_masks_are_the_same(options):
    save_scan(
        voxels=phantom((30, 26, 22), 5), spacing=(4, 4, 5) if "body" in options else (2, 2, 2)
    )
    run_both(options, "masks")
    for path in Path("theirs/masks").glob("*.nii.gz"):
        assert agreement(f"masks/{path.name}") == 1
        assert nibabel.load(path).header == nibabel.load(f"ours/masks/{path.name}").header
    if "-s" in options.split():
        assert_same_statistics("masks/statistics.json")


@slow
@pytest.mark.usefixtures("with_our_resampling")
def test_dicom_gives_the_same_nifti_and_segments():
    voxels = phantom((64, 48, 12))
    exports.save(
        "export",
        exports.slices(voxels, axes=np.eye(3), StudyID="1", PatientSex="F", AccessionNumber=""),
    )
    run_both("--fast --output_type nifti,dicom_seg dicom_rtstruct --ml", "a.nii.gz", "export")
    assert agreement("a.nii.gz") == 1

    def described(segment):
        kind = segment.SegmentedPropertyTypeCodeSequence[0]
        return segment.SegmentNumber, segment.SegmentLabel, kind.CodeValue

    ours, theirs = (pydicom.dcmread(f"{top}/a_seg.dcm") for top in ("ours", "theirs"))
    assert [*map(described, ours.SegmentSequence)] == [*map(described, theirs.SegmentSequence)]
    ours, theirs = (pydicom.dcmread(f"{top}/a_rtstruct.dcm") for top in ("ours", "theirs"))
    regions = ([x.ROIName for x in each.StructureSetROISequence] for each in (ours, theirs))
    assert next(regions) == next(regions)


@pytest.mark.parametrize("spacing", [(1.5, 1.5, 1.5), (0.8, 1.1, 2.3)])
@pytest.mark.parametrize("labels", [(5, 9), (1, 4), (1, 24), (7, 7)])
def test_vertebrae_are_cleaned_alike(labels, spacing):
    from totalsegmentator.postprocessing import postprocess_vertebrae_pp

    field = scipy.ndimage.gaussian_filter(random(24, 22, 60), 2)
    mixed = np.where(random(*field.shape, seed=1) > 0, *labels)
    given = np.uint8((field > np.quantile(field, 0.85)) * mixed)
    names, steps = dict(enumerate(task_named("vertebrae_pp").classes, 1)), np.float32(spacing)
    expected = postprocess_vertebrae_pp(given, names, 100, steps.prod(), steps)
    actual = cleaning.clean_vertebrae(given.T, steps[::-1].tolist(), default_device())
    assert expected.any()
    assert np.array_equal(actual.T, expected)
