"""Tensors, and arrays as users have them."""

import pickle

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import random, spying_on
from wgpu_ops.core.arrays import converted

pytestmark = pytest.mark.driver

SRC, WEIGHTS = random(2, 5, 6, 3), random(3, 3, 3, 2)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", "f8", "c16"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 7)])
def test_round_trip(dtype, shape):
    array = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    np.testing.assert_array_equal(ops.Tensor.from_numpy(array).numpy(), array, strict=True)


@pytest.mark.parametrize("size", [2**20, 2**20 + 1, 2**24, 2 * 2**26 + 2**24 + 3])
def test_large_round_trip(size):
    array = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    assert np.array_equal(ops.Tensor.from_numpy(array).numpy(), array)


def test_many_small_uploads_before_one_submission():
    arrays = [random(25_000, seed=seed) for seed in range(40)]
    tensors = [ops.Tensor.from_numpy(array) for array in arrays]
    assert all(map(np.array_equal, tensors, arrays))


@pytest.mark.parametrize("size", [8, 2**20])
def test_write_is_done_with_the_array_and_numpy_gives_a_copy(size):
    array = np.ones(size, np.float32)
    tensor = ops.Tensor.from_numpy(array)
    array[:] = 2
    tensor.numpy()[:] = 3
    assert np.all(np.asarray(tensor) == 1)


class Parameter:
    """Behaves as a torch tensor that requires a gradient does."""

    def __init__(self, array):
        self.detach = lambda: array

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")


def memory_mapped(array, folder):
    np.save(folder / f"{array.size}.npy", array)
    return np.load(folder / f"{array.size}.npy", mmap_mode="r")


FORMS = {
    "strided": lambda array, _: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array, _: array[::-1].copy()[::-1],
    "fortran": lambda array, _: np.asfortranarray(array),
    "read-only": lambda array, _: np.broadcast_to(array, array.shape),
    "byte-swapped": lambda array, _: array.astype(array.dtype.newbyteorder()),
    "unaligned": lambda a, _: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "memory-mapped": memory_mapped,
    "list": lambda array, _: array.tolist(),
    "list of arrays": lambda array, _: list(array),
    "nothing masked": lambda array, _: np.ma.array(array),
    "parameter": lambda array, _: Parameter(array),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_gives_the_same_result(form, tmp_path):
    src, weights = SRC.copy(), WEIGHTS.copy()
    actual = ops.conv2d(FORMS[form](src, tmp_path), FORMS[form](weights, tmp_path))
    np.testing.assert_array_equal(actual, ops.conv2d(SRC, WEIGHTS), strict=True)
    assert np.array_equal(src, SRC)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("bias", "cause"),
    [
        ([[1], [2, 3]], "bias cannot be read as an array"),
        (["1", "2"], "expected an array of numbers"),
        ([1j, 2], "complex"),
        ([1e300, 2], "holds 1e.300, which float32 cannot hold"),
        (np.ma.array(np.float32([1, 2]), mask=[0, 1]), r"bias.filled\(value\)"),
        (np.array([1.0, 2.0]), r"bias is float64.*astype"),
    ],
)
def test_ambiguous_data_is_refused(bias, cause):
    with pytest.raises(ops.ValidationError, match=f"DirectConv2d: .*{cause}"):
        ops.conv2d(SRC, WEIGHTS, bias)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros(3, np.uint8), r"shape \(3,\); expected \(2,\)"),
        (np.zeros(2, np.int64), r"astype\('uint8'\)"),
        ([1, 256], "holds 256"),
        ([1, 0.5], "holds 0.5"),
        (None, "array is None"),
    ],
)
def test_bad_write_loses_nothing(data, cause):
    tensor = ops.Tensor.empty(ops.TensorInfo(2, "uint8"))
    tensor.write([7, 8])
    with pytest.raises(ops.ValidationError, match=cause):
        tensor.write(data)
    assert tensor.numpy().tolist() == [7, 8]


@pytest.mark.quick
def test_arrays_in_a_list_keep_their_type_and_mask():
    with pytest.raises(ops.ValidationError, match="src is float64"):
        ops.conv2d([SRC[0].astype(np.float64)], WEIGHTS)
    with pytest.raises(ops.ValidationError, match="masked"):
        ops.conv2d([np.ma.masked_less(SRC[0], 0)], WEIGHTS)


