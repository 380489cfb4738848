"""Expressions, through the elementwise kernel, against NumPy."""

import numpy as np
import pytest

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
    "not": np.logical_not,
    "is_finite": np.isfinite,
    "where": np.where,
    "to_float": np.float32,
    "rounded": np.positive,
}
# Those of `div`, softmax, the norms, `quantize` and the activations, and the one below.
TESTED_ELSEWHERE = {"div", "exp_of_negative", "rsqrt", "quantize", "to_integer", *DEFAULTS}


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
