"""OME-Zarr and OME-TIFF: their channels and series, and the results that are written."""

import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import dask.array
import ngff_zarr
import numpy as np
import pytest
import tifffile

import wgpu_ops as ops
from tests.files.commands import model, run
from tests.microscopy.images import attributes, level, ome_tiff, ome_tiff_by_hand, ome_zarr, plate
from tests.support import random, random_bits
from wgpu_ops.cli import main
from wgpu_ops.streaming import blocks, statistics

WELL = random_bits((2, 37, 45), "u2")
NAMES = "GFP", "DAPI"


@pytest.fixture(autouse=True)
def network(in_its_own_folder):
    model("same", sizes="h,w")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_ome_zarr_has_its_axes_scales_and_channel_names(version):
    array = random_bits((3, 2, 4, 20, 21), "u2")
    image = ops.read_image(ome_zarr("a.ome.zarr", array, "tczyx", NAMES, version))
    assert (image.axes, image.spacing) == ("TCZYX", (0.002, 0.0005, 0.0005))
    assert image.channel_names == NAMES
    assert image.array.dtype == np.uint16
    np.testing.assert_array_equal(image.array, array)


@pytest.mark.parametrize("source", ["a.ome.tif", "a.ome.zarr"])
def test_a_channel_is_chosen_by_name_or_number(source):
    ome_tiff("a.ome.tif", WELL), ome_zarr("a.ome.zarr", WELL, channels=NAMES)
    line = f"same.onnx {source} -o out.npy --scale none --overwrite"
    for choice, number in ("DAPI", 1), ("gfp", 0), ("1", 1):
        run(f"{line} --channel {choice}")
        np.testing.assert_array_equal(np.load("out.npy"), WELL[number])
    for choice in "", "--channel RFP", "--channel 2":
        with pytest.raises(SystemExit, match=r"0.*GFP.*1.*DAPI"):
            run(f"{line} {choice}")
    model("same", channels=2, sizes="h,w")
    run(f"{line} --channel DAPI,GFP")
    np.testing.assert_array_equal(np.load("out.npy"), WELL[::-1])


