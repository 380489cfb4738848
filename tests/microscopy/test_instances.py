"""Numbered objects and their table, beside scikit-image."""

import csv
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import measure

import wgpu_ops as ops
from tests.files.commands import model, run
from tests.microscopy.images import level, ome_tiff, ome_zarr
from tests.microscopy.packages import described, package, step
from tests.support import random, random_bits
from wgpu_ops.streaming import blocks

WELL = random_bits((2, 37, 45), "u2")


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


@pytest.mark.parametrize("least", ["", 3])
@pytest.mark.parametrize("source", ["a.ome.tif", "a.zarr"])
def test_one_command_counts_the_objects(source, least):
    ome_tiff("a.ome.tif", WELL), ome_zarr("a.zarr", WELL, channels=("GFP", "DAPI"))
    stated = described([step("zero_mean_unit_variance")], [step("sigmoid")], channels=1)
    package(stated, shape="1,1,h,w")
    line = f"net {source} -o n.ome.zarr --channel DAPI --threshold --instances {least}"
    with mock.patch.object(blocks, "BLOCK", 256):
        run(f"{line} --table n.csv")
    every = measure.label(WELL[1] > WELL[1].mean(), connectivity=1)
    is_kept = (np.bincount(every.ravel()) >= (least or 1))[every] & (every > 0)
    expected = measure.label(is_kept, connectivity=1)
    np.testing.assert_array_equal(level("n.ome.zarr"), expected)
    regions = measure.regionprops(expected, np.moveaxis(WELL, 0, -1))
    for row, region in zip(rows_of("n.csv"), regions, strict=True):
        assert row.pop("unit") == "µm²"
        own = region.label, region.num_pixels, region.area / 4, *region.centroid, *region.bbox
        assert [*map(float, row.values())] == pytest.approx([*own, *region.intensity_mean])
    assert [*row][-2:] == ["mean_GFP", "mean_DAPI"]
    run(f"{line} --table again.csv --skip-done")
    assert rows_of("again.csv") == rows_of("n.csv")


def test_objects_connect_through_slices_but_not_frames_or_classes():
    scores = random(2, 3, 4, 9, 10)
    model("same", channels=3, sizes="h,w")
    pipeline = ops.Pipeline.load("same.onnx", scale="none", argmax=True, instances=True)
    result = pipeline(ome_zarr("a.zarr", scores, "tczyx"))
    expected = [measure.label(frame.argmax(0), connectivity=1) for frame in scores]
    np.testing.assert_array_equal(np.squeeze(result.image.array), expected)
    rows = result.table()
    assert len(rows) == sum(each.max() for each in expected)
    last, mask = rows[-1], expected[1] == expected[1].max()
    assert (last["frame"], last["size"], last["unit"]) == (1, mask.sum() * 0.5, "µm³")
    assert last["name"] == f"label {scores[1].argmax(0)[mask][0]}"


def test_an_image_without_objects_gives_an_empty_table():
    tifffile.imwrite("a.tif", WELL[0])
    run(f"{model('same', sizes='h,w')} a.tif -o n.tif --scale none --threshold 1e9 --instances "
        "--table n.csv")  # fmt: skip
    assert Path("n.csv").read_text().split() == [
        "label,voxels,size,unit,centre_y,centre_x,start_y,start_x,stop_y,stop_x,mean"
    ]
    assert not tifffile.imread("n.tif").any()


def test_scores_have_no_objects():
    tifffile.imwrite("a.tif", WELL[0])
    with pytest.raises(SystemExit, match=r"--instances needs .* Add --threshold"):
        run(f"{model('same', sizes='h,w')} a.tif -o n.tif --scale none --instances")


def test_the_preview_tells_neighbours_apart():
    squares = np.kron(np.ones((8, 8), "u1"), np.pad(np.full((14, 14), 200, "u1"), 1))
    tifffile.imwrite("a.tif", squares)
    model("same", sizes="h,w")
    run("same.onnx a.tif -o n.tif --scale none --threshold 9 --instances --preview p.png")
    with Image.open("p.png") as picture:
        pixels = np.asarray(picture.convert("RGB"), int)
    rows, columns = (((np.arange(8) + 0.5) / 8 * n).astype(int) for n in pixels.shape[:2])
    colours = pixels[np.ix_(rows, columns)]
    for axis in 0, 1:
        assert np.abs(np.diff(colours, axis=axis)).max(-1).min() > 15
