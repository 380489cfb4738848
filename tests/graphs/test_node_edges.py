"""Where ONNX's own tests of nodes do not look: ties, narrow types, and indices out of range."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


@pytest.mark.parametrize(
    ("attributes", "before", "after", "place", "source"),
    [("", 14, 19, 9, 6), ('<nearest_mode="round_prefer_ceil">', 20, 6, 4, 15)],
)
def test_nearest_ties_are_decided_exactly(attributes, before, after, place, source, path):
    save(path, "(float[n] x) => (y)", f'y = Resize{attributes}(x, "", "", size)', size=[after])
    assert ops.Model.load(path)(np.arange(before, dtype="f4"))[place] == source


def test_halving_an_odd_size_with_aligned_corners(path):
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", s)'
    save(path, "(float[1, 1, 9, 9] x) => (y)", body, s=np.float32([1, 1, 0.5, 0.5]))
    ramp = np.broadcast_to(np.arange(9, dtype="f4"), (1, 1, 9, 9))
    np.testing.assert_allclose(agreeing_model(path)(ramp)[0, 0, 0], np.linspace(0, 8, 4), 1e-6)


@pytest.mark.parametrize("size", [(5,), (5, 4), (2, 5, 4)])
@pytest.mark.parametrize(
    "node", ["y = AveragePool", "y = LpPool", "y = MaxPool", "y, at = MaxPool"]
)
def test_a_window_over_everything(node, size, path):
    signature = f"(float{[2, 3, *size]} x) => ({node.partition(' =')[0]})"
    agreeing_model(save(path, signature, f"{node}<kernel_shape={[*size]}>(x)"))


def test_constants_beside_a_cast_to_float32_are_not_rounded(path):
    body = "f = Cast<to=1>(x) y = Add(f, c)"
    save(path, "(float[2] x) => (float[2] y)", body, c=np.float32([4097, 2049]))
    assert ops.Model.load(path, precision="float16")(np.float32([-4096, -2048])).tolist() == [1, 1]


def test_a_cast_to_float32_is_kept_under_float16(path):
    body = "f = Cast<to=1>(x) q = Mul(f, f) m = ReduceSum(q) r = Sqrt(m) y = Div(f, r)"
    save(path, "(float[63] x) => (float[63] y)", body)
    y = ops.Model.load(path, precision="float16")(np.full(63, 300, "f4"))
    np.testing.assert_allclose(y, 63**-0.5, 1e-3)


@pytest.mark.parametrize(
    ("body", "fitting", "result", "too_large"),
    [
        ("y = Mul(x, x)", 46340, 46340**2, 46341),
        ("y = Add(x, x)", -(2**30), -(2**31), 2**30),
        ("y = Abs(x)", 1 - 2**31, 2**31 - 1, -(2**31)),
        ("y = Relu(x)", 5, 5, 2**32 + 5),
        ("y = ReduceSum(x)", 2**30 - 1, 2**31 - 2, 2**30),
        ("y = ReduceProd(x)", 46340, 46340**2, 2**16),
        ("y = Pow(x, x)", 9, 9**9, 10),
    ],
)
def test_an_int64_never_wraps_silently(body, fitting, result, too_large, path):
    model = ops.Model.load(save(path, "(int64[1, 2] x) => (int64[?, ?] y)", body))
    with pytest.raises(ops.ValidationError, match="did not fit"):
        model(np.full((1, 2), too_large))
    assert model(np.full((1, 2), fitting))[0, 0] == result


def test_an_int64_that_is_only_moved_keeps_all_bits(path):
    body = "t = Transpose(x) g = Gather(t, order) y = Concat<axis=0>(g, t)"
    save(path, "(int64[1, 2] x) => (int64[4, 1] y)", body, order=[1, 0])
    y = ops.Model.load(path)(np.array([[2**40, -(2**50)]]))
    assert y.ravel().tolist() == [-(2**50), 2**40, 2**40, -(2**50)]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Gather(x, r)", [3, 1]),
        ("GatherElements(x, r)", [3, 1]),
        ("GatherND(x, i)", [3, 1]),
        ("ScatterElements(x, r, nines)", [9, 2, 9]),
        ("ScatterND(x, i, nines)", [9, 2, 9]),
    ],
)
def test_an_index_out_of_range_is_an_error(node, expected, path):
    constants = {"x": np.float32([1, 2, 3]), "nines": np.full(2, 9, "f4"), "flat": [-1]}
    save(path, "(int64[a, b] i) => (y)", f"r = Reshape(i, flat) y = {node}", **constants)
    model = ops.Model.load(path)
    for index in 3, 7, -4, 2**31 - 1, 2**32 + 1:
        with pytest.raises(ops.ValidationError, match=r"out of range|did not fit"):
            model(np.array([[0], [index]]))
        assert model(np.array([[-1], [-3]])).tolist() == expected
    spoilt = model(np.array([[0], [7]]), on_device=True)
    assert model(np.array([[-1], [-3]]), on_device=True).numpy().tolist() == expected
    with pytest.raises(ops.ValidationError, match="out of range"):
        spoilt.numpy()


def test_an_index_is_checked_against_its_own_axis(path):
    """In the flat tensor, both would lie inside."""
    x, ones = np.zeros((3, 2), "f4"), np.ones((1, 1), "f4")
    for node in "ScatterElements<axis=1>(x, i, ones)", "GatherElements<axis=1>(x, i)":
        save(path, "(int64[1, 1] i) => (y)", f"y = {node}", x=x, ones=ones)
        with pytest.raises(ops.ValidationError, match="out of range"):
            ops.Model.load(path)(np.array([[2]]))


@pytest.mark.quick
def test_a_constant_index_out_of_range_is_refused(path):
    save(path, "(float[3] x) => (y)", "y = Gather(x, i)", i=[0, 3])
    assert "lies outside the shape (3,)" in ops.Model.validate(path).message


@pytest.mark.parametrize(
    ("length", "count"), [(1, 1), (64, 8), (65, 8), (513, 2), (9001, 5), (70, 9)]
)
@pytest.mark.parametrize("limits", [{}, {"max-storage-buffer-binding-size": 1024}], ids=str)
def test_top_k_keeps_the_first_of_equals_even_at_the_lowest_integer(length, count, limits, path):
    save(path, f"(int32[3, {length}] x) => (y, at)", "y, at = TopK(x, k)", k=[count])
    src = np.random.default_rng(0).choice(np.int32([-(2**31), 0, 5]), (3, length))
    src[0], src[2, -1], src[2, length // 2] = -(2**31), 9, 7
    expected = np.argsort(-src.astype(np.int64), kind="stable")[:, :count]
    found = ops.Model.load(path, ops.Device(limits=limits)).run({"x": src})["at"]
    np.testing.assert_array_equal(found, expected)
