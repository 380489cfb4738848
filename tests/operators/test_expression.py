"""Expressions, through the elementwise kernel, against NumPy."""

import numpy as np
import pytest
import scipy.special

import wgpu_ops as ops
from tests.support import assert_keeps_limits, dispatches, random_bits
from wgpu_ops.core.plan import Target
from wgpu_ops.kernels.activation import DEFAULTS
from wgpu_ops.kernels.elementwise import ElementwiseOp
from wgpu_ops.kernels.expression import SIGNATURES, Expression

pytestmark = pytest.mark.driver

X, Y = Expression.input("x"), Expression.input("y")
VALUES = {
    "f": np.float32([np.nan, -np.inf, -2.75, -0.0, 0, 0.5, 3, np.inf]),
    "i": np.int32([-(2**31), -7, -1, 0, 1, 3, 2**24 + 1, 2**31 - 1]),
    "?": np.array([False, True]),
}
REFERENCES = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "less": np.less,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "floor": np.floor,
    "round": np.round,
    "is_nan": np.isnan,
    "is_finite": np.isfinite,
    "where": np.where,
    "to_float": np.float32,
    "rounded": np.positive,
}
# Each within so many units in the last place.
MATHEMATICS = {
    "exp": (np.exp, 6),
    "expm1": (np.expm1, 10),
    "log": (np.log, 6),
    "log1p": (np.log1p, 6),
    "erf": (scipy.special.erf, 10),
}
ANGLES = {"sin": np.sin, "cos": np.cos}
PAIRS = {"pow": np.power, "atan2": np.arctan2, "fmod": np.fmod}
# Those of softmax, the norms, `quantize`, the activations, ONNX's rules and int64, and two below.
TESTED_ELSEWHERE = {
    *("exp_of_negative", "rsqrt", "quantize", "gate", "rank", "checked", "div", "to_integer"),
    *("quantize_to_even", "nearest_float16", "checked_index", "checked_score"),
    *(*DEFAULTS, *MATHEMATICS, *ANGLES, *PAIRS),
}


def op_for(expression, dtype, **arrays):
    infos = {name: ops.TensorInfo(array.shape, array.dtype) for name, array in arrays.items()}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    return ElementwiseOp(infos, ops.TensorInfo(shape, dtype), expression)


def computed(expression, dtype, **arrays):
    tensors = {name: ops.Tensor.from_numpy(array) for name, array in arrays.items()}
    return op_for(expression, dtype, **arrays).run(tensors, ops.default_device()).numpy()


@pytest.mark.quick
def test_every_function_is_tested():
    assert SIGNATURES.keys() - TESTED_ELSEWHERE == REFERENCES.keys()


@pytest.mark.parametrize(
    ("function", "signature"), [(name, each) for name in REFERENCES for each in SIGNATURES[name]]
)
def test_all_pairs_of_special_values(function, signature):
    kinds = signature.split("->")[0]
    grids = np.meshgrid(*(VALUES[kind] for kind in kinds), indexing="ij", sparse=True)
    arrays = dict(zip("xyz", grids, strict=False))
    first, *others = (Expression.input(name, array.dtype) for name, array in arrays.items())
    with np.errstate(all="ignore"):
        expected = REFERENCES[function](*arrays.values())
    actual = computed(first.apply(function, *others), expected.dtype, **arrays)
    # What arithmetic makes of a zero and an infinity, or of two infinities, is up to the driver.
    is_defined = function not in ("add", "sub", "mul") or ~np.isnan(expected)
    np.testing.assert_array_equal(actual[is_defined], expected[is_defined], strict=True)


@pytest.mark.parametrize("function", MATHEMATICS)
def test_mathematics_over_the_whole_range(function):
    reference, units = MATHEMATICS[function]
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 3000), np.linspace(0, 89, 9000), [1, np.inf]])
    x = np.float32([*sizes, *-sizes, np.nan])
    with np.errstate(all="ignore"):
        expected = np.float32(reference(np.float64(x)))
    # Drivers may flush what is below the normal numbers.
    np.testing.assert_allclose(
        computed(X.apply(function), "f4", x=x), expected, units * 2**-24, 2e-38
    )


