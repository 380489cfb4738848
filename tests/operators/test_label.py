"""`label` against scikit-image, and the transforms' components against SciPy."""

from unittest import mock

import dask.array
import numpy as np
import pytest
import scipy.ndimage
import skimage.measure
import zarr

import wgpu_ops as ops
from tests.support import (
    WEBGPU_DEFAULTS,
    assert_same_bits,
    keeping_limits,
    poison_pool,
    poisoned,
    random,
)
from wgpu_backend.runtimes.connection import Connection
from wgpu_ops.labelling import op, stream
from wgpu_ops.transforms.components import component_sizes, largest_component, with_holes_filled

LOWEST = {
    "max-compute-invocations-per-workgroup": 32,
    "max-compute-workgroup-storage-size": 1024,
    "max-loop-iterations": 64,
}


def check(array, connectivity=1, device=None):
    # scikit-image may narrow the values, so it gets their ranks. It would number integers of shape
    # (m, n, 1) in Fortran order, so it gets them without that axis.
    ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape) + 1
    ranks = np.atleast_1d(np.where(array != 0, ranks, 0).squeeze())
    expected, count = skimage.measure.label(ranks, 0, True, min(connectivity, ranks.ndim))
    labels, own_count = ops.label(array, connectivity, device=device)
    assert_same_bits(labels, expected.astype(np.int32).reshape(array.shape))
    assert (type(own_count), own_count) == (int, count)


def noise(shape, share=0.5, values=1):
    """A mask, or a map of several values, of which this share of the voxels is filled."""
    draw = np.random.default_rng(shape)
    mask = draw.random(shape) < share
    return mask if values == 1 else np.uint8(mask * draw.integers(1, values + 1, shape))


