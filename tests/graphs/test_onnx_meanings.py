"""Rounding, NaN, float64 and initializers mean what they do in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import onnx_runtime, save
from tests.support import assert_same_bits, random

TIMES = np.array([1.7e9 + 1, 1.7e9 + 30])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def assert_as_in_onnx_runtime(path, **inputs):
    (expected,), (actual,) = onnx_runtime(path, inputs), ops.Model.load(path).run(inputs).values()
    np.testing.assert_array_equal(actual, expected, strict=True)
    return actual


@pytest.mark.driver
@pytest.mark.parametrize(("scale", "zero"), [(2, np.uint8(0)), (0.3, np.int8(-3))])
def test_quantize_linear_rounds_ties_to_even(path, scale, zero):
    save(path, "(float[n] x) => (y)", "y = QuantizeLinear(x, s, z)", s=np.float32(scale), z=zero)
    halves = np.arange(-601, 601, dtype="f4") * np.float32(scale / 2)
    assert_as_in_onnx_runtime(path, x=np.concatenate([halves, 100 * random(1000)]))
    if scale == 2:
        assert ops.Model.load(path)(np.float32([1, 3, 5, 7])).tolist() == [0, 2, 2, 4]


@pytest.mark.driver
@pytest.mark.parametrize("scale", [2, 4, 37.3])
def test_a_quantised_convolution_rounds_once_and_to_even(path, scale):
    constants = {"one": np.float32(1), "zero": np.uint8(0), "s": np.float32(scale)}
    body = "y = QLinearConv(x, one, zero, w, one, zero, s, zero)"
    save(path, "(uint8[1,1,16,16] x) => (y)", body, w=np.uint8([[[[1]]], [[[3]]]]), **constants)
    assert_as_in_onnx_runtime(path, x=np.arange(256, dtype="u1").reshape(1, 1, 16, 16))


@pytest.mark.driver
@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_cast_to_float16_rounds(path, precision):
    save(path, "(float[n] x) => (float[] y)", "h = Cast<to=10>(x) y = Cast<to=1>(h)")
    halves = np.arange(2**16, dtype="u2").view("f2").astype("f4")
    halves = np.sort(halves[np.isfinite(halves)])
    ties = (halves[1:] + halves[:-1]) / 2
    special = np.float32([2049, 65519.99, 65520, -1e30, 1e-30, np.inf, np.nan])
    x = np.concatenate([special, halves, ties, np.nextafter(ties, np.float32(0))])
    with np.errstate(over="ignore"):
        expected = x.astype("f2").astype("f4")
    np.testing.assert_array_equal(ops.Model.load(path, precision=precision)(x), expected)
    save(path, "(int32[n] x) => (int32[] y)", "h = Cast<to=10>(x) y = Cast<to=6>(h)")
    assert ops.Model.load(path, precision=precision)(np.int32([2049])).tolist() == [2048]


def test_attention_with_a_cast_of_its_weights_is_still_one_kernel(path):
    body = "s = MatMul(q, k) f = Cast<to=1>(s) p = Softmax(f) h = Cast<to=10>(p) y = MatMul(h, v)"
    save(path, "(float16[2,8,4] q, float16[2,4,8] k, float16[2,8,4] v) => (y)", body)
    shapes = {"q": (2, 8, 4), "k": (2, 4, 8), "v": (2, 8, 4)}
    inputs = {name: random(*shape).astype("f2") for name, shape in shapes.items()}
    model = ops.Model.load(path)
    with model.device.profile() as profile:
        y = model.run(inputs)["y"]
    assert "Attention" in [run.name for run in profile.operators]
    np.testing.assert_allclose(y, onnx_runtime(path, inputs)[0], atol=1e-2)


@pytest.mark.driver
@pytest.mark.parametrize("kind", ["Sin", "Cos", "Tan"])
def test_angles_of_any_size(path, kind):
    save(path, "(float[n] x) => (y)", f"y = {kind}(x)")
    x = np.float32([1e7, 8192, 8192.001, 3.4e38, *np.geomspace(1e3, 1e38, 5000)])
    x = np.concatenate([x, -x])
    expected = getattr(np, kind.lower())(np.float64(x))
    np.testing.assert_allclose(ops.Model.load(path)(x), expected, 2e-6, 1e-7)


@pytest.mark.driver
@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("dtype", ["bool", "float"])
def test_attention_with_a_mask_keeps_nan_and_gives_zeros_without_keys(path, dtype, is_fused):
    inputs = ", ".join(f"float[1,1,4,8] {name}" for name in "qkv") + f", {dtype}[4,4] mask"
    outputs = "y" if is_fused else "y, weights"
    body = 'y, "", "", weights = Attention<qk_matmul_output_mode=3>(q, k, v, mask)'
    model = ops.Model.load(save(path, f"({inputs}) => ({outputs})", body, opset=23))
    keep = np.tri(4, k=-1, dtype=bool)
    given = {name: random(1, 1, 4, 8, seed=n) for n, name in enumerate("qkv")}
    given["mask"] = keep if dtype == "bool" else np.where(keep, 0, -np.inf).astype("f4")
    y = model.run(given)["y"][0, 0]
    assert not y[0].any()
    np.testing.assert_allclose(y[1], given["v"][0, 0, 0], 1e-6)
    given["k"][0, 0, 1, 0] = np.nan
    assert np.isnan(model.run(given)["y"]).all()


@pytest.mark.driver
@pytest.mark.parametrize("count", [6, 6000])
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("function", ["max", "min"])
@pytest.mark.parametrize("kind", ["ScatterElements", "ScatterND"])
def test_a_scatter_keeps_nan(path, kind, function, dtype, count):
    indices = np.arange(count) % 3
    body = f'y = {kind}<reduction="{function}">(x, i, u)'
    tuples = indices[:, np.newaxis] if kind == "ScatterND" else indices
    save(path, f"({dtype}[5] x, {dtype}[n] u) => (y)", body, i=tuples)
    model = ops.Model.load(path, precision="float32" if dtype == "float" else dtype)
    x, updates = np.array([0, np.nan, 0, 7, np.nan], model.inputs[0].dtype), random(count)
    updates[3] = np.nan
    expected, updates = x.copy(), updates.astype(x.dtype)
    with np.errstate(invalid="ignore"):
        getattr(np, f"{function}imum").at(expected, indices, updates)
    np.testing.assert_array_equal(model.run({"x": x, "u": updates})["y"], expected)


def test_the_mean_of_integers(path):
    save(path, "(int32[2, 3] x) => (y)", "y = ReduceMean(x, last)", last=[1])
    assert_as_in_onnx_runtime(path, x=np.int32([[1, 2, 5], [-1, -2, -5]]))


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(double[2] x) => (double[] y)", "y = Sub(x, start)"),
        ("(double[n] x) => (bool[] y)", "y = Greater(x, start)"),
        ("(double[2] x) => (int64[] y)", "y = Cast<to=7>(x)"),
        ("(int64[2] x) => (double[] y)", "y = Cast<to=11>(x)"),
        ("(int64[2] x) => (double[] y)", "zero = Sub(x, x) y = Gather(times, zero)"),
    ],
)
def test_float64_is_narrowed_only_on_request(path, signature, body):
    save(path, signature, body, start=np.float64(1.7e9), times=TIMES)
    model = ops.Model.load(path, precision="float32")
    x = TIMES.astype(model.inputs[0].dtype)
    np.testing.assert_allclose(model(x), onnx_runtime(path, {"x": x})[0], atol=32)
    with pytest.raises(ops.ValidationError, match=r"float64.*precision='float32'"):
        ops.Model.load(path)(x)
    with pytest.raises(ops.ValidationError, match="float64"):
        ops.InferenceSession(path).run(None, {"x": x})


@pytest.mark.parametrize(
    "body", ["y = Concat<axis=0>(x, x)", "f = Cast<to=1>(x) n = Neg(f) y = Cast<to=11>(n)"]
)
def test_float64_that_is_moved_or_cast_by_the_model_needs_no_request(path, body):
    assert_as_in_onnx_runtime(save(path, "(double[2] x) => (double[] y)", body), x=TIMES)


def test_an_initializer_among_the_inputs_is_a_default(path):
    save(path, "(float[2] x, float[2] bias) => (y)", "y = Add(x, bias)", bias=np.float32([1, 2]))
    session, x = ops.InferenceSession(path), np.float32([10, 20])
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_overridable_initializers()] == ["bias"]
    for inputs in {"x": x}, {"x": x, "bias": x}, {"x": x, "bias": -x}, {"x": x}:
        assert_same_bits(session.run(None, inputs)[0], assert_as_in_onnx_runtime(path, **inputs))


def with_sparse(path, indices, shape=(2, 3), is_constant=False):
    model = onnx.load(save(path, "(float[2, 3] x) => (y)", "y = Add(x, s)"))
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "s")
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(indices), shape)
    if is_constant:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["s"], sparse_value=sparse)
        )
    else:
        model.graph.sparse_initializer.append(sparse)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(path, indices, is_constant):
    with_sparse(path, np.array(indices), is_constant=is_constant)
    assert assert_as_in_onnx_runtime(path, x=np.zeros((2, 3), "f4")).tolist() == [
        [0, 5, 0],
        [0, 0, 7],
    ]


@pytest.mark.quick
def test_a_sparse_tensor_that_is_huge_or_damaged_is_refused(path):
    huge = with_sparse(path, np.array([1, 5]), (2**20, 2**20))
    assert "raise max_folded_gib" in ops.Model.validate(huge).message
    assert "cannot be unpacked" in ops.Model.validate(with_sparse(path, np.array([1, 6]))).message


def test_a_session_takes_the_calls_that_choose_providers(path):
    session = ops.InferenceSession(save(path, "(float[1] x) => (y)", "y = Neg(x)"))
    session.set_providers(["CPUExecutionProvider"], [{}])
    session.disable_fallback()
    session.enable_fallback()
    assert [*session.get_provider_options()] == session.get_providers()
    assert session.run(None, {"x": np.float32([2])})[0].tolist() == [-2]


def test_a_float_that_is_widened_only_to_test_for_infinity_runs(path):
    save(path, "(float[2] x) => (bool[2] y)", "wide = Cast<to=11>(x) y = IsInf(wide)")
    assert ops.Model.load(path)(np.float32([np.inf, 3e38])).tolist() == [True, False]
    save(path, "(double[2] x) => (bool[2] y)", "y = IsInf(x)")
    with pytest.raises(ops.ValidationError, match="float64"):
        ops.Model.load(path)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("other = Cast<to=11>(z) y = Less(wide, other)", [True, False]),
        ("half = Constant<value=double {0.5}>() y = Greater(wide, half)", [False, True]),
        ("y = Cast<to=9>(wide)", [False, True]),
    ],
)
def test_a_widened_float_can_be_compared(path, nodes, expected):
    save(path, "(float[2] x, float[2] z) => (bool[2] y)", f"wide = Cast<to=11>(x) {nodes}")
    inputs = {"x": np.float32([0, 0.50000006]), "z": np.float32([1e-30, 0.50000006])}
    assert ops.Model.load(path).run(inputs)["y"].tolist() == expected


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Less(wide, z)",
        "tenth = Constant<value=double {0.1}>() y = Greater(wide, tenth)",
        "square = Mul(wide, wide) y = Less(square, wide)",
    ],
)
def test_a_comparison_that_needs_the_digits_of_float64_is_refused(path, nodes):
    save(path, "(float[2] x, double[2] z) => (bool[2] y)", f"wide = Cast<to=11>(x) {nodes}")
    with pytest.raises(ops.ValidationError, match="float64"):
        ops.Model.load(path)


@pytest.mark.parametrize("repeats", [[2, 3], [1, 2, 1, 3], [2, 1, 2, 2, 3, 1, 2], [2, 0]])
def test_tile_repeats_any_number_of_axes(path, repeats):
    shape = [3, 1, 2, 5, 1, 2, 3][: len(repeats)]
    save(path, f"(float{shape} x) => (y)", "y = Tile(x, repeats)", repeats=repeats)
    assert_as_in_onnx_runtime(path, x=random(*shape))
