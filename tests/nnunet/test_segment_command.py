"""`wgpu-ops segment`: its files, what it prints, and its refusals."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

import wgpu_ops as ops
from tests.nnunet.folders import model
from tests.support import random
from wgpu_ops.cli import main

# As a NIfTI has them: (x, y, z).
T1, T2 = np.int16(100 * random(2, 11, 13, 9))
AFFINE = nibabel.affines.from_matvec(np.diag([-1.25, 1, 2]), (30, -20, 5))
SPACING = 2, 1, 1.25


def segment(line):
    main(["segment", *line.split()])


def save(name, voxels, affine=AFFINE):
    Path(name).parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), name)


def voxels(name):
    return np.asarray(nibabel.load(name, mmap=False).dataobj)


def predicted(*channels, folder="model", **options):
    image = np.stack([each.T for each in channels])
    return ops.NnUNet.load(folder).predict(image, SPACING, **options)


def test_labels_lie_on_the_scan_and_are_named(capsys):
    names = {"background": 0, "left\x1b[2J": 1, "Milz": 2}
    model("zip/Dataset1/model", dataset={"labels": names})
    save("patient_0042.nii.gz", T1)
    segment("zip patient_0042.nii.gz -o labels.nii.gz --preview look.png")
    expected = predicted(T1, folder="zip").T
    assert np.array_equal(voxels("labels.nii.gz"), expected)
    assert np.array_equal(nibabel.load("labels.nii.gz").affine, AFFINE)
    said, count = capsys.readouterr().err, np.sum(expected == 2)
    assert f"  label 2, Milz: {count:,} voxels, {count * 2.5 / 1000:g} ml\n" in said
    assert "  label 1, 'left\\x1b[2J': " in said
    assert "3d_fullres, fold 0, not mirrored" in said
    with Image.open("look.png") as picture:
        assert np.ptp(np.asarray(picture), axis=-1).any()  # It has colours.


def test_a_region_has_the_volume_of_all_its_labels(capsys):
    names = {"background": 0, "whole": [1, 2], "core": 2, "other": [7, 8]}
    model(dataset={"labels": names, "regions_class_order": [1, 2, 1]})
    save("t1.nii", T1)
    segment("model t1.nii -o labels.nii")
    said = capsys.readouterr().err
    assert f"  label 1+2, whole: {np.count_nonzero(voxels('labels.nii')):,} voxels" in said
    assert said.endswith("  not found: other\n")


def test_options_reach_the_prediction():
    model(folds=(0, 1, 2), mirror=(0, 2))
    for fold in 0, 2:
        Path(f"model/fold_{fold}/checkpoint_final.pth").rename(f"model/fold_{fold}/best.pth")
    save("t1.nii", T1)
    segment(
        "model t1.nii -o labels.nii --folds 2 --checkpoint best.pth --no-mirror --step 1 "
        "--precision float16 --probabilities p.npz"
    )
    net = ops.NnUNet.load("model", folds=[2], checkpoint="best.pth", precision="float16")
    _, expected = net.predict(T1.T[None], SPACING, mirror=False, step=1, probabilities=True)
    with np.load("p.npz") as stored:
        assert np.array_equal(stored["probabilities"], expected)


def test_probabilities_as_an_image():
    model()
    save("t1.nii", T1)
    segment("model t1.nii -o labels.npy --probabilities p.nii.gz")
    labels, probabilities = predicted(T1, probabilities=True)
    assert np.array_equal(voxels("p.nii.gz"), probabilities.T)
    assert np.array_equal(np.load("labels.npy"), labels.T)


@pytest.mark.parametrize(
    "inputs",
    [
        "a_0000.nii a_0001.nii",
        "a_0001.nii a_0000.nii",
        "t1.nii t2.mgz",
        "both.nii",
        "both.npy --spacing 2 1 1.25",
        "t1.tif t2.tif --spacing 2 1 1.25",
    ],
)
def test_channels_in_any_form(inputs):
    model(channels=2)
    for name, array in ("a_0000", T1), ("a_0001", T2), ("t1", T1), ("both", np.stack([T1, T2], -1)):
        save(f"{name}.nii", array)
    nibabel.save(nibabel.MGHImage(T2, AFFINE), "t2.mgz")
    np.save("both.npy", [T1.T, T2.T])
    tifffile.imwrite("t1.tif", T1.T)
    tifffile.imwrite("t2.tif", T2.T)
    segment(f"model {inputs} -o labels.npy")
    expected = predicted(T1, T2)
    assert np.array_equal(np.load("labels.npy"), expected if "--spacing" in inputs else expected.T)


def test_a_reorienting_model_gives_the_same_labels_however_the_scan_is_stored():
    model(reader="NibabelIOWithReorient")
    ras = nibabel.Nifti1Image(T1, np.diag([*SPACING[::-1], 1]))
    nibabel.save(ras.as_reoriented([[2, -1], [0, 1], [1, -1]]), "turned.nii")
    segment("model turned.nii -o labels.nii.gz")
    labels = nibabel.load("labels.nii.gz")
    assert np.array_equal(labels.affine, nibabel.load("turned.nii").affine)
    assert np.array_equal(nibabel.as_closest_canonical(labels).dataobj, predicted(T1).T)


def test_a_colour_picture_holds_three_channels():
    net = ops.NnUNet.load(model(rank=2, channels=3, reader="NaturalImage2DIO"))
    pixels = np.uint8(128 + 30 * random(14, 19, 3))
    Image.fromarray(pixels).save("road_0000.png")
    segment("model road_0000.png -o road.png")
    with Image.open("road.png") as labels:
        assert np.array_equal(
            labels, net.predict(pixels.transpose(2, 0, 1)[:, None], (999, 1, 1))[0]
        )


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "miniswhite"},
        {"extratags": [("Orientation", "H", 1, 6)]},
        {"colormap": np.uint16(256 * np.indices((3, 256)).sum(0) % 65521)},
        {"imagej": True},
        {"ome": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_stack_is_taken_as_it_is_stored(options):
    net, stack = (
        ops.NnUNet.load(model(reader="Tiff3DIO", spacing=[1] * 3)),
        np.uint8(128 + T1.T // 4),
    )
    tifffile.imwrite("a.tif", stack, **options)
    segment("model a.tif -o labels.tif")
    assert np.array_equal(tifffile.imread("labels.tif"), net.predict(stack[None], (1, 1, 1)))


def test_a_picture_is_taken_as_it_is_stored():
    net, pixels = ops.NnUNet.load(model(rank=2, reader="NaturalImage2DIO")), np.uint8(T1[0])
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save("a.png", exif=exif)
    segment("model a.png -o labels.npy")
    assert np.array_equal(np.load("labels.npy"), net.predict(pixels[None, None], (999, 1, 1))[0])


def test_a_given_spacing_goes_to_labels_that_would_have_none():
    model()
    np.save("t1.npy", T1.T)
    segment("model t1.npy -o labels.nii --spacing 2 1 1.25")
    assert nibabel.load("labels.nii").header.get_zooms() == SPACING


def test_numbers_without_a_channel_0_are_those_of_patients():
    model()
    for name in "amos_0001", "amos_0002", "ct_0000":
        save(f"cases/{name}.nii", T1)
    segment("model cases -o out")
    assert sorted(path.stem for path in Path("out").iterdir()) == ["amos_0001", "amos_0002", "ct"]


def test_a_folder_of_cases_goes_on_past_a_missing_channel(capsys):
    model(channels=2)
    for name, array in (
        ("a_0000", T1),
        ("a_0001", T2),
        ("b_0000", T1),
        ("c_1_0000", T2),
        ("c_1_0001", T1),
    ):
        save(f"cases/{name}.nii.gz", array)
    with pytest.raises(SystemExit, match="1 of 3 scans failed"):
        segment("model cases -o out --probabilities out")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        *("a.nii.gz", "a.npz", "c_1.nii.gz", "c_1.npz")
    ]
    assert np.array_equal(voxels("out/c_1.nii.gz"), predicted(T2, T1).T)
    assert "'channel 1' (_0001)" in capsys.readouterr().err
    save("cases/b_0001.nii.gz", T2)
    segment("model cases -o out --skip-done")
    assert capsys.readouterr().err.count("skipped") == 2
    assert np.array_equal(voxels("out/b.nii.gz"), voxels("out/a.nii.gz"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("two a_0000.nii", "a file for each of its channels: 'channel 0' (_0000), 'channel 1'"),
        ("two a_0000.nii a_0002.nii", "the channel 'channel 1' is missing: there is no a_0001"),
        ("two a_0000.nii a_0002.nii moved.nii", "there are 3 files for one case"),
        ("two a_0000.nii b_0000.nii", "the files are of different cases: a, b"),
        ("turning a_0000.nii --orient LPS", "this model's reader turned its training set to RAS"),
        ("model a_0000.nii --orient up", "--orient is up"),
        ("model -o small.nii a_0000.nii", "may be a scan rather than an earlier result"),
        ("model -o moved.nii a_0000.nii", "may be a scan rather than an earlier result"),
        ("model a_0000.nii --probabilities moved.nii", "moved.nii: it exists"),
        ("turning both_ways.nii", "its qform and its sform point different ways"),
        ("model cases -o labels.nii", "cases is a folder of cases"),
        ("model cases -o out/ --probabilities p.npz", "--probabilities must name a folder"),
        ("model a_0000.nii -o out/", "out/ is a folder"),
        ("many grey.png -o labels.bmp", "cannot hold 1 page(s) with 1 channel(s) of uint16"),
        ("two a_0000.nii moved.nii", "different affines"),
        ("two a_0000.nii small.nii", "different grids, of 11 × 13 × 9 and 11 × 13 × 8"),
        ("colours grey.png", "it has 1 channel, of 3"),
        ("model series.nii", "it holds 2 volumes"),
        ("model t1.tif", "Give that with --spacing"),
        ("model t1.tif --spacing 1 0 1", "--spacing takes positive numbers"),
        ("turning t1.tif --spacing 1 1 1", "does not say how it is oriented"),
        ("strange a_0000.nii", "image_reader_writer in plans.json is 'MyIO'"),
        ("model a_0000.nii --folds 3", "has no fold 3"),
        ("model a_0000.nii --step 2", "step is 2"),
        ("model absent.nii", "absent.nii cannot be read"),
        ("model a_0000.nii --probabilities p.png", "cannot hold probabilities"),
        ("model a_0000.nii --probabilities a_0000.nii", "already an input"),
        ("model a_0000.nii -o labels.png", "this format cannot hold"),
        ("model a_0000.nii -o labels.npz", "must end in one of"),
    ],
)
def test_refusals_come_before_any_work(line, cause, monkeypatch):
    model()
    model("two", channels=2)
    model("colours", rank=2, channels=3, reader="NaturalImage2DIO")
    model("turning", reader="SimpleITKIOWithReorient")
    model("strange", reader="MyIO")
    regions = {"labels": {"background": 0, "a": [1, 300], "b": 1, "c": 300}}
    model(
        "many", 2, reader="NaturalImage2DIO", dataset=regions | {"regions_class_order": [1, 1, 300]}
    )
    save("cases/a_0000.nii", T1)
    scan = nibabel.Nifti1Image(T1, AFFINE)
    scan.header.set_qform(np.diag([*SPACING[::-1], 1]), code=1)
    nibabel.save(scan, "both_ways.nii")
    save("a_0000.nii", T1)
    shutil.copy("a_0000.nii", "a_0002.nii")
    save("moved.nii", T1, AFFINE + np.eye(4, k=3))
    save("small.nii", T1[..., 1:])
    save("series.nii", np.stack([T1, T2], -1))
    tifffile.imwrite("t1.tif", T1)
    Image.fromarray(np.uint8(T1[0])).save("grey.png")
    monkeypatch.delattr(ops.NnUNet, "predict")
    before = sorted(Path().iterdir())
    with pytest.raises(SystemExit) as raised:
        segment(line if " -o " in line else f"{line} -o labels.nii")
    assert cause in str(raised.value)
    assert sorted(Path().iterdir()) == before
