"""Python's operators on a Tensor, `astype` and indexing, against NumPy."""

import operator
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import wgpu_ops as ops
from benchmarks.ours import bound_call
from benchmarks.workloads.call_table import CALLS
from benchmarks.workloads.calls import Node
from tests.support import assert_same_bits, random, random_bits

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod"]
ORDER = ["lt", "le", "gt", "ge", "eq", "ne"]
on_device = ops.Tensor.from_numpy


def assert_gives(actual, expected):
    assert isinstance(actual, ops.Tensor)
    np.testing.assert_allclose(actual.numpy(), expected, 1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int8"])
@pytest.mark.parametrize("name", ARITHMETIC + ORDER)
def test_with_tensors_and_numbers(name, dtype):
    function = getattr(operator, name)
    x, y = np.array([[-100], [-3], [2], [7]], dtype), np.array([-2, 2, 4], dtype)
    for first, second in (x, y), (x, 2), (3, y):
        expected = function(first, second)
        operands = (each if isinstance(each, int) else on_device(each) for each in (first, second))
        assert_gives(
            function(*operands), np.float32(expected) if expected.dtype == "f8" else expected
        )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_floor_division_by_zero(dtype):
    x = np.array([-3, 0, 3], dtype)
    with np.errstate(all="ignore"):
        assert_gives(on_device(x) // 0, x // 0)


def test_powers_signs_logic_and_products():
    x = random(3, 4)
    tensor = on_device(x)
    assert_gives(tensor**2, x**2)
    assert_gives(2 ** -abs(tensor), 2 ** -abs(x))
    assert_gives((tensor > 0) & ~(tensor > 1) | (tensor < -1), (x > 0) & ~(x > 1) | (x < -1))
    assert_gives(on_device(np.uint8([1, 200])) * 0.5, np.float32([0.5, 100]))
    assert_gives(tensor @ on_device(np.eye(4, dtype="f4")), x)


@pytest.mark.parametrize("other", [np.arange(1.0, 4), np.float64(2), np.float32(2), np.int64(2)])
@pytest.mark.parametrize("name", ARITHMETIC + ORDER)
def test_numpys_operands_give_numpys_results(name, other):
    function, x = getattr(operator, name), random(2, 3)
    for actual, expected in [
        (function(on_device(x), other), function(x, other)),
        (function(other, on_device(x)), function(other, x)),
    ]:
        assert type(actual) is np.ndarray
        assert_same_bits(actual, expected)


def test_equality_is_elementwise_and_the_hash_is_identity():
    x, labels = on_device(np.float32([5, 6, np.nan])), on_device(np.uint8([1, 2, 0]))
    assert (x * (labels == 1)).numpy()[:2].tolist() == [5, 0]
    assert ops.sum(labels != 0).numpy() == 2
    assert (x == x).numpy().tolist() == [True, True, False]
    assert ((labels > 0) != (x > 5)).numpy().tolist() == [True, False, False]
    assert (x == None, x != "5") == (False, True)  # noqa: E711
    twin = on_device(x.numpy())
    assert [{x: 1, twin: 2}[each] for each in (x, twin)] == [1, 2]


def test_every_tensor_has_numpys_truth():
    tensor = on_device(np.float32([0]))
    zeros = [tensor, ops.mean(tensor), ops.argmax(tensor, 0), tensor @ tensor, ops.sub(tensor, 0)]
    assert not any(zeros)
    assert all(each + 1 for each in zeros)
    for shape in (2,), (0,):
        with pytest.raises(ValueError, match="ambiguous"):
            bool(on_device(random(*shape)))
    assert not tensor > 0
    assert tensor >= 0
    mask = on_device(np.float32([0, 9])) > 5
    assert mask[1]
    assert ops.amax(mask)
    assert not any([mask[0], mask[0].reshape(1), tensor.astype(bool), ops.amin(mask)])
    with pytest.raises(ValueError, match="ambiguous"):
        bool(on_device(random(2)) > 0)


TYPES = ["bool", "uint8", "int16", "int32", "int64", "float16", "float32"]


@pytest.mark.parametrize("before", [*TYPES, "float64"])
def test_astype(before):
    x = np.array([0, 0.6, 1, 2.5, 127.9]).astype(before)
    for after in ["float16", "float32", before] if before == "float64" else TYPES:
        assert_same_bits(on_device(x).astype(after).numpy(), x.astype(after))


@pytest.mark.parametrize(
    "key",
    [0, -1, np.int64(1), (), np.s_[:, 0], np.s_[..., None, ::-2], np.s_[1, 2, -4], np.s_[5:, 1:]],
    ids=str,
)
def test_indexing(key):
    x = random(2, 3, 4)
    part = on_device(x)[key]
    assert_gives(part, x[key])
    assert part.ndim == x[key].ndim


@pytest.mark.parametrize(
    "write",
    [
        lambda row, a: row.write(a),
        lambda row, a: row.reshape(-1).write(a.ravel()),
        lambda row, a: ops.add(a, 1.0, out=row),
        lambda row, a: ops.correlate(a, [[1]], out=row),
        lambda row, a: ops.scatter(row, 1, [0], out=row),
        lambda row, a: ops.Activate().configure(on_device(a), row, "relu"),
    ],
)
def test_a_write_that_would_not_reach_the_indexed_tensor_is_refused(write):
    batch, a = on_device(np.zeros((2, 3, 4), "f4")), random(3, 4)
    with pytest.raises(ops.ValidationError, match="comes from indexing"):
        write(batch[0], a)
    write(batch[0].astype("float32"), a)
    ops.scatter(batch, a[np.newaxis], [0], out=batch)
    assert_same_bits(batch.numpy(), np.stack([a, np.zeros_like(a)]))


@pytest.mark.parametrize(
    ("use", "error", "cause"),
    [
        (lambda x: x[2], IndexError, "out of bounds"),
        (lambda x: x[[0, 1]], ops.ValidationError, "use gather"),
        (lambda x: x[x > 0], ops.ValidationError, "for a mask where"),
        (lambda x: x + x[:, 1:], ops.ValidationError, "do not broadcast"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x & x, ops.ValidationError, "floats have no bits"),
        (lambda x: (x > 0) + (x > 1), ops.ValidationError, "booleans have no arithmetic"),
        (lambda x: x.astype("uint8") + 300, ops.ValidationError, "300 does not fit uint8"),
        (lambda x: x.astype("float64"), ops.ValidationError, "float64"),
        (lambda x: ops.where(True, 1, x), ops.ValidationError, "Python's True"),
        (lambda x: x == [0, 1, 2], TypeError, "not a list"),
        (lambda x: x != range(3), TypeError, "not a range"),
        (lambda x: x == Fraction(1), TypeError, "not a Fraction"),
        (list, TypeError, "not iterable"),
    ],
)
def test_bad_uses_name_their_cause(use, error, cause):
    with pytest.raises(error, match=cause):
        use(on_device(random(2, 3)))


@pytest.mark.parametrize("dtype", ["uint64", "int64", "float64", "complex64"])
def test_astype_in_its_own_type_copies_every_bit(dtype):
    x = random_bits((2, 3), dtype)
    for key in 0, (1, 2):
        assert_same_bits(on_device(x)[key].astype(dtype).numpy(), np.asarray(x[key]))


def test_a_call_is_not_mistaken_for_an_earlier_one_with_equal_arguments():
    integers, ones = ops.Tensor.from_numpy(np.int32([3])), ops.Tensor.from_numpy(np.float32([1]))
    assert [(integers + one).dtype for one in (1, 1.0, 1)] == [np.int32, np.float32, np.int32]
    padded = [ops.pad(ones, 1, value=zero).numpy()[0] for zero in (0.0, -0.0)]
    assert np.signbit(padded).tolist() == [False, True]
    amounts = [[1, 1]]
    assert ops.pad(ones, amounts).shape == (3,)
    amounts[0][1] = 2
    assert ops.pad(ones, amounts).shape == (4,)
    image = np.ones((1, 2, 2, 1), "f4")
    ops.conv2d(image, image.reshape(2, 2, 1, 1), groups=1)
    with pytest.raises(ops.ValidationError, match="groups"):
        ops.conv2d(image, image.reshape(2, 2, 1, 1), groups=1.0)


def test_a_repeated_call_follows_its_operands_and_options(device):
    """Equal calls share what the first has set up, such as a convolution's packed weights."""
    src, weights = (
        ops.Tensor.from_numpy(np.ones(shape, np.float32), device=device)
        for shape in ((1, 2, 2, 4), (1, 1, 4, 20))
    )
    first = ops.conv2d(src, weights)
    weights.write(np.full(weights.shape, 2, np.float32))
    second, third = ops.conv2d(src, weights), ops.conv2d(src, -weights)
    assert [each.numpy().mean() for each in (first, second, third)] == [4, 8, -8]
    assert [np.signbit(ops.pad(src, 1, value=x).numpy().flat[0]) for x in (0.0, -0.0)] == [0, 1]


def test_a_repeated_call_follows_the_axis_of_a_quantisation(device):
    for axis, expected in (0, [[1, 1], [2, 2]]), (1, [[1, 2], [1, 2]]):
        src = ops.Tensor.from_numpy(
            np.ones((2, 2), "i1"), ops.Quantization([1, 2], axis=axis), device
        )
        assert ops.dequantize(src).numpy().tolist() == expected


@pytest.mark.parametrize(
    "call",
    [
        x
        for x in CALLS
        if x.is_on_host and (x.size, x.dtype, x.images) == ("small", "float32", 0)
        if not isinstance(x.row.ours, Node)
    ],
    ids=lambda call: call.row_name,
)
def test_a_call_on_tensors_gives_what_it_gives_on_arrays(call):
    arrays = call.arrays()
    on_tensors = bound_call(replace(call, is_on_host=False), arrays)
    expected = bound_call(call, arrays)()
    for _ in range(2):
        np.testing.assert_array_equal(on_tensors(), expected)