def test_a_series_is_chosen_by_name_or_number(capsys):
    ome_tiff("a.ome.tif", WELL, WELL // 2), plate("a.zarr", [WELL[0], WELL[0] // 2])
    for source, name in ("a.ome.tif --channel GFP", "A2"), ("a.zarr", "A/2/0"):
        line = f"same.onnx {source} -o out.npy --scale none --overwrite"
        with pytest.raises(SystemExit, match=f"{name}.*--series"):
            run(line)
        for choice in name, 1:
            run(f"{line} --series {choice}")
            np.testing.assert_array_equal(np.load("out.npy"), WELL[0] // 2)
        main(["series", source.split()[0]])
        assert name in capsys.readouterr().out


@pytest.mark.parametrize("scale", ["zscore", "minmax", "1%:99%", "0:999 --mean .5 --std 2"])
@pytest.mark.parametrize("extra", ["", "--window 16", "--window 16 --mirror --sigmoid"])
def test_a_lazy_image_gives_what_one_in_memory_does(scale, extra):
    model("blur", "y = Conv<pads = [1, 1, 1, 1]>(x, k)", sizes="h,w", k=(2, 1, 3, 3))
    ome_tiff("a.ome.tif", WELL), ome_zarr("a.zarr", WELL, channels=NAMES)
    run(f"blur.onnx a.ome.tif -o held.npy --channel 1 --scale {scale} {extra}")
    with mock.patch.object(blocks, "BLOCK", 256), mock.patch.object(statistics, "BLOCK", 256):
        run(f"blur.onnx a.zarr -o lazy.zarr --channel 1 --scale {scale} {extra}")
    np.testing.assert_allclose(level("lazy.zarr"), np.load("held.npy"), rtol=1e-5, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "f4"])
@pytest.mark.parametrize("method", ["linear", "inverted_cdf"])
def test_percentiles_of_a_lazy_array_are_exact(dtype, method):
    values = random(70, 91) * 99 if dtype == "f4" else random_bits((70, 91), dtype)
    shares, lazy = [0, 0.5, 50, 99.8, 100], dask.array.from_array(values, 16)
    with mock.patch.object(blocks, "BLOCK", 256), mock.patch.object(statistics, "BLOCK", 256):
        found = statistics.percentiles(lazy, shares, method)
    np.testing.assert_allclose(found, np.percentile(np.float64(values), shares, method=method))


def test_a_result_has_a_pyramid_and_labels_where_the_specification_puts_them():
    image = random(600, 530)
    source = ome_zarr("a.zarr", image, "yx", chunk=200)
    run(f"same.onnx {source} -o scores.ome.zarr --scale none")
    scales = [each.scale for each in ngff_zarr.from_ome_zarr("scores.ome.zarr", True).images]
    assert scales == [{"y": n, "x": n} for n in (0.5, 1, 2)]
    halved = image.reshape(300, 2, 265, 2).mean((1, 3))
    np.testing.assert_allclose(level("scores.ome.zarr", 1), halved, atol=1e-6)

    ops.Pipeline.load("same.onnx", scale="none", threshold=1.0, names={1: "bright"})(source).save(
        "mask.ome.zarr"
    )
    assert attributes("mask.ome.zarr/labels") == {"labels": ["mask"]}
    nested = "mask.ome.zarr/labels/mask"
    assert attributes(nested)["image-label"]["properties"] == [{"label-value": 1, "name": "bright"}]
    assert len(ngff_zarr.from_ome_zarr(nested, True).images) == 3
    np.testing.assert_array_equal(level(nested, 1), image[::2, ::2] > 1)
    assert ops.read_image("mask.ome.zarr").array.dtype == np.uint8


@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_a_folder_that_is_no_result_is_never_replaced(flag):
    ome_zarr("a.zarr", WELL[0], "yx"), ome_zarr("theirs.zarr", WELL[1], "yx")
    Path("notes.zarr").mkdir(), Path("notes.zarr/notes.txt").write_text("mine")
    for target in "a.zarr", "theirs.zarr", "notes.zarr":
        with pytest.raises(SystemExit, match=r"\.zarr"):
            run(f"same.onnx a.zarr -o {target} --scale none {flag}")
    assert Path("notes.zarr/notes.txt").read_text() == "mine"
    np.testing.assert_array_equal([level("a.zarr"), level("theirs.zarr")], WELL)


@pytest.mark.parametrize("added", ["raw.tif", "labels/by-hand/0"])
def test_a_result_that_has_gained_files_is_never_replaced(added):
    ome_zarr("a.zarr", WELL[0], "yx")
    run(line := "same.onnx a.zarr -o out.zarr --scale none --threshold 9 --overwrite")
    (path := Path("out.zarr", added)).parent.mkdir(exist_ok=True), path.write_text("mine")
    with pytest.raises(SystemExit, match="has gained"):
        run(line)
    with pytest.raises(ops.ValidationError, match="has gained"):
        ops.Image(WELL[0], axes="YX").save("out.zarr")
    assert path.read_text() == "mine"


def test_no_file_of_a_run_lies_within_another():
    ome_zarr("a.zarr", WELL[0], "yx")
    run("same.onnx a.zarr -o out.zarr --scale none --threshold 9")
    for files, message in (
        ("a.zarr -o a.zarr/inner.zarr", "lies in a.zarr"),
        ("a.zarr -o out.zarr --preview out.zarr/p.png", "lies in out.zarr"),
        ("out.zarr/labels/out -o out.zarr", "an input or an output"),
    ):
        with pytest.raises(SystemExit, match=message):
            run(f"same.onnx {files} --scale none --overwrite")


def test_a_result_that_has_lost_a_chunk_is_not_done():
    ome_zarr("a.zarr", WELL[0], "yx")
    run(line := "same.onnx a.zarr -o out.zarr --scale none --threshold 9 --table t.csv --skip-done")
    shutil.rmtree("out.zarr/0/0")
    with pytest.raises(SystemExit, match="has been changed"):
        run(line)


def test_a_name_that_is_another_channels_number_is_asked_about():
    ome_tiff("a.ome.tif", WELL, channels=("1", "2"))
    with pytest.raises(SystemExit, match="'#0' chooses by number"):
        run("same.onnx a.ome.tif -o out.npy --scale none --channel 1")
    run("same.onnx a.ome.tif -o out.npy --scale none --channel #1")
    np.testing.assert_array_equal(np.load("out.npy"), WELL[1])


def test_a_result_is_replaced_whole_or_not_at_all():
    ome_zarr("a.zarr", WELL[0], "yx")
    run("same.onnx a.zarr -o out.zarr --scale none --threshold 999")
    before = {*Path().iterdir()}
    with (
        mock.patch("wgpu_ops.files.formats.zarrs._halved", side_effect=OSError(28, "No space")),
        pytest.raises(SystemExit, match="No space"),
    ):
        run("same.onnx a.zarr -o out.zarr --scale none")
    assert {*Path().iterdir()} == before
    np.testing.assert_array_equal(level("out.zarr"), WELL[0] > 999)
    run("same.onnx a.zarr -o out.zarr --scale none")
    np.testing.assert_array_equal(level("out.zarr"), WELL[0])
    assert not Path("out.zarr/labels").exists()


def test_each_file_of_a_set_stands_for_its_own_position():
    data = '<TiffData IFD="0"><UUID FileName="pos{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    images = [(f"Pos{number}", 1, ["DAPI"], data.format(number)) for number in (0, 1)]
    paths = [ome_tiff_by_hand(f"pos{n}.ome.tif", WELL[n], images, uuid=n) for n in (0, 1)]
    for own, path in enumerate(paths):
        np.testing.assert_array_equal(ops.read_image(path).array, WELL[own])
        other = ops.read_image(path, series=f"Pos{1 - own}")
        np.testing.assert_array_equal(other.array, WELL[1 - own])


def test_an_image_without_pixels_lends_no_metadata():
    images = ("a", 1, NAMES[::-1], "<MetadataOnly/>"), ("b", 2, NAMES, "<TiffData/>")
    path = ome_tiff_by_hand("in.ome.tif", WELL, images)
    result = ops.Pipeline.load("same.onnx", scale="none", channel="DAPI")(path).image
    np.testing.assert_array_equal(result.array.squeeze(), WELL[1])
    assert result.spacing[-2:] == (0.002, 0.002)


def test_a_tiffs_well_is_chosen_by_its_name():
    well = '<Well Row="1" Column="{}"><WellSample><ImageRef ID="Image:{}"/></WellSample></Well>'
    images = [(f"Field {n}", 1, ["DAPI"], f'<TiffData IFD="{n}"/>') for n in (0, 1)]
    head = f"<Plate>{well.format(2, 1)}{well.format(3, 0)}</Plate>"
    path = ome_tiff_by_hand("plate.ome.tif", WELL, images, head)
    np.testing.assert_array_equal(ops.read_image(path, series="B03").array, WELL[1])


@pytest.mark.parametrize("path", ["in.zarr", "in.ome.tif"])
def test_a_3d_model_keeps_a_time_lapses_frames_apart(path):
    ome_zarr("in.zarr", WELL, "tyx")
    tifffile.imwrite("in.ome.tif", WELL, photometric="minisblack", metadata={"axes": "TYX"})
    down = model("down", "y = CumSum(x, a)", a=np.int64(2))
    result = ops.Pipeline.load(down, scale="none")(path).image
    np.testing.assert_array_equal(result.array.squeeze(), WELL)


def test_a_sign_is_part_of_a_channels_name():
    ome_zarr("in.zarr", WELL, channels=["CD4-", "Ki-67"])
    with pytest.raises(SystemExit, match=r"CD4\+ fits none"):
        run("same.onnx in.zarr -o out.npy --scale none --channel CD4+")
    run("same.onnx in.zarr -o out.npy --scale none --channel ki67")
    np.testing.assert_array_equal(np.load("out.npy").squeeze(), WELL[1])


def test_a_zipped_ome_zarr_is_told_apart_from_dicom():
    shutil.make_archive("in.ome.zarr", "zip", ome_zarr("in.ome.zarr", WELL))
    with pytest.raises(ops.ValidationError, match=r"holds a Zarr\. Unzip it"):
        ops.read_image("in.ome.zarr.zip")


def test_a_damaged_ome_zarr_is_named():
    ome_zarr("a.zarr", WELL[0], "yx")
    Path("a.zarr/0/1.1").write_bytes(b"cut")
    with pytest.raises(SystemExit, match=r"a\.zarr cannot be read"):
        run("same.onnx a.zarr -o out.zarr --scale none")
    assert not Path("out.zarr").exists()
    with pytest.raises(SystemExit, match="no OME-Zarr"):
        run("same.onnx a.zarr/0 -o out.zarr --scale none")


def test_a_folder_of_ome_zarrs_runs_each():
    Path("wells").mkdir()
    ome_zarr("wells/a.ome.zarr", WELL[0], "yx"), shutil.copytree("wells/a.ome.zarr", "wells/b.zarr")
    tifffile.imwrite("wells/c.tif", WELL[1])
    with pytest.raises(SystemExit, match="a folder for their results"):
        run("same.onnx wells -o out.zarr --scale none")
    run("same.onnx wells -o out --scale none")
    np.testing.assert_array_equal([level("out/a.ome.zarr"), level("out/b.zarr")], WELL[[0, 0]])
    np.testing.assert_array_equal(tifffile.imread("out/c.tif"), WELL[1])


@pytest.mark.large
def test_ten_times_the_size_takes_no_more_memory():
    tile, peaks = np.kron(random(32, 32) > 1, np.full((32, 32), 900, "u2")), []
    for name, rows in ("small", 5), ("large", 50):
        ome_zarr(f"{name}.zarr", np.tile(tile, (rows, 2)), "yx", chunk=1024)
        tracemalloc.start()
        run(
            f"same.onnx {name}.zarr -o {name}-out.zarr --scale zscore --window 1024 --overlap 0 "
            f"--threshold 0.5 --instances --table {name}.csv --preview {name}.png"
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]
