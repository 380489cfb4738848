"""`correlate`, against SciPy."""

import dask.array
import numpy as np
import pytest
import scipy.ndimage

import wgpu_ops as ops
from tests.pad_cases import SCIPY_MODES
from tests.reference import relative_error
from tests.support import random, random_bits


@pytest.mark.parametrize("mode", SCIPY_MODES)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((21, 34), (3, 5)), ((21, 34), (4, 2)), ((9, 12, 7), (2, 3, 4)), ((3, 1), (8, 5))],
)
def test_matches_scipy(shape, size, mode):
    array, kernel = random(*shape), random(*size).astype(np.float64) / 3
    expected = scipy.ndimage.correlate(array, kernel, np.float64, SCIPY_MODES[mode], cval=1.5)
    actual = ops.correlate(array, kernel, mode, 1.5)
    assert (actual.shape, actual.dtype) == (shape, np.float32)
    assert relative_error(actual, expected) <= 1e-5


def test_default_mode_is_scipys_and_tensors_stay_on_their_device():
    array, kernel, device = random(21, 34), random(3, 5), ops.Device()
    expected = scipy.ndimage.correlate(array, kernel, np.float64)
    result = ops.correlate(ops.Tensor.from_numpy(array, device=device), kernel)
    assert result.device is device
    assert relative_error(result.numpy(), expected) <= 1e-5
    assert np.array_equal(
        ops.correlate(array, ops.Tensor.from_numpy(kernel, device=device)), result
    )


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2"])
def test_integer_images_are_widened(dtype):
    array, kernel = random_bits((7, 21, 11), dtype), random(3, 3, 2)
    expected = scipy.ndimage.correlate(array, kernel, np.float64)
    assert relative_error(ops.correlate(array, kernel), expected) <= 1e-5


def test_an_array_that_fits_a_buffer_only_without_its_padding():
    image, kernel = random(128, 128), random(3, 3)
    actual = ops.correlate(image, kernel, device=ops.Device(limits={"max-buffer-size": 2**16}))
    assert relative_error(actual, scipy.ndimage.correlate(image.astype("f8"), kernel)) < 1e-5


def test_a_tensor_is_filtered_in_place():
    tensor, kernel = ops.Tensor.from_numpy(image := random(9, 11)), random(3, 4)
    assert ops.correlate(tensor, kernel, out=tensor) is tensor
    assert np.array_equal(tensor, ops.correlate(image, kernel))


def test_a_repeated_call_follows_a_kernel_that_has_changed():
    image, kernel = ops.Tensor.from_numpy(random(9, 11)), ops.Tensor.from_numpy(random(3, 3))
    first = ops.correlate(image, kernel).numpy()
    kernel.write(2 * kernel.numpy())
    assert np.array_equal(ops.correlate(image, kernel), 2 * first)


def test_a_lazy_array_may_be_wider_than_a_shader_counts():
    wide = dask.array.ones((3, 2**33), dtype="u1", chunks=(3, 2**25))
    assert ops.correlate(wide, np.ones((3, 3))).shape == wide.shape


def test_lists_and_empty_arrays():
    assert ops.correlate([[1, 2, 3]], np.array([[1, 10]]), "edge").tolist() == [[11, 21, 32]]
    assert ops.correlate(random(0, 4), random(3, 2)).shape == (0, 4)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("array", "kernel", "mode", "cause"),
    [
        (random(5), [1], "edge", "expected 2 or 3 axes"),
        (random(5, 5, 3), random(3, 3), "edge", "size 1 along an axis"),
        (random(5, 5), random(0, 3), "edge", "none empty"),
        (np.ones((5, 5)), [[1]], "edge", "array is float64.*astype"),
        (random(5, 5), [[1j]], "edge", "complex"),
        (random(5, 5), [[1]], "nearest", "mode is 'nearest'"),
    ],
)
def test_rejection(array, kernel, mode, cause):
    with pytest.raises(ops.ValidationError, match=f"^correlate: .*{cause}"):
        ops.correlate(array, kernel, mode)
