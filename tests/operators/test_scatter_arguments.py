"""What scatter takes, and what it refuses."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.support import assert_same_bits, random_bits

GRID = np.zeros((2, 3), np.int16)


@pytest.mark.parametrize(
    ("src", "updates", "indices", "options", "expected"),
    [
        (None, 1, np.uint8([2, 0, 2]), {"shape": (3,)}, np.int32([1, 0, 2])),
        (None, 0.5, [2, 2], {"shape": 3}, np.float32([0, 0, 1])),
        (None, np.uint8([200, 200]), [0, 0], {"shape": 1}, np.uint8([144])),
        ([1, 2], [0.5], [1], {}, np.float32([1, 2.5])),
        ([1, 2], np.int8([3]), [1], {}, np.int8([1, 5])),
        (GRID, [5, 6], ([0, 1], [2, 0]), {}, np.int16([[0, 0, 5], [6, 0, 0]])),
        (GRID, 1, ([[0], [1]], (0, 2)), {}, np.int16([[1, 0, 1], [1, 0, 1]])),
        (
            GRID,
            1,
            (np.uint64([1]), np.int8([-1])),
            {"negative": "wrap"},
            np.int16([[0] * 3, [0, 0, 1]]),
        ),
        (GRID, 7, (1, 0), {}, np.int16([[0, 0, 0], [7, 0, 0]])),
        (GRID, [1, 2, 3], (1,), {}, np.int16([[0, 0, 0], [1, 2, 3]])),
        (GRID, [1, 2, 3], 1, {}, np.int16([[0, 0, 0], [1, 2, 3]])),
        (GRID, 7, [[1, 0]], {}, np.int16([[0, 0, 0], [7, 0, 0]])),
        (GRID, 7, [], {}, GRID),
        ([0, 0], 7, [np.uint64(1), 2**63, -1], {"skip_invalid": True}, np.int32([0, 7])),
        (GRID.astype(">i2"), 7, np.array([[9, 0], [0, -1]], ">i8"), {"skip_invalid": True}, GRID),
        (GRID[:0], 7, [], {}, GRID[:0]),
    ],
)
def test_forms_of_arguments(src, updates, indices, options, expected):
    assert_same_bits(ops.scatter(src, updates, indices, "add", **options), expected)


def test_kind_of_result_and_untouched_input():
    src, updates = ops.Tensor.from_numpy(np.int32([1, 2])), ops.Tensor.from_numpy(np.int32([5]))
    assert type(ops.scatter(src, 5, [0])) is ops.Tensor
    assert type(ops.scatter(None, updates, [0], shape=2)) is ops.Tensor
    assert type(ops.scatter([1, 2], updates, [0])) is np.ndarray
    assert src.numpy().tolist() == [1, 2]


def test_a_tuple_of_tensors_is_refused_rather_than_downloaded():
    with pytest.raises(ops.ValidationError, match="one Tensor"):
        ops.scatter(GRID, 1, (ops.Tensor.from_numpy([0]), [1]))


def test_indices_on_the_device_are_skipped_not_checked():
    assert ops.scatter([1, 2], 5, ops.Tensor.from_numpy([2, -1, 0])).tolist() == [5, 2]


@pytest.mark.parametrize(
    ("src", "updates", "indices", "options", "cause"),
    [
        (GRID, 1, [[0, 3]], {}, "holds 3, which is out of range for axis 1 of size 3"),
        (GRID, 1, [-1], {}, "negative='wrap'"),
        (GRID, 1, [-3], {"negative": "wrap"}, "holds -3.* Pass skip_invalid=True"),
        (GRID, 1, [2**32], {}, "holds 4294967296"),
        (GRID, 1, (np.uint64([2**64 - 1]), [0]), {"negative": "wrap"}, "out of range"),
        (GRID, 1, [0.0], {}, "expected an integer type"),
        (GRID, 1, GRID == 0, {}, "argwhere"),
        (GRID, 1, ([True], [0]), {}, "nonzero"),
        (GRID, 1, ([0, 1], [0, 1, 2]), {}, "don't match"),
        (GRID, 1, (np.zeros((2**20, 1), int), np.zeros(2**20, int)), {}, "the most is"),
        (GRID, 0.5, [0], {}, "int16 cannot hold"),
        (None, 2**31, [0], {"shape": 1}, "int32 cannot hold"),
        (None, np.ones(1), [0], {"shape": 1}, r"updates is float64.*astype\('float32'\)"),
        (None, 1, [0], {}, "Give shape="),
        (GRID, 1, [0], {"shape": 4}, "but src has"),
        (GRID, None, [0], {}, "updates is None"),
        (GRID, 1, [0], {"skip_invalid": "yes"}, "True or False"),
    ],
)
def test_function_refuses(src, updates, indices, options, cause):
    with pytest.raises(ops.ValidationError, match=f"^Scatter: .*{cause}"):
        ops.scatter(src, updates, indices, **options)


VALID = {
    "src": ((4, 3), "f4"),
    "updates": ((5, 3), "f4"),
    "indices": ((5, 1), "i4"),
    "dst": ((4, 3), "f4"),
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src": None}, "set zero_initialization"),
        ({"src": None, "dst": None, "zero_initialization": True}, "shape is unknown"),
        ({"updates": None}, "updates is None"),
        ({"indices": None}, "indices is None"),
        ({"dst": ((3, 4), "f4")}, "dst is TensorInfo((3, 4)"),
        ({"dst": ((4, 3), "i4")}, "dst is TensorInfo((4, 3), 'int32')"),
        ({"src": ((4, 3), "i8")}, "src is int64"),
        ({"src": ((4, 3), "u1", ops.Quantization(1))}, "src is quantised"),
        ({"updates": ((5, 3), "f2")}, "updates is float16; expected float32"),
        ({"indices": ((5, 1), "f4")}, "indices is float32"),
        ({"indices": ((5, 3), "i4")}, "tuples of 3 numbers; expected 1 to 2"),
        ({"indices": ((5, 0), "i4")}, "tuples of 0 numbers"),
        ({"updates": ((6, 3), "f4")}, "expected (5, 3)"),
        ({"updates": ((5, 2), "f4")}, "expected (5, 3)"),
        ({"updates": ((5,), "f4")}, "expected (5, 3)"),
        ({"indices": ((2**31, 1), "i4"), "updates": ((), "f4")}, "the most is"),
        ({"function": "mean"}, "function is 'mean'"),
        ({"negative": "clip"}, "negative is 'clip'"),
        ({"deterministic": None}, "deterministic is None"),
    ],
)
def test_rejection_leaves_dst_untouched(change, cause):
    *inputs, described = (change.get(name, valid) for name, valid in VALID.items())
    before = described and random_bits(*described)
    dst = described and ops.Tensor.from_numpy(before)
    info = ops.ScatterInfo(**{name: value for name, value in change.items() if name not in VALID})
    arguments = [*(each and ops.TensorInfo(*each) for each in inputs), dst, info]
    status = ops.Scatter.validate(*arguments)
    assert cause in status.message
    with pytest.raises(ops.ValidationError) as raised:
        ops.Scatter().configure(*arguments)
    assert str(raised.value) == status.message
    if dst is not None:
        assert_same_bits(dst.numpy(), before)


def test_dst_may_not_be_updates_or_indices():
    src, other = (ops.Tensor.from_numpy(np.int32([0, 1])) for _ in range(2))
    assert "memory with updates" in ops.Scatter.validate(src, src, other, src).message
    assert "memory with indices" in ops.Scatter.validate(src, other, src, src).message
