"""Rules for arithmetic, mathematics, activations, comparisons, logic and casts."""

import functools
import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from wgpu_backend.errors import ValidationError

from ...graph.functions import stored_type
from ...graph.value import Value, elementwise
from ...kernels import formulas
from ...kernels.activation import Activation
from ...kernels.expression import Expression, where
from ...layers.arithmetic import check_activate
from ...layers.checks import FLOATS
from ...layers.elementwise import Formula
from .table import COMPUTED, Options, lowers

# These take floats and integers alike, and integers may overflow.
ARITHMETIC: dict[str, Formula] = {
    **dict.fromkeys(("Add", "Sum"), operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Abs": abs,
}
# The results of these always fit their type.
BOUNDED: dict[str, Formula] = {
    "Max": Expression.maximum,
    "Min": Expression.minimum,
    "Sign": Expression.sign,
    "Equal": lambda x, other: ~(x ^ other) if x.kind == "?" else x.equal(other),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
    "Not": operator.invert,
    "Where": where,
}
MATHEMATICS: dict[str, Formula] = {
    **{
        kind: operator.methodcaller("apply", kind.lower())
        for kind in ("Exp", "Expm1", "Log", "Log1p", "Erf", "Sqrt", "Sin", "Cos", "Floor", "Round")
    },
    "Ceil": lambda x: -(-x).floor(),
    "Reciprocal": lambda x: 1 / x,
    "Tan": lambda x: x.sin() / x.cos(),
    "Asin": lambda x: x.arctan2(formulas.cosine_of_arcsine(x)),
    "Acos": lambda x: formulas.cosine_of_arcsine(x).arctan2(x),
    "Atan": lambda x: x.arctan2(1),
    "Sinh": lambda x: (x.expm1() - (-x).expm1()) * 0.5,
    "Cosh": lambda x: (x.exp() + (-x).exp()) * 0.5,
    "Asinh": formulas.arcsinh,
    "Acosh": formulas.arccosh,
    "Atanh": lambda x: (x.log1p() - (-x).log1p()) * 0.5,
    "Mish": lambda x: x.softplus().tanh().apply("gate", x),
    "Softsign": lambda x: x / (abs(x) + 1),
    "IsNaN": Expression.isnan,
}
# These also take the node's attributes.
ACTIVATIONS: dict[str, Callable[[Expression, Options], Expression]] = {
    "Celu": lambda x, a: where(x > 0, x, a["alpha"] * (x / a["alpha"]).expm1()),
    "Elu": lambda x, a: x.apply("elu", a["alpha"]),
    "Gelu": lambda x, a: formulas.tanh_gelu(x) if a["approximate"] == "tanh" else x.apply("gelu"),
    "HardSigmoid": lambda x, a: (a["alpha"] * x + a["beta"]).clip(0, 1),
    "HardSwish": lambda x, _: x.apply("hard_swish"),
    "LeakyRelu": lambda x, a: x.apply("leaky_relu", a["alpha"]),
    "Selu": lambda x, a: a["gamma"] * x.apply("elu", a["alpha"]),
    "Shrink": lambda x, a: where(abs(x) > a["lambd"], x - a["bias"] * x.sign(), 0),
    "Sigmoid": lambda x, _: x.sigmoid(),
    "Softplus": lambda x, _: x.softplus(),
    "Swish": lambda x, a: x.apply("swish", a["alpha"]),
    "Tanh": lambda x, _: x.tanh(),
    "ThresholdedRelu": lambda x, a: where(x > a["alpha"], x, 0),
}


def _in_declared_type(options: Options, formula: Formula, *values: Value) -> Value:
    """Apply a formula whose integers wrap or overflow as the node's declared type does."""
    exact = partial(formulas.in_type, formula, options["type"])
    return elementwise(exact, *values, dtype=stored_type(options["type"]))


@lowers(*ARITHMETIC, types=COMPUTED, since=6)
def _arithmetic(options: Options, *values: Value) -> Value:
    apply = partial(_in_declared_type, options, ARITHMETIC[options["kind"]])
    return apply(*values) if options["kind"] in ("Neg", "Abs") else functools.reduce(apply, values)


@lowers(*BOUNDED, types=COMPUTED)
def _bounded(options: Options, *values: Value) -> Value:
    apply = partial(elementwise, BOUNDED[options["kind"]], dtype=stored_type(options["type"]))
    return functools.reduce(apply, values) if options["kind"] in ("Max", "Min") else apply(*values)


@lowers("Mean", since=6)
def _mean(_: Options, first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@lowers("Mod", types=COMPUTED)
def _modulo(options: Options, src: Value, divisor: Value) -> Value:
    formula = Expression.fmod if options["fmod"] else operator.mod
    return elementwise(formula, src, divisor, dtype=stored_type(options["type"]))


@lowers("Pow", types=COMPUTED)
def _power(options: Options, src: Value, exponent: Value) -> Value:
    """Raise to a power of any type. The result has the type of the base."""
    if exponent.data is not None and src.dtype.kind == "f":
        exponent = src.new_constant(exponent.data.astype(np.float32))
    if "f" not in (src.dtype.kind, exponent.dtype.kind):
        return _in_declared_type(options, operator.pow, src, exponent)

    def formula(x: Expression, power: Expression) -> Expression:
        return formulas.converted(x.as_kind("f") ** power.as_kind("f"), options["type"])

    return elementwise(formula, src, exponent, dtype=stored_type(options["type"]))


@lowers("BitwiseNot", types=COMPUTED)
def _bitwise_not(options: Options, src: Value) -> Value:
    dtype = options["type"]
    return elementwise(lambda x: formulas.wrapped(~x, dtype), src, dtype=stored_type(dtype))


@lowers("BitShift", types=COMPUTED, only={"direction": ("LEFT", "RIGHT")})
def _shift(options: Options, src: Value, counts: Value) -> Value:
    dtype, is_left = options["type"], options["direction"] == "LEFT"

    def formula(x: Expression, count: Expression) -> Expression:
        result = x << count if is_left else x >> count
        if is_left and dtype == np.int64:
            return result.apply("checked", (result >> count).equal(x))
        return formulas.wrapped(result, dtype)

    return elementwise(formula, src, counts, dtype=stored_type(dtype))


@lowers(*MATHEMATICS)
def _mathematics(options: Options, src: Value) -> Value:
    return elementwise(MATHEMATICS[options["kind"]], src, name="Activate")


@lowers("IsInf")
def _is_infinite(options: Options, src: Value) -> Value:
    high = math.inf if options["detect_positive"] else math.nan  # which nothing equals
    low = -math.inf if options["detect_negative"] else math.nan
    return elementwise(lambda x: x.equal(high) | x.equal(low), src)


@lowers(*ACTIVATIONS, only={"approximate": ("none", "tanh")})
def _activation(options: Options, src: Value) -> Value:
    return elementwise(lambda x: ACTIVATIONS[options["kind"]](x, options), src, name="Activate")


@lowers("Relu", types=COMPUTED)
def _relu(_: Options, src: Value) -> Value:
    if src.dtype.kind == "f":
        return src.apply(check_activate, Activation("relu"))
    return elementwise(lambda x: x.maximum(0), src)


@lowers("PRelu")
def _prelu(_: Options, src: Value, slope: Value) -> Value:
    return elementwise(lambda x, a: x.apply("leaky_relu", a), src, slope, name="Activate")


@lowers("Clip", types=COMPUTED)
def _clip(
    options: Options, src: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    for formula, name, bound in (Expression.maximum, "min", low), (Expression.minimum, "max", high):
        if name in options:  # Before opset 11, the bounds are attributes.
            bound = src.new_constant(options[name])
        if bound and bound.dtype == np.int64 and bound.data is not None:
            # A bound that is too far to matter stands for none.
            is_none = (bound.data.item() < 0) == (name == "min")
            bound = None if is_none else bound
        if bound:
            dtype = stored_type(options["type"])
            src = elementwise(formula, src, bound, dtype=dtype, name="Activate")
    return src


@lowers("Cast", "CastLike", types=COMPUTED)
def _cast(options: Options, src: Value, _: Value | None = None) -> Value:
    """Convert the values. They are stored in the very type only if they become an output."""
    dtype, precision = options["type"], src.build.precision
    if dtype == np.float16 and options["types"][0] != np.float16:
        return elementwise(
            lambda x: x.as_kind("f").apply("nearest_float16"), src, dtype=precision, name="Cast"
        )
    if dtype.name in (*FLOATS, "float64"):
        return src.astype(precision if dtype == np.float16 else np.float32)
    if src.dtype.kind in "iu" and dtype.kind in "iu" and np.can_cast(src.dtype, dtype):
        return src
    if dtype.name not in COMPUTED:
        raise ValidationError(f"{options['types'][0]} cannot be cast to {dtype} on the device.")
    formula = partial(formulas.converted, dtype=dtype)
    return elementwise(formula, src, dtype=stored_type(dtype), name="Cast")