def spiral(side):
    image = np.zeros((side, side), bool)
    for near in range(0, side // 2, 2):
        far = side - 1 - near
        image[near, max(near - 2, 0) : far] = image[far, near:far] = True
        image[near : far + 1, far] = image[near + 2 : far, near] = True
    return image


def comb(height, width):
    """Teeth that meet only in the last row, so that every early number is given up."""
    image = np.zeros((height, width), bool)
    image[:, ::2] = image[-1] = True
    return image


def checkerboard(*shape):
    return np.indices(shape).sum(0) % 2 == 0


PATTERNS = {
    "spiral": spiral(131),
    "two spirals": np.uint8(spiral(99)) + 1,
    "spiral across planes": spiral(67)[:, None].repeat(2, 1).transpose(0, 2, 1),
    "comb": comb(9, 1201),
    "checkerboard": checkerboard(97, 99),
    "checkerboard in 3D": checkerboard(12, 23, 32),
    "checkerboard of two values": np.uint8(checkerboard(11, 22, 33)) + 1,
    "diagonals": np.eye(100, dtype=bool) | np.eye(100, dtype=bool)[::-1],
    "noise that just percolates": noise((120, 130), 0.59),
    "noise that just percolates in 3D": noise((21, 25, 27), 0.31),
    "sparse noise": noise((21, 25, 27), 0.1),
    "noise of three values": noise((21, 25, 27), 0.9, 3),
    "full": np.ones((3, 70, 90), bool),
    "nothing": np.zeros((3, 70, 90), bool),
    "one long run": np.ones(20_000, np.uint8),
}


@pytest.fixture(scope="module")
def lowest():
    return ops.Device(limits=WEBGPU_DEFAULTS | LOWEST, features=[])


@pytest.mark.driver
@pytest.mark.parametrize("where", ["device", "lowest", "small"])
@pytest.mark.parametrize("name", PATTERNS)
def test_patterns(request, name, where):
    device = request.getfixturevalue(where)
    with keeping_limits(device):
        for connectivity in range(1, PATTERNS[name].ndim + 1):
            check(PATTERNS[name], connectivity, device)


# Rows and planes that are shorter than a word of 32 voxels, as long, and longer than a slab.
SHAPES = [(1,), (33,), (1, 1), (700, 2), (70, 31), (70, 32), (70, 33), (3, 1500), (90, 1)]
SHAPES += [(300, 2, 3), (40, 4, 8), (9, 1, 40), (9, 40, 1), (3, 40, 64), (3, 3, 1100)]


@pytest.mark.parametrize("where", ["device", "small"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(request, shape, where):
    for connectivity in range(1, len(shape) + 1):
        for array in noise(shape, 0.5 / connectivity), noise(shape, 0.7, 2):
            check(array, connectivity, request.getfixturevalue(where))


@pytest.mark.driver
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i2"])
def test_every_bit_of_a_value_counts(dtype, small):
    bits = 8 * np.dtype(dtype).itemsize
    values = [0, 1, 1 << (bits - 1), 1 << (bits - 1) | 1, 1 << (bits // 2), (1 << bits) - 1]
    array = np.uint64(values).astype(dtype)[noise((5, 18, 21), 0.9, 5)]
    check(array, 3)
    check(array, 2, small)


def test_any_nonzero_byte_of_a_mask_is_true(small):
    values = noise((50, 60), 0.6, 255)
    for device in None, small:
        labels, _ = ops.label(values.view(bool), device=device)
        assert_same_bits(labels, ops.label(values != 0)[0])


@pytest.mark.parametrize(
    "view",
    [np.asfortranarray, np.transpose, np.flip, lambda array: array[::2, 1:, ::-3]],
    ids=["Fortran", "transposed", "reversed", "strided"],
)
def test_numbers_follow_c_order_in_any_layout(view, small):
    for device in None, small:
        check(view(noise((14, 15, 36), 0.6, 2)), 1, device)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 3, 0)])
def test_an_empty_array_has_no_components(shape):
    for array in np.zeros(shape, bool), ops.Tensor.from_numpy(np.zeros(shape, bool)):
        labels, count = ops.label(array)
        assert (type(labels), labels.shape, labels.dtype, count) == (type(array), shape, "i4", 0)


@pytest.mark.parametrize(
    "limits",
    [
        {"max-compute-workgroups-per-dimension": 1},
        {"max-compute-workgroups-per-dimension": 3, "max-compute-invocations-per-workgroup": 100},
        {"max-work-per-submission": 2**16},
        {"max-buffer-size": 256, "min-storage-buffer-offset-alignment": 64},
    ],
    ids=str,
)
def test_other_limits_are_kept(limits):
    if ops.default_device().limits["min-storage-buffer-offset-alignment"] > 64:
        limits = {"max-buffer-size": 1024} if "max-buffer-size" in limits else limits
    with ops.Device(limits=limits) as device, keeping_limits(device):
        check(noise((9, 20, 41), 0.3), 2, device)
        check(noise((30, 41), 0.8, 2).astype("i8"), 1, device)


@pytest.mark.driver
def test_many_blocks_race_to_the_same_numbers(lowest):
    """There are more blocks than the threads that add up their counts can take in one step."""
    mask = noise((60, 70, 80), 0.32)
    for device in None, lowest, None:
        check(mask, 1, device)


def test_stale_memory_does_not_show():
    with ops.Device() as device:
        mask = noise((7, 9, 11))
        poison_pool(device, [mask.size, *[4 * mask.size] * 2, 22 * 16, 16, 16, 16])
        check(mask, 3, device)


@pytest.mark.driver
def test_a_round_that_runs_out_of_steps_is_continued(monkeypatch):
    monkeypatch.setattr(op, "MAX_STEPS", 2)
    with mock.patch.object(op.LabelOp, "run", autospec=True, side_effect=op.LabelOp.run) as rounds:
        check(noise((20, 30, 40), 0.4), 2, ops.Device())
    assert rounds.call_count > 1


@pytest.mark.driver
@pytest.mark.parametrize("kernel", ["join", "flatten", "count"])
def test_a_driver_that_cuts_loops_gives_an_error_and_no_wrong_labels(monkeypatch, kernel):
    """Debian's lavapipe ends every loop after one step once the planted loop has used them all."""
    planted = "for (var n = 0u; n < 40000u * params.two; n++) {atomicAdd(&status.components, 0u);}"

    def wasteful(connection, label, source, accesses):
        if label == f"label/{kernel}.wgsl":
            assert source.count("u32,\n) {") == 1
            source = source.replace("u32,\n) {", "u32) {" + planted)
        return create_pipeline(connection, label, source, accesses)

    create_pipeline = Connection.create_pipeline
    monkeypatch.setattr(Connection, "create_pipeline", wasteful)
    monkeypatch.setattr(op, "MAX_ROUNDS", 2)
    device = ops.Device(limits=LOWEST)
    if "Mesa 22" in device.adapter.driver and device.adapter.kind == "software":
        with pytest.raises(ops.DeviceError, match="keeps ending loops early"):
            check(checkerboard(6, 7), 2, device)
    else:
        check(checkerboard(6, 7), 2, device)


@pytest.mark.runtime
@pytest.mark.parametrize("limits", [None, {"max-storage-buffer-binding-size": 4096}], ids=str)
def test_a_tensor_gives_a_tensor_unless_out_is_given(limits):
    device, array = ops.Device(limits=limits), noise((9, 20, 21), 0.6, 2)
    expected, count = ops.label(array)
    tensor = ops.Tensor.from_numpy(array, device=device)
    labels, own_count = ops.label(tensor)
    assert (labels.device, own_count) == (device, count)
    assert_same_bits(labels.numpy(), expected)
    for src in array, tensor:
        for out in poisoned(labels.info, device), np.full(array.shape, -1, "i4", "F"):
            assert ops.label(src, out=out, device=device)[0] is out
            assert_same_bits(np.asarray(out), expected)


def test_stored_and_lazy_arrays_go_in_slabs(small, tmp_path):
    array = noise((6, 20, 30), 0.6, 2)
    expected, count = ops.label(array, 2)
    stored = zarr.array(array, chunks=(4, 20, 30))
    for src, out in [
        (stored, zarr.zeros(array.shape, dtype="i4", chunks=(4, 20, 30))),
        (dask.array.from_array(array, 15), np.memmap(tmp_path / "out", "i4", "w+", 0, array.shape)),
    ]:
        assert ops.label(src, 2, out=out, device=small)[1] == count
        assert_same_bits(np.asarray(out), expected)


@pytest.mark.parametrize("where", ["device", "small"])
def test_progress_is_reported_and_can_cancel(request, where):
    device, mask, calls = request.getfixturevalue(where), noise((60, 50)), []
    ops.label(mask, progress=lambda *pair: calls.append(pair), device=device)
    assert calls == [(done, len(calls) - 1) for done in range(len(calls))]
    with pytest.raises(ZeroDivisionError):
        ops.label(mask, progress=lambda done, _: 1 / (done - 1), device=device)


def test_a_fault_in_the_data_gives_no_count():
    picked = ops.gather(ops.Tensor.from_numpy(np.int32([1, 2])), 0, ops.Tensor.from_numpy([5]))
    with pytest.raises(ops.ValidationError, match="out of range"):
        ops.label(picked)


def test_more_components_than_the_labels_can_number_are_refused(monkeypatch, small):
    monkeypatch.setattr(stream, "MAX_COMPONENTS", 1799)
    with pytest.raises(ops.ValidationError, match="has 1,800 components"):
        ops.label(checkerboard(60, 60), device=small)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (None, {}, "array is None"),
        (np.ones(3), {}, "float64; expected bool or integers. Compare it with a threshold"),
        ([0.5], {}, "float64"),
        (np.True_, {}, "expected 1 to 3 axes"),
        (np.ones((1, 2, 3, 4), bool), {}, "each batch or channel"),
        ([[1]], {"connectivity": 0}, "connectivity is 0; expected an integer from 1 to 2"),
        ([[1]], {"connectivity": 8}, "connectivity is 8"),
        ([[1]], {"connectivity": None}, "connectivity is None"),
        ([[1]], {"connectivity": 1.0}, "connectivity is 1.0"),
        ([[1]], {"out": np.ones((1, 1), "i8")}, "int32"),
    ],
)
def test_bad_calls_are_refused(array, options, cause):
    with pytest.raises(ops.ValidationError, match=f"^label: .*{cause}"):
        ops.label(array, **options)


