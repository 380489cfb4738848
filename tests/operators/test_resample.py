"""`resample`, against scikit-image."""

import itertools

import dask.array
import numpy as np
import pytest
import zarr
from skimage.transform import resize

import wgpu_ops as ops
from tests.support import assert_same_bits, keeping_limits, random, random_bits
from wgpu_ops.core.plan import Fault
from wgpu_ops.layers.resampling import labelling, sampling


def resized(array, shape, order):
    options = {"mode": "edge", "preserve_range": True, "anti_aliasing": False, "clip": False}
    return resize(np.float64(array), shape, order, **options)


def assert_resampled(actual, array, shape, order):
    assert (actual.shape, actual.dtype) == (shape, np.float32)
    allowed = 1e-6 * np.abs(np.float64(array)).max()
    np.testing.assert_allclose(actual, resized(array, shape, order), rtol=0, atol=allowed)


@pytest.mark.driver
@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ((9, 40), (31, 7)),
        ((1, 2), (3, 5)),
        ((6, 7), (1, 1)),
        ((5, 6, 7), (5, 6, 7)),
        ((5, 36, 7), (12, 9, 8)),
        ((4, 6, 50), (4, 13, 50)),
    ],
)
def test_against_scikit_image(size, shape, order):
    array = random(*size)
    assert_resampled(ops.resample(array, shape, order), array, shape, order)


@pytest.mark.quick
def test_ties_fall_as_in_scikit_image():
    for size, length in itertools.product(range(1, 50), repeat=2):
        nearest = sampling(size, length, 0).samples["first"]
        assert nearest.tolist() == resized(np.arange(size), (length,), 0).tolist()


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "u4", "i8", "f8", "c16", ">u2"])
def test_order_0_keeps_any_type(dtype):
    array = random_bits((5, 9, 7), dtype)
    nearest = resized(np.arange(array.size).reshape(array.shape), (7, 4, 9), 0).astype(int)
    expected = array.ravel()[nearest].astype(array.dtype.newbyteorder("="))
    assert_same_bits(ops.resample(array, (7, 4, 9), order=0), expected)


@pytest.mark.parametrize(
    ("dtype", "order"),
    [*zip(["?", "u1", "i2", "f2", "i4", "u4", "i8", "f8", ">f8"], itertools.cycle([1, 3]))],
)
def test_other_orders_give_float32(dtype, order):
    array = np.asfortranarray((abs(random(9, 7)) * 40 - 9).clip(0).astype(dtype))
    assert_resampled(ops.resample(array, (5, 16), order), array, (5, 16), order)


def test_lists_tensors_and_dask_arrays():
    assert ops.resample([[0, 4]], (1, 4)).tolist() == [[0, 1, 3, 4]]
    assert ops.resample([[0, 2**40]], (1, 4), 0).tolist() == [[0, 0, 2**40, 2**40]]
    array, shape = random(40, 50), (70, 21)
    assert_resampled(ops.resample(ops.Tensor.from_numpy(array), shape).numpy(), array, shape, 1)
    lazy = ops.resample(dask.array.from_array(np.float64(array), 16), shape, 3)
    assert lazy.numblocks == (3, 3)
    assert_resampled(lazy.compute(), array, shape, 3)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_streamed_between_stores(small, tmp_path, order):
    array, shape = np.float64(random(70, 60)), (45, 130)
    src = zarr.create_array(
        tmp_path / "a", data=np.float32(array) if order == 0 else array, chunks=(16, 16)
    )
    out = np.lib.format.open_memmap(tmp_path / "b.npy", "w+", "f4", shape)
    assert ops.resample(src, shape, order, out=out, device=small) is out
    assert_resampled(out, array, shape, order)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_taps_may_lie_further_apart_than_a_binding(order):
    device = ops.Device(limits={"max-storage-buffer-binding-size": 1024})
    array, shape = random(5, 17, 18), (3, 9, 20)
    with keeping_limits(device):
        result = ops.resample(ops.Tensor.from_numpy(array, device=device), shape, order)
    assert_resampled(result.numpy(), array, shape, order)


@pytest.mark.driver
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_scores_are_resampled_and_labelled_in_one_pass(device, dtype):
    scores, shape = random(2, 5, 6, 7, 9).astype(dtype), (11, 6, 4)
    src = ops.Tensor.from_numpy(scores)
    samplings = [sampling(*pair, 1) for pair in zip(scores.shape[1:], shape, strict=False)]
    op = labelling(src.info, samplings, np.dtype("u1"), (), Fault.NAN_SCORES)
    plan = op.plan_for(device._target)
    assert (len(plan.steps), plan.scratch) == (1, {})
    expected = resized(np.float64(scores), (2, *shape, 9), 1).argmax(-1).astype("u1")
    assert_same_bits(op.run({"src": src}, device).numpy()[..., 0], expected)
    scores[1, 0, 0, 0, 4] = np.nan
    src.write(scores)
    with pytest.raises(ops.ValidationError, match="scores are NaN"):
        op.run({"src": src}, device).numpy()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("array", "arguments", "cause"),
    [
        (random(4, 4), ((4, 4), 2), "order is 2"),
        (random(4, 4), ((4, 4), True), "order is True"),
        (random(4), ((4,),), "2 or 3 axes"),
        (random(4, 4), ((4, 4, 4),), r"shape is \(4, 4, 4\)"),
        (random(4, 4), ((4, 0),), r"shape is \(4, 0\)"),
        (random(4, 4), ((4.5, 4),), "expected an integer"),
        (random(0, 4), ((4, 4),), "an axis of 0"),
        (np.ones((4, 4), "c8"), ((2, 2),), "complex64"),
    ],
)
def test_bad_calls_name_their_cause(array, arguments, cause):
    with pytest.raises(ops.ValidationError, match=f"^resample: .*{cause}"):
        ops.resample(array, *arguments)
