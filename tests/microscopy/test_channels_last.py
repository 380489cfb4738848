"""Models with their channels last, as Keras exports them."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.files.commands import model, run
from tests.onnx_graphs import save
from tests.support import random, random_bits


def twins(channels, sizes):
    """Save one network as first.onnx and as last.onnx."""
    rank = sizes.count(",") + 1
    conv = f"Conv<pads = {[1] * 2 * rank}>"
    weights = {"k": (4, channels, *[3] * rank)}
    model("first", f"y = {conv}(x, k)", channels, sizes, **weights)
    there, back = [0, rank + 1, *range(1, rank + 1)], [0, *range(2, rank + 2), 1]
    body = f"a = Transpose<perm = {there}>(x) b = {conv}(a, k) y = Transpose<perm = {back}>(b)"
    save("last.onnx", f"(float[n,{sizes},{channels}] x) => (float[] y)", body, **weights)


@pytest.mark.parametrize("extra", ["", "--argmax", "--window 8", "--window 8 --argmax"])
@pytest.mark.parametrize(
    ("source", "channels", "sizes"),
    [("a.png", 3, "h,w"), ("a.tif", 1, "h,w"), ("a.tif", 1, "d,h,w"), ("a.nii", 1, "d,h,w")],
)
def test_it_gives_what_its_twin_with_channels_first_does(source, channels, sizes, extra):
    Image.fromarray(random_bits((11, 13, 3), "u1")).save("a.png")
    tifffile.imwrite("a.tif", random(9, 11, 13))
    nibabel.save(nibabel.Nifti1Image(random(9, 11, 13), np.eye(4)), "a.nii")
    twins(channels, sizes)
    for name in "first", "last":
        run(f"{name}.onnx {source} -o {name}.tif --scale zscore {extra}")
    np.testing.assert_allclose(tifffile.imread("last.tif"), tifffile.imread("first.tif"), atol=1e-5)


def test_an_array_keeps_the_models_axes():
    twins(3, "h,w")
    np.save("a.npy", pixels := random(11, 13, 3)), np.save("b.npy", np.moveaxis(pixels, -1, 0))
    run("last.onnx a.npy -o last.npy"), run("first.onnx b.npy -o first.npy")
    np.testing.assert_allclose(
        np.load("last.npy"), np.moveaxis(np.load("first.npy"), 0, -1), 0, 1e-5
    )
    run("last.onnx a.npy -o labels.npy --argmax")
    np.testing.assert_array_equal(np.load("labels.npy"), np.load("last.npy").argmax(-1))


def test_it_asks_where_the_shapes_leave_the_order_open():
    save("open.onnx", "(float[n,3,h,3] x) => (float[] y)", "y = Relu(x)")
    Image.fromarray(pixels := random_bits((3, 7, 3), "u1")).save("a.png")
    with pytest.raises(SystemExit, match=r"--layout channels-first.*--layout channels-last"):
        run("open.onnx a.png -o out.png --scale none --argmax")
    run("open.onnx a.png -o out.png --scale none --argmax --layout channels-last")
    with Image.open("out.png") as labels:
        np.testing.assert_array_equal(labels, pixels.argmax(-1))


def test_many_channels_are_known_by_the_layer_that_mixes_them():
    save("wide.onnx", "(float[1,h,w,6] x) => (float[] y)", "y = MatMul(x, k)", k=(6, 2))
    np.save("a.npy", pixels := random(7, 8, 6))
    run("wide.onnx a.npy -o out.npy --argmax")
    np.testing.assert_array_equal(np.load("out.npy"), (pixels @ random(6, 2)).argmax(-1))


def test_an_output_may_have_its_channels_first():
    body = "a = Transpose<perm = [0, 3, 1, 2]>(x) b = Conv(a, k) y = Add(a, b)"
    save("mixed.onnx", "(float[n,h,w,3] x) => (float[] y)", body, k=np.zeros((3, 3, 1, 1), "f4"))
    Image.fromarray(pixels := random_bits((11, 13, 3), "u1")).save("a.png")
    run("mixed.onnx a.png -o out.npy --scale none --argmax")
    np.testing.assert_array_equal(np.load("out.npy"), pixels.argmax(-1))