@pytest.mark.parametrize("shape", [(1, 9, 9), (12, 1, 7), (3, 3, 3), (20, 21, 22), (30, 31)])
@pytest.mark.parametrize("threshold", [-9, -1, -0.5, 0, 9])
def test_holes_are_filled_as_by_scipy(shape, threshold, device, small):
    mask = random(*shape) > threshold
    for each in device, small:
        assert_same_bits(with_holes_filled(mask, each), scipy.ndimage.binary_fill_holes(mask))


def test_sizes_count_the_voxels_of_each_number(device):
    array = noise((1100, 1000), 0.9, 2)  # more than is counted at once
    components, sizes = component_sizes(array, 2, device)
    assert np.array_equal(components, skimage.measure.label(array, connectivity=2))
    assert np.array_equal(sizes, np.bincount(components.ravel()))


@pytest.mark.parametrize(
    ("mask", "connectivity", "expected"),
    [
        ([[1, 0, 1], [0, 0, 1]], 1, [[0, 0, 1], [0, 0, 1]]),
        ([[0, 0, 1], [1, 0, 0]], 1, [[0, 0, 1], [0, 0, 0]]),
        ([[1, 0, 0, 1], [0, 0, 1, 0]], 2, [[0, 0, 0, 1], [0, 0, 1, 0]]),
        ([[0, 0]], 1, [[0, 0]]),
        ([[]], 1, [[]]),
    ],
    ids=["largest", "tie", "diagonal", "all false", "no voxels"],
)
def test_the_largest_component_is_kept(mask, connectivity, expected, device):
    actual = largest_component(np.array(mask, bool), connectivity, device)
    assert_same_bits(actual, np.array(expected, bool))


@pytest.mark.large
def test_a_volume_beyond_webgpus_default_buffers():
    mask = np.kron(noise((150, 128, 128), 0.32), np.ones((2, 4, 4), bool))
    expected, count = scipy.ndimage.label(mask)
    labels, own_count = ops.label(mask, device=ops.Device(limits=WEBGPU_DEFAULTS))
    assert own_count == count
    assert np.array_equal(labels, expected)
