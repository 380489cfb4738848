"""Dask arrays in, lazy Dask arrays out."""

import os
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import xarray
import zarr
from distributed import Client, LocalCluster

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import TOLERANCE, case
from tests.pad_cases import MODES, numpy_pad
from tests.support import (
    LOCAL_CLUSTER,
    assert_same_bits,
    random,
    random_bits,
    run_python,
    spying_on,
)


@pytest.mark.parametrize(
    ("each", "chunks"),
    [
        (case((3, 20, 17, 3), 3, 4, padding=1), (2, 7, 5, 2)),
        (case((1, 30, 17, 3), 3, 4, stride=(3, 2), dilation=(4, 1), padding="same"), 2),
        (case((1, 9, 8, 3), 3, 4, stride=2, padding=9, rounding="ceil", layout="NCHW"), 3),
        (case((1, 9, 8, 7, 2), 3, 4, padding="valid", dtype="u2"), (1, (1, 5, 3), 4, -1, 1)),
        (case((1, 9, 8, 3), 3, 4, transposed=True, stride=2, padding=1, output_padding=1), 4),
    ],
    ids=str,
)
def test_convolutions(each, chunks):
    src, *operands = each.arrays()
    function = getattr(ops, f"conv{'_transpose' * each.is_transposed}{len(each.kernel)}d")
    oracle = reference.convolve_transposed if each.is_transposed else reference.convolve
    lazy = function(da.from_array(src, chunks), *operands, **each.options)
    expected = oracle(src, *operands, **each.options)
    assert (lazy.shape, lazy.dtype) == (expected.shape, np.float32)
    assert lazy.npartitions > 1
    np.testing.assert_allclose(lazy.compute(), expected, atol=TOLERANCE * np.abs(expected).max())


@pytest.mark.parametrize("mode", MODES)
def test_pad_by_more_than_a_chunk(mode):
    array, amounts = random_bits((11, 9), "i2"), [(25, -3), (-2, 14)]
    lazy = ops.pad(da.from_array(array, 4), amounts, mode, 1)
    assert_same_bits(lazy.compute(), numpy_pad(array, amounts, mode, 1))


@pytest.mark.parametrize(("shape", "amount"), [((), 1), ((0, 5), 0), ((0, 5), 2)])
def test_nothing_to_cut(shape, amount):
    array = np.ones(shape, np.float32)
    lazy = ops.pad(da.from_array(array, 2), amount)
    np.testing.assert_array_equal(lazy.compute(), ops.pad(array, amount), strict=True)


def test_nothing_runs_until_it_is_computed_and_chunks_are_kept():
    src, kernel = da.ones((12, 9), dtype="f4", chunks=((5, 3, 4), 4)), np.ones((3, 3), "f4")
    with spying_on("submit") as submit:
        nines = ops.correlate(src, kernel)
        kernel *= 2
        more = ops.correlate(src, kernel)
    assert not submit.called
    assert nines.chunks == src.chunks
    assert np.all((more - nines).compute() == 9)


@pytest.mark.runtime
def test_a_given_device_lends_its_settings():
    device = ops.Device(limits={"max-buffer-size": 1024})
    kernel = ops.Tensor.from_numpy(np.ones((3, 3), "f4"), device=device)
    lazy = ops.correlate(da.ones((80, 40), dtype="f4", chunks=40), kernel, device=device)
    with spying_on("create_buffer") as create:
        assert np.all(lazy.compute() == 9)
    assert 0 < max(call.args[1] for call in create.call_args_list) <= 1024


@pytest.mark.quick
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda src: ops.correlate(src.astype(float), [[1]]), "array is float64"),
        (lambda src: ops.pad(src[src > 0], 1), "compute_chunk_sizes"),
        (lambda src: ops.pad(src, 0, out=np.ones((4, 4), "f4")), r"store\(\)"),
        (lambda src: ops.pad(np.ones((4, 4), "f4"), 0, out=src), "out is a Dask array"),
    ],
)
def test_mistakes_are_refused_at_once(call, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        call(da.ones((4, 4), dtype="f4"))


def test_dask_is_optional():
    program = "import sys, wgpu_ops as ops; ops.pad([1], 1); assert 'dask' not in sys.modules"
    assert run_python("-c", program).returncode == 0


@pytest.mark.runtime
def test_zarr_to_zarr_on_two_processes(tmp_path):
    volume, kernel, weights = random(24, 32, 32), random(3, 3, 3), random(3, 3, 3, 1, 4)
    zarr.create_array(tmp_path / "src", data=volume, chunks=(8, 16, 16))
    options = {"stride": 2, "dilation": (1, 2, 1)}
    smooth = ops.correlate(da.from_zarr(tmp_path / "src"), kernel)
    features = ops.conv3d(ops.pad(smooth, 2, "reflect")[None, ..., None], weights, **options)

    def count_devices():
        import gc

        return os.getpid(), sum(type(each) is ops.Device for each in gc.get_objects())

    cluster = LocalCluster(**LOCAL_CLUSTER)
    with cluster, Client(cluster) as client:
        features.to_zarr(tmp_path / "dst")
        devices = dict(client.run(count_devices).values())
    assert list(devices.values()) == [1, 1]
    assert os.getpid() not in devices

    padded = np.pad(scipy.ndimage.correlate(volume.astype(float), kernel), 2, "reflect")
    expected = reference.convolve(padded[None, ..., None], weights, **options)
    assert reference.relative_error(zarr.open_array(tmp_path / "dst")[...], expected) <= TOLERANCE


@pytest.mark.quick
def test_a_wide_padding_of_small_chunks_makes_few():
    assert ops.pad(da.ones((4, 4), chunks=2), 10**4).npartitions <= 25


def test_a_given_device_s_limits_are_checked_at_once():
    device, ones = ops.Device(limits={"max-buffer-size": 1024}), np.ones((1, 1, 64, 64), "f4")
    with pytest.raises(ops.ValidationError, match="weights of"):
        ops.conv2d(da.from_array(ones), ones, device=device)


def test_an_xarray_over_dask_is_read_in_slabs():
    array, device = np.arange(9000, dtype="f4"), ops.Device(limits={"max-buffer-size": 4096})
    labelled = xarray.DataArray(da.from_array(array, 500))
    to_numpy = xarray.DataArray.__array__
    with mock.patch.object(
        xarray.DataArray, "__array__", autospec=True, side_effect=to_numpy
    ) as read:
        assert np.array_equal(ops.pad(labelled, 1, device=device), np.pad(array, 1))
    assert max(call.args[0].nbytes for call in read.call_args_list) <= 4096


@pytest.mark.parametrize("spoil", [lambda block: block.astype("f8"), lambda block: block[..., :1]])
@pytest.mark.parametrize(
    "call",
    [
        lambda lazy, plain: ops.conv2d(lazy, plain).compute(),
        lambda lazy, plain: ops.conv2d(plain, lazy),
        lambda lazy, plain: ops.conv2d(da.from_array(plain), lazy),
        lambda lazy, plain: ops.conv2d(xarray.DataArray(lazy), plain),
        lambda lazy, plain: ops.pad(lazy, 1).compute(),
        lambda lazy, plain: ops.scatter(plain, lazy, [[0], [1]]),
    ],
)
def test_chunks_that_differ_from_what_was_declared_are_refused(call, spoil):
    plain = np.ones((2, 2, 2, 2), "f4")
    with pytest.raises(ops.ValidationError, match=r"computed to float.* where it declared float32"):
        call(da.from_array(plain).map_blocks(spoil, dtype="f4"), plain)
