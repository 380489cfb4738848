"""`out=` and `progress=`."""

import inspect
import os
from pathlib import Path

import numpy as np
import pytest
import zarr

import wgpu_ops as ops
from tests.scatter_cases import one_after_another
from tests.support import PUBLIC_NAMES, assert_same_bits, random
from wgpu_ops.host.out import check_no_overlap

IMAGE = np.round(9 * random(60, 50))
CALLS = {
    "pad": lambda src, **options: ops.pad(src, (1, -1), "wrap", **options),
    "correlate": lambda src, **options: ops.correlate(src, [[1], [0], [0]], "wrap", **options),
    "scatter": lambda src, **options: ops.scatter(src, 1, [[0, 0], [59, 49]], "add", **options),
}
EXPECTED = {
    "pad": np.roll(IMAGE, 1, (0, 1)),
    "correlate": np.roll(IMAGE, 1, 0),
    "scatter": one_after_another(IMAGE, np.float32(1), np.array([[0, 0], [59, 49]]), "add"),
}
STORES = {
    "dense": lambda path: np.empty_like(IMAGE),
    "fortran": lambda path: np.empty_like(IMAGE, order="F"),
    "byte-swapped": lambda path: np.empty(IMAGE.shape, ">f4"),
    "memmap": lambda path: np.lib.format.open_memmap(path, "w+", "f4", IMAGE.shape),
    "zarr": lambda path: zarr.create_array(path, shape=IMAGE.shape, chunks=(16, 32), dtype="f4"),
}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", CALLS)
def test_from_and_into_each_kind_of_array(device, small, tmp_path, name, store, is_streamed):
    src, out = STORES[store](tmp_path / "src"), STORES[store](tmp_path / "out")
    src[...], out[...] = IMAGE, np.nan
    assert CALLS[name](src, out=out, device=small if is_streamed else device) is out
    np.testing.assert_array_equal(out[...], EXPECTED[name])
    np.testing.assert_array_equal(src[...], IMAGE)


@pytest.mark.parametrize("name", CALLS)
def test_out_mixes_with_tensors(name):
    tensor = ops.Tensor.from_numpy
    for src, out in (tensor(IMAGE), 0 * IMAGE), (IMAGE, tensor(0 * IMAGE)):
        assert CALLS[name](src, out=out) is out
        np.testing.assert_array_equal(out, EXPECTED[name])


def test_scatter_in_place_on_the_host(small):
    image = IMAGE.copy()
    CALLS["scatter"](image, out=image, device=small)
    np.testing.assert_array_equal(image, EXPECTED["scatter"])


@pytest.mark.quick
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.zeros((60, 51), "f4"), r"but the result is float32 of shape \(60, 50\)"),
        (np.zeros((60, 50)), "out is float64"),
        (np.broadcast_to(np.float32(0), (60, 50)), "read-only"),
        (IMAGE.tolist(), "out is of type list"),
        (IMAGE[::-1], "shares its memory"),
        (np.ma.masked_all((60, 50), "f4"), "masked"),
    ],
)
def test_bad_out(name, out, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        CALLS[name](IMAGE, out=out)


def test_out_may_not_be_the_same_file_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STORES["memmap"]("a.npy"), STORES["zarr"]("a.zarr"), os.link("a.npy", "link.npy")
    member = zarr.open_group("group.zarr").create_array("v", shape=IMAGE.shape, dtype="f4")
    in_memory = zarr.zeros(IMAGE.shape, dtype="f4")
    for src, out in (
        (np.load("a.npy", "r"), np.load("a.npy", "r+")[:]),
        (np.load("a.npy", "r"), np.load("link.npy", "r+")),
        (zarr.open_array("a.zarr", mode="r"), zarr.open_array(tmp_path / "a.zarr")),
        (zarr.open_array("group.zarr/v", mode="r"), member),
        (in_memory, zarr.open_array(in_memory.store)),
    ):
        with pytest.raises(ops.ValidationError, match="shares its memory or file with array"):
            CALLS["correlate"](src, out=out)
    with pytest.raises(ops.ValidationError, match="read-only"):
        CALLS["pad"](IMAGE, out=zarr.open_array("a.zarr", mode="r"))
    assert CALLS["pad"](zarr.zeros(IMAGE.shape, dtype="f4"), out=in_memory) is in_memory


def test_files_without_inodes_are_told_apart_by_their_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    src, out, again = STORES["memmap"]("a.npy"), STORES["memmap"]("b.npy"), np.load("a.npy", "r+")
    again.filename = "./a.npy"

    def without_inode(stat):
        return lambda *given, **options: os.stat_result(
            (stat(*given, **options)[0], 0, 0, *stat(*given, **options)[3:])
        )

    with monkeypatch.context() as patch:
        for name in "stat", "fstat":
            patch.setattr(os, name, without_inode(getattr(os, name)))
        assert Path("a.npy").stat().st_ino == 0
        check_no_overlap(out, "src", src)
        with pytest.raises(ops.ValidationError, match="shares its memory or file"):
            check_no_overlap(again, "src", src)


def test_out_may_not_be_one_of_a_tuple_of_indices():
    order = np.int32([2, 0, 1])
    with pytest.raises(ops.ValidationError, match="shares its memory or file with indices"):
        ops.scatter(order, [7, 8, 9], (order,), out=order)


@pytest.mark.parametrize("name", CALLS)
def test_progress(small, capsys, name):
    CALLS[name](IMAGE, device=small)
    assert capsys.readouterr().err == ""
    np.testing.assert_array_equal(CALLS[name](IMAGE, device=small, progress=True), EXPECTED[name])
    assert "100%" in capsys.readouterr().err


@pytest.mark.quick
def test_every_function_takes_out_and_progress():
    functions = {n: getattr(ops, n) for n in PUBLIC_NAMES if inspect.isfunction(getattr(ops, n))}
    lacking = {
        name
        for name, function in functions.items()
        if not {"out", "progress", "device"} <= inspect.signature(function).parameters.keys()
    }
    assert lacking == {"adapters", "default_device", "read_image", "tune"}


@pytest.mark.parametrize("scales", [0.25, np.linspace(0.2, 0.3, 50)], ids=["one", "by channel"])
def test_quantize_streams_into_out(small, capsys, scales):
    quantization, out = ops.Quantization(scales, 3), np.empty(IMAGE.shape, "i1")
    whole = ops.quantize(IMAGE, quantization, "int8")
    assert ops.quantize(IMAGE, quantization, "int8", out=out, progress=True, device=small) is out
    assert_same_bits(out, whole.numpy())
    assert "100%" in capsys.readouterr().err
    back = ops.dequantize(whole, out=np.empty_like(IMAGE))
    assert_same_bits(back, ops.dequantize(whole).numpy())
    with pytest.raises(ops.ValidationError, match=r"out is TensorInfo.*but the result"):
        ops.quantize(IMAGE, quantization, "int8", out=ops.Tensor.from_numpy(out))