@pytest.mark.parametrize(("dtype", "data"), [("u8", [2**63 + 1, 1]), ("i8", [2**53 + 1, 1.0])])
def test_large_integers_in_a_list_are_exact(dtype, data):
    tensor = ops.Tensor.empty(ops.TensorInfo(2, dtype))
    tensor.write(data)
    assert tensor.numpy().tolist() == data


def test_pickling_names_the_remedy():
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        pickle.dumps(ops.Tensor.from_numpy(SRC))


def test_reshape_is_a_view():
    tensor = ops.Tensor.from_numpy(np.zeros((2, 3), np.int8), ops.Quantization(0.5, 3))
    view = tensor.reshape((-1, 2))
    view.write([[1, 2], [3, 4], [5, 6]])
    assert tensor.numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert view.info == ops.TensorInfo((3, 2), np.int8, ops.Quantization(0.5, 3))
    with pytest.raises(ops.ValidationError, match="cannot become"):
        tensor.reshape((4, 2))


def test_repr_does_not_wait(device):
    tensor = ops.Tensor.from_numpy(SRC)
    with spying_on("submit") as submit:
        assert repr(tensor) == f"<Tensor (2, 5, 6, 3) float32 on {device.adapter.name}>"
    assert not submit.called


@pytest.mark.quick
def test_equal_descriptions_are_equal_however_they_are_spelt():
    assert len({ops.TensorInfo([np.int64(2)], ">f4"), ops.TensorInfo(2, np.float32)}) == 1
    assert ops.Quantization(np.array([1, 2])) == ops.Quantization([1.0, 2.0], np.uint8(0))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ops.TensorInfo((-1,), "f4"), "at least 0"),
        (lambda: ops.TensorInfo((1.5,), "f4"), "integers"),
        (lambda: ops.TensorInfo((1,) * 9, "f4"), "the most is 8"),
        (lambda: ops.TensorInfo((1,), "U4"), "dtype"),
        (lambda: ops.TensorInfo((1,), "float33"), "dtype"),
        (lambda: ops.TensorInfo((1,), None), "dtype"),
        (lambda: ops.TensorInfo((1,), "f4", ops.Quantization(1)), "holds integers"),
        (lambda: ops.TensorInfo((1,), "u1", ops.Quantization(1, -1)), "does not fit"),
        (lambda: ops.TensorInfo({2, 3}, "f4"), "integers"),
        (lambda: ops.TensorInfo((0, 2**31, 2**31), "f4"), "too large"),
        (lambda: ops.TensorInfo((1,), "f4,,"), "dtype"),
        (lambda: ops.Quantization([1, [2, 3]]), "positive"),
        (lambda: ops.Quantization(0), "positive"),
        (lambda: ops.Quantization([1, np.nan]), "positive"),
        (lambda: ops.Quantization(1, 0.5), "an integer"),
        (lambda: ops.Tensor.empty((2, 3)), "expected a TensorInfo"),
        (lambda: ops.Tensor.empty(ops.TensorInfo(2**58, "u1")), "max-buffer-size"),
        (lambda: ops.Tensor.from_numpy(SRC, ops.default_device()), "expected a Quantization"),
    ],
)
def test_bad_descriptions(make, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        make()


@pytest.mark.parametrize("special", [0, 65519, -np.inf, np.nan, 65520, -1e9])
def test_a_large_array_is_narrowed_as_a_small_one_is(special):
    array = random(1100, 1000).T
    array[5, 7] = special
    if special in (65520, -1e9):
        with pytest.raises(ops.ValidationError, match="float16 cannot hold"):
            converted("it", array, np.dtype("f2"))
    else:
        narrow = converted("it", array, np.dtype("f2"))
        np.testing.assert_array_equal(narrow, array.astype("f2"), strict=True)


def test_a_large_array_may_underflow_where_numpy_is_set_to_raise():
    with np.errstate(all="raise"):
        assert not converted("it", np.full(2**21, 1e-9, "f4"), np.dtype("f2")).any()
