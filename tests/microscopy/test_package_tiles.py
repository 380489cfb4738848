"""Running a bioimage.io package in tiles, by its sizes and halo."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.files.commands import run
from tests.microscopy.images import level, ome_zarr
from tests.microscopy.packages import (
    IMAGE,
    SHRINK,
    UNET,
    UNET_WEIGHTS,
    ZSCORE,
    described,
    described_in_0_4,
    package,
    predicted,
    unet,
)
from tests.onnx_graphs import save
from tests.support import random


@pytest.mark.parametrize("source", ["in.npy", "in.zarr"])
@pytest.mark.parametrize(
    ("options", "window"), [({}, 32), ({}, (24, 40)), ({"size": 32}, None)], ids=str
)
def test_tiles_leave_no_seams(source, options, window):
    # A slope gives each tile other statistics than the whole image's.
    image = random(1, 2, 61, 75) + np.linspace(0, 9, 75, dtype="f4")
    np.save("in.npy", image[0]), ome_zarr("in.zarr", image[0])
    scaled = (image - image.mean((2, 3), keepdims=True)) / image.std((2, 3), keepdims=True)
    folder = unet(before=[ZSCORE], halo=8, **options)
    multiple = 16 if options else 4
    pads = [(0, 0), (0, 0), *((0, -n % multiple) for n in image.shape[2:])]
    expected = ops.Model.load(folder / "w.onnx")(np.pad(scaled, pads, "symmetric"))[0, :, :61, :75]
    ops.Pipeline.load(folder, window=window)(source).save("out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("halo", [7, 9])
def test_fixed_tiles_pool_alike_whatever_the_halo(halo):
    folder, image = unet(size=32, halo=halo), random(1, 2, 64, 64)
    expected = ops.Model.load(folder / "w.onnx")(image)
    np.testing.assert_allclose(predicted(folder, image), expected, atol=1e-4 * expected.max())


def test_the_edge_of_an_image_comes_from_one_tile():
    folder, image = unet(halo=8), random(1, 2, 32, 36)
    whole = np.pad(image, [(0, 0)] * 3 + [(0, 4)], "symmetric")
    expected = ops.Model.load(folder / "w.onnx")(whole)[..., :36]
    np.testing.assert_allclose(predicted(folder, image, window=32), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "halo"), [({"min": 32, "step": 32}, 8), ({"min": 32, "step": 64}, 1)]
)
def test_tiles_that_would_leave_gaps_are_refused(size, halo):
    with pytest.raises(ops.ValidationError, match=f"at least {size['step'] + 2 * halo}"):
        predicted(unet(size=size, halo=halo), random(1, 2, 96, 96), window=32)


def test_several_tensors_go_by_their_order_unless_their_names_contradict_it():
    stated = described()
    stated["inputs"].append(stated["inputs"][0] | {"id": "mask", "preprocessing": [SHRINK]})
    folder = package(stated | {"weights": {"onnx": {"source": "two.onnx"}}})
    signature = "(float[n,2,h,w] {}, float[n,2,h,w] {}) => (float[] y)"
    save(folder / "two.onnx", signature.format("a", "b"), "y = Sub(a, b)")
    np.save("a.npy", IMAGE), np.save("b.npy", IMAGE[..., :8])
    run("net raw=a.npy mask=a.npy -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), IMAGE * 0.998 + 1, 1e-6)
    with pytest.raises(SystemExit, match="of one size"):
        run("net raw=a.npy mask=b.npy -o out.npy")
    save(folder / "two.onnx", signature.format("mask", "raw"), "y = Sub(raw, mask)")
    with pytest.raises(ops.ValidationError, match="in the order mask, raw"):
        ops.Pipeline.load(folder)


def test_a_classifier_takes_only_its_own_size():
    stated = described(size=8)
    del stated["outputs"][0]["axes"][2:]
    folder = package(stated, "y = ReduceMax<keepdims = 0>(x, over)", over=np.int64([2, 3]))
    image = IMAGE[..., :8, :8]
    np.testing.assert_array_equal(predicted(folder, image), image.max((2, 3)))
    for other in IMAGE, image[..., :7]:
        with pytest.raises(ops.ValidationError, match=r"Crop or resize it .* to 8 × 8"):
            predicted(folder, other)


def test_format_0_4_has_its_halo_too():
    folder, image = package(described_in_0_4(halo=8), UNET, **UNET_WEIGHTS), random(1, 2, 60, 72)
    whole = predicted(folder, image)
    np.testing.assert_allclose(predicted(folder, image, window=32), whole, atol=1e-3)


@pytest.mark.parametrize(
    "pad", [None, {"mode": "edge"}, {"mode": "reflect"}, {"mode": "constant", "value": 3}], ids=str
)
def test_a_small_image_is_padded_as_the_package_says(pad):
    stated, image = described(size=16), random(1, 2, 5, 11)
    stated["inputs"][0]["pad"] = pad
    folder = package(stated, UNET, **UNET_WEIGHTS)
    mode = (pad or {"mode": "symmetric"})["mode"]
    extra = {"constant_values": 3} if mode == "constant" else {}
    whole = np.pad(image, [(0, 0), (0, 0), (0, 11), (0, 5)], mode, **extra)
    expected = ops.Model.load(folder / "w.onnx")(whole)[..., :5, :11]
    np.testing.assert_array_equal(predicted(folder, image), expected)
    ops.Pipeline.load(folder)(ome_zarr("in.zarr", image[0])).save("lazy.npy")
    np.testing.assert_array_equal(np.load("lazy.npy"), expected[0])


def test_an_output_of_another_scale_gets_its_own_spacing():
    stated = described(halo=2)
    for axis in stated["outputs"][0]["axes"][2:]:
        axis["scale"] = 2.0
    folder = package(stated, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)")
    image = random(2, 42, 50)
    result = ops.Pipeline.load(folder, window=16)(ome_zarr("in.zarr", image))
    result.save("out.zarr")
    np.testing.assert_allclose(level("out.zarr"), image.reshape(2, 21, 2, 25, 2).max((2, 4)), 1e-6)
    assert result.image.spacing[-2:] == (0.001, 0.001)
