"""`wgpu-ops run`."""

import gzip
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pytest
from PIL import Image

import wgpu_ops as ops
from tests.files.commands import run
from tests.onnx_graphs import save
from tests.support import random, random_bits, run_python
from wgpu_ops.graph.executable import Executable

AFFINE = np.array([[0, -2, 0, 9], [1, 0, 0, -4], [0, 0, 3, 1], [0, 0, 0, 1.0]])
CT = (random(9, 8, 7) * 500).astype("i2")
NAME_TOO_LONG = "" if os.name == "nt" else "File name too long"  # Windows has several wordings.
PHOTO = random_bits((6, 9, 3), "u1")


@pytest.fixture(autouse=True)
def files():
    volume = "(float[1,1,d,h,w] x) => (float[] y)"
    save("segment.onnx", volume, "y = Conv<pads=[1,1,1,1,1,1]>(x, k)", k=(3, 1, 3, 3, 3))
    save("shrink.onnx", volume, "y = MaxPool<kernel_shape=[2,2,2]>(x)")
    save("volume.onnx", volume, "y = Identity(x)")
    save("colour.onnx", "(float[1,3,h,w] x) => (float[] y)", "y = Identity(x)")
    save("grey.onnx", "(float[1,1,h,w] x) => (float[] y)", "y = Identity(x)")
    save("keras.onnx", "(float[n,h,w,3] x) => (float[] y)", "y = Identity(x)")
    save(
        "two.onnx",
        "(float[3] a, float[3] b) => (float[] s, float[] d)",
        "s = Add(a, b) d = Sub(a, b)",
    )
    scan = nibabel.Nifti1Image(CT, AFFINE)
    scan.header.set_slope_inter(2, -10)
    nibabel.save(scan, "ct.nii.gz")
    Image.fromarray(PHOTO).save("photo.png")
    np.save("photo.npy", np.float32(PHOTO))
    np.save("list.npy", np.float32([1, 2, 3]))


def test_a_file_may_have_an_equals_sign_in_its_name():
    for name in "id=7.png", "x=7.png":  # The second starts with the name of the model's input.
        shutil.copy("photo.png", name)
        run(f"colour.onnx {name} -o id=7.npy --scale none --argmax")
        np.testing.assert_array_equal(np.load("id=7.npy").squeeze(), PHOTO.argmax(-1))
        Path("id=7.npy").unlink()


def test_a_nifti_does_not_wait_for_pydicom_to_be_imported():
    program = "import sys, wgpu_ops.cli as c; c.main(); print('pydicom' in sys.modules)"
    line = "run volume.onnx ct.nii.gz -o same.nii.gz --scale none"
    assert run_python("-c", program, *line.split(), cwd=".").stdout.split()[-1] == "False"


def test_it_runs_without_a_console(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(sys, "stdout", None)
    run("colour.onnx photo.png -o labels.npy --scale none --argmax --window 4")
    np.testing.assert_array_equal(np.load("labels.npy").squeeze(), PHOTO.argmax(-1))
    assert ops.pad([1], 1, progress=True).tolist() == [0, 1, 0]


def test_segments_a_scan_and_keeps_its_affine(capsys):
    run("segment.onnx ct.nii.gz -o labels.nii.gz --scale -1000:400 --argmax --profile")
    scaled = (np.clip(np.float32(CT) * 2 - 10, -1000, 400) + 1000) / 1400
    labels = nibabel.load("labels.nii.gz")
    assert labels.get_data_dtype() == np.uint8
    assert np.array_equal(labels.affine, AFFINE)
    expected = ops.Model.load("segment.onnx")(scaled[None, None])[0].argmax(0)
    assert np.array_equal(labels.dataobj, expected)
    shown = capsys.readouterr()
    assert "DirectConv3d" in shown.out
    read, wrote, *counts = shown.err.splitlines()  # and no bar, since that is no terminal
    assert read.startswith("read ct.nii.gz: 9 × 8 × 7, float64, spacing 1 × 2 × 3 mm, ALS, from -")
    assert wrote == "wrote labels.nii.gz: 9 × 8 × 7, uint8, spacing 1 × 2 × 3 mm, ALS, from 0 to 2"
    ones = np.sum(expected == 1)
    assert counts[1] == f"  label 1: {ones} voxels, {ones * 6 / 1000:g} ml"


def test_padding_that_restores_the_own_size_still_resamples():
    Image.fromarray(random_bits((8, 8), "u1")).save("square.png")
    line = "grey.onnx square.png --scale none --resize 7"
    run(f"{line} -o plain.npy"), run(f"{line} --pad-to 8 -o padded.npy")
    np.testing.assert_allclose(np.load("padded.npy"), np.load("plain.npy"), rtol=1e-6)


def test_windows_and_scores():
    run("segment.onnx ct.nii.gz -o scores.nii --scale none --window 6,6,4 --overlap 0.5")
    x = np.float32(CT * 2 - 10)[None, None]
    expected = ops.Model.load("segment.onnx")(x, window=(6, 6, 4), overlap=0.5)
    assert np.array_equal(nibabel.load("scores.nii").dataobj, np.moveaxis(expected[0], 0, -1))


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("minmax", (CT - CT.min()) / np.ptp(CT)), ("zscore", (CT - CT.mean()) / CT.std())],
)
def test_scales(scale, expected):
    run(f"volume.onnx ct.nii.gz -o out.npy --scale {scale}")
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-6)