@pytest.mark.parametrize("function", ANGLES)
def test_angles_up_to_100_000(function):
    x = np.float32([*np.linspace(-7, 7, 999), *np.geomspace(1e-20, 1e5, 999), np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = ANGLES[function](np.float64(x))
    error = np.abs(computed(X.apply(function), "f4", x=x) - expected)
    assert np.array_equal(np.isnan(error), np.isnan(expected))
    assert np.all(error[:-2] <= 3e-7 * np.abs(expected[:-2]) + 2e-11 * np.abs(x[:-2]))


@pytest.mark.parametrize("function", PAIRS)
def test_pairs_of_floats(function):
    x = np.float32([*VALUES["f"], 1, -1, 2, -3, 0.1, 7.25, 100])[:, None]
    y = x.ravel()[np.isfinite(x.ravel()) | (function != "atan2")]
    with np.errstate(all="ignore"):
        expected = np.float32(PAIRS[function](np.float64(x), y))
    actual = computed(X.apply(function, Y), "f4", x=x, y=y)
    np.testing.assert_allclose(actual, expected, 0 if function == "fmod" else 1e-5, 2e-38)


def test_whole_quotients_and_powers_are_exact():
    x, y = np.float32(np.arange(1, 200)[:, None]), np.float32(np.arange(1, 200))
    assert np.array_equal(computed(X / Y, "f4", x=x * y, y=y), np.broadcast_to(x, (199, 199)))
    assert np.array_equal(computed(X.apply("pow", Y), "f4", x=x[:9], y=y[:7]), x[:9] ** y[:7])


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        ("div", lambda x, y: np.trunc(x / y)),
        ("fmod", np.fmod),
        ("pow", lambda x, y: np.trunc(np.float64(x) ** y)),
    ],
)
def test_pairs_of_integers(function, reference):
    x, y = np.int32([[-7], [-1], [1], [2], [9]]), np.int32([-3, -2, 1, 2, 5])
    value = Expression.input("x", "i4").apply(function, Expression.input("y", "i4"))
    assert np.array_equal(computed(value, "i4", x=x, y=y), reference(x, y))


def test_to_integer_truncates():
    x, flags = np.float32([np.nan, -2.75, -0.5, 0.99, 7, 2**30]), np.array([True, False])
    assert computed(X.apply("to_integer"), "i4", x=x).tolist() == [0, -2, 0, 0, 7, 2**30]
    from_flags = Expression.input("x", bool).apply("to_integer")
    assert computed(from_flags, "i4", x=flags).tolist() == [1, 0]


@pytest.mark.parametrize("length", [7, 8])
@pytest.mark.parametrize("result", ["u1", "i1", "u2", "i2", "i4", "i8", "?", "f2"])
def test_narrow_types_in_and_out(result, length):
    x, y = random_bits((3, length), "i1"), random_bits((length,), "u2")
    low = Expression.input("x", "i1").apply("maximum", 0)
    value = low.apply("minimum", Expression.input("y", "u2") - 1000).apply("maximum", 0)
    expected = np.clip(y.astype(int) - 1000, 0, np.maximum(x, 0))
    if result == "?":
        value, expected = value.apply("less", 50), expected < 50
    value = value.apply("to_float") if result == "f2" else value
    np.testing.assert_array_equal(computed(value, result, x=x, y=y), expected.astype(result))


@pytest.mark.quick
def test_what_is_used_twice_is_kept_once():
    value = X
    for _ in range(40):
        value = value * value.apply("logistic")
    assert len(value.terms) == 81
    assert value.substitute({"x": X + Y}).inputs == ["x", "y"]


@pytest.mark.quick
def test_types_are_checked():
    with pytest.raises(TypeError, match="add takes ff or ii, not f\\?"):
        X + X.apply("less", 0)


@pytest.mark.quick
def test_names_and_numbers_never_reach_the_shader():
    def plan_of(name, factor):
        value = Expression.input(name) * factor + 1
        return op_for(value, "f4", **{name: np.zeros(9, "f4")}).plan_for(Target())

    plans = plan_of("x", 2), plan_of("not; a name", np.inf)
    assert len({step.shader for plan in plans for step in dispatches(plan)}) == 1
    assert_keeps_limits(plans[1], Target().limits)