def test_mean_and_std_are_for_each_channel():
    run("colour.onnx photo.png -o out.npy --scale 0:255 --mean -0.5,0,0.5 --std 1 2 4")
    expected = (PHOTO / 255 - [-0.5, 0, 0.5]) / [1, 2, 4]
    np.testing.assert_allclose(np.load("out.npy"), np.moveaxis(expected, -1, 0), atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16"])
@pytest.mark.parametrize("model", ["grey", "colour"])
def test_a_grey_image_reads_alike_however_it_is_stored(model, mode):
    Image.fromarray(PHOTO[..., 0]).convert(mode).save("grey.png")
    run(f"{model}.onnx grey.png -o out.npy --scale none")
    assert np.all(np.load("out.npy") == PHOTO[..., 0])


def test_images_and_stacks_are_written():
    run("colour.onnx photo.png -o labels.PNG --scale none --argmax")
    with Image.open("labels.PNG") as labels:
        assert np.array_equal(labels, PHOTO.argmax(-1))
    run("volume.onnx ct.nii.gz -o stack.tif --scale none")
    run("volume.onnx stack.tif -o back.npy --scale none")
    assert np.array_equal(np.load("back.npy"), CT * 2 - 10)


@pytest.mark.parametrize("shape", [(4, 5), (1, 4, 5), (1, 1, 4, 5)])
def test_an_array_comes_back_with_the_axes_that_it_had(shape):
    np.save("in.npy", random(*shape))
    run("grey.onnx in.npy -o out.npy")
    assert np.array_equal(np.load("out.npy"), random(*shape))


def test_a_channels_last_model_takes_an_array():
    run("keras.onnx photo.npy -o out.npy")
    assert np.array_equal(np.load("out.npy"), PHOTO)


def test_several_inputs_and_outputs_go_by_name():
    np.save("ones.npy", np.ones(3, "f4"))
    run("two.onnx b=ones.npy a=list.npy -o d=d.npy -o s=s.npy")
    assert (np.load("s.npy").tolist(), np.load("d.npy").tolist()) == ([2, 3, 4], [0, 1, 2])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment.onnx ct.nii.gz -o out.nii", "--scale"),
        ("segment.onnx ct.nii.gz -o out.nii --scale 5:1", "LO:HI"),
        ("photo.png ct.nii.gz -o out.nii --scale none", "not an ONNX model"),
        ("segment.onnx cut.nii.gz -o out.nii --scale none", "cannot be read"),
        ("grey.onnx cut.npy -o out.npy", "cannot be read"),
        ("grey.onnx grey.onnx -o out.npy --scale none", "cannot be read"),
        ("grey.onnx missing.npy -o out.npy", "No such file"),
        ("grey.onnx image=list.npy -o out.npy", "no input 'image'"),
        ("grey.onnx photo.png -o out.npy --scale none", "in colour"),
        ("colour.onnx list.npy -o out.npy", "has shape (3,)"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --argmax", "several channels"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --window 100000", "max-buffer-size"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --overlap 0.5", "needs --window"),
        ("volume.onnx flipped-bit.nii.gz -o out.nii --scale none", "CRC"),
        ("net.pth ct.nii.gz -o out.nii --scale none", "torch.onnx.export"),
        ("volume.onnx net.pth -o out.nii --scale none", "none of NIfTI, Analyze, MGZ"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --orient RLS", "such as RAS"),
        ("colour.onnx photo.png -o out.npy --scale none --orient RAS", "how it is oriented"),
        ("colour.onnx photo.png -o out.npy --scale none --spacing 1", "does not give its spacing"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --spacing 1 2", "2 numbers, for 3 axes"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --spacing 0", "millimetres"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --spacing 0.0001", "--max-gib"),
        ("volume.onnx ct.nii.gz -o out.nii --scale 1%:101%", "1%:99.8%"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --mirror 3", "some of (0, 1, 2)"),
        ("volume.onnx ct.nii.gz -o out.nii --scale none --orient=", "such as RAS"),
        ("two.onnx a=list.npy b=list.npy -o s=out.npy --pad-to 4", "no input is an image"),
        ("segment.onnx ct.nii.gz -o out.nii --scale none --threshold", "needs one channel"),
        ("colour.onnx photo.png -o out.npy --scale none --resize", "needs 2 sizes"),
        ("colour.onnx photo.png -o out.npy --scale none --axes TZCYX", "a different letter"),
        ("colour.onnx photo.png -o out.jpg --scale none --argmax", "would change the labels"),
        ("volume.onnx ct.nii.gz moved.nii -o out.nii --scale none", "different affines"),
        ("pair.onnx a=ct.nii.gz b=moved.nii -o out.nii --scale none", "different affines"),
        (f"grey.onnx list.npy -o {'n' * 300}.npy", f"cannot be written: {NAME_TOO_LONG}"),
        ("colour.onnx clear.png -o out.npy --scale none", "transparent"),
        ("grey.onnx doubles.npy -o out.npy", "is float64"),
        ("grey.onnx doubles.npy -o out.npy --scale minmax", "not all equal"),
        ("colour.onnx photo.png -o out.npy --scale none --mean 1 2", "2 numbers, for 3 channels"),
        ("segment.onnx ct.nii.gz -o out.png --scale none", "cannot hold"),
        ("colour.onnx photo.png -o out.dcm --scale none", "must end in"),
        ("colour.onnx photo.png -o photo.png --scale none", "already an input"),
        ("colour.onnx photo.png -o nowhere/out.npy --scale none", "folder that exists"),
        ("colour.onnx photo.png -o out.npy --scale none --window big", "--window"),
        ("shrink.onnx ct.nii.gz -o out.nii --scale none --spacing 1", "drops a margin"),
        ("two.onnx list.npy -o s=out.npy", "NAME=list.npy"),
        ("two.onnx a=list.npy -o s=out.npy", "'b' is missing"),
        ("two.onnx a=list.npy b=list.npy -o s=out.npy -o d=out.png", "not one image"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(line, cause):
    stored = bytearray(gzip.compress(gzip.decompress(Path("ct.nii.gz").read_bytes()), 0))
    stored[-100] ^= 1
    Path("flipped-bit.nii.gz").write_bytes(stored)
    Path("net.pth").write_bytes(b"PK\x03\x04 an archive")
    nibabel.save(nibabel.Nifti1Image(CT, np.eye(4)), "moved.nii")
    save("pair.onnx", "(float[1,1,d,h,w] a, float[1,1,d,h,w] b) => (float[] y)", "y = Add(a, b)")
    Path("cut.nii.gz").write_bytes(Path("ct.nii.gz").read_bytes()[:-200])
    Path("cut.npy").write_bytes(Path("list.npy").read_bytes()[:-2])
    np.save("doubles.npy", np.ones((4, 4)))
    Image.new("RGBA", (4, 4)).save("clear.png")
    before = set(Path().iterdir())
    with mock.patch.object(Executable, "_enqueue") as ran, pytest.raises(SystemExit) as exit_info:
        run(line)
    (message,) = exit_info.value.code.splitlines()
    assert cause in message
    assert set(Path().iterdir()) == before
    assert not ran.called
