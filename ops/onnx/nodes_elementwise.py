"""Arithmetic, mathematics, activations, comparisons, logic and casts."""

import functools
import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from wgpu_backend.errors import ValidationError

from ..graph.builder import GraphBuilder, Value
from ..kernels import formulas
from ..kernels.activation import Activation
from ..kernels.expression import Expression
from ..kernels.formulas import as_kind, greater, in_type, negative, where
from ..layers.arithmetic import check_activate
from ..layers.checks import FLOATS
from .rules import COMPUTED, Options, lowers
from .values import computed, number, stored_type

Formula = Callable[..., Expression]


def _function(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


# Of floats and integers alike.
ARITHMETIC: dict[str, Formula] = {
    **dict.fromkeys(("Add", "Sum"), operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": negative,
    "Abs": formulas.absolute,
}
# Those whose result always fits the type.
BOUNDED: dict[str, Formula] = {
    "Max": _function("maximum"),
    "Min": _function("minimum"),
    "Sign": formulas.sign,
    "Equal": lambda x, other: as_kind(x, x.kind.replace("?", "i")).apply(
        "equal", as_kind(other, other.kind.replace("?", "i"))
    ),
    "Less": _function("less"),
    "LessOrEqual": formulas.at_most,
    "Greater": greater,
    "GreaterOrEqual": formulas.at_least,
    **{kind: _function(kind.lower()) for kind in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{kind}": _function(f"bit_{kind.lower()}") for kind in ("And", "Or", "Xor")},
    "Where": where,
}
MATHEMATICS: dict[str, Formula] = {
    **{kind: _function(kind.lower()) for kind in ("Exp", "Expm1", "Log", "Log1p", "Erf", "Sqrt")},
    **{kind: _function(kind.lower()) for kind in ("Sin", "Cos", "Floor", "Round")},
    "Ceil": lambda x: negative(negative(x).apply("floor")),
    "Reciprocal": lambda x: Expression.constant(1) / x,
    "Tan": lambda x: x.apply("sin") / x.apply("cos"),
    "Asin": lambda x: x.apply("atan2", formulas.cosine_of_arcsine(x)),
    "Acos": lambda x: formulas.cosine_of_arcsine(x).apply("atan2", x),
    "Atan": lambda x: x.apply("atan2", 1),
    "Sinh": lambda x: (x.apply("expm1") - negative(x).apply("expm1")) * 0.5,
    "Cosh": lambda x: (x.apply("exp") + negative(x).apply("exp")) * 0.5,
    "Asinh": formulas.arcsinh,
    "Acosh": formulas.arccosh,
    "Atanh": lambda x: (x.apply("log1p") - negative(x).apply("log1p")) * 0.5,
    "Mish": lambda x: formulas.tanh(x.apply("soft_relu")).apply("gate", x),
    "Softsign": lambda x: x / (x.apply("abs") + 1),
    "IsNaN": _function("is_nan"),
}
# Those that have attributes.
ACTIVATIONS: dict[str, Callable[[Expression, Options], Expression]] = {
    "Celu": lambda x, a: where(greater(x, 0), x, (x / a["alpha"]).apply("expm1") * a["alpha"]),
    "Elu": lambda x, a: x.apply("elu", a["alpha"]),
    "Gelu": lambda x, a: formulas.tanh_gelu(x) if a["approximate"] == "tanh" else x.apply("gelu"),
    "HardSigmoid": lambda x, a: x.apply("linear", a["alpha"], a["beta"]).apply("bounded_relu", 1),
    "HardSwish": lambda x, _: x.apply("hard_swish"),
    "LeakyRelu": lambda x, a: x.apply("leaky_relu", a["alpha"]),
    "Selu": lambda x, a: x.apply("elu", a["alpha"]) * a["gamma"],
    "Shrink": lambda x, a: where(
        greater(x.apply("abs"), a["lambd"]), x - formulas.sign(x) * a["bias"], 0
    ),
    "Sigmoid": lambda x, _: x.apply("logistic"),
    "Softplus": lambda x, _: x.apply("soft_relu"),
    "Swish": lambda x, a: x.apply("swish", a["alpha"]),
    "Tanh": lambda x, _: formulas.tanh(x),
    "ThresholdedRelu": lambda x, a: where(greater(x, a["alpha"]), x, 0),
}


def _in_declared_type(
    build: GraphBuilder, options: Options, formula: Formula, *values: Value
) -> Value:
    exact = partial(in_type, formula, options["type"])
    return computed(build, exact, *values, dtype=stored_type(options["type"]))


@lowers(*ARITHMETIC, types=COMPUTED, since=6)
def arithmetic(build: GraphBuilder, options: Options, *values: Value) -> Value:
    apply = partial(_in_declared_type, build, options, ARITHMETIC[options["kind"]])
    return apply(*values) if options["kind"] in ("Neg", "Abs") else functools.reduce(apply, values)


@lowers(*BOUNDED, types=COMPUTED)
def bounded(build: GraphBuilder, options: Options, *values: Value) -> Value:
    apply = partial(computed, build, BOUNDED[options["kind"]], dtype=stored_type(options["type"]))
    return functools.reduce(apply, values) if options["kind"] in ("Max", "Min") else apply(*values)


@lowers("Mean", since=6)
def mean(build: GraphBuilder, _: Options, *values: Value) -> Value:
    total = functools.reduce(partial(computed, build, operator.add), values)
    return computed(build, lambda x: x / len(values), total)


@lowers("Mod", types=COMPUTED)
def modulo(build: GraphBuilder, options: Options, src: Value, divisor: Value) -> Value:
    formula = _function("fmod") if options["fmod"] else formulas.modulo
    return computed(build, formula, src, divisor, dtype=stored_type(options["type"]))


@lowers("Pow", types=COMPUTED)
def power(build: GraphBuilder, options: Options, src: Value, exponent: Value) -> Value:
    """The exponent may be of any type, and the result has the base's."""
    if exponent.constant is not None and src.dtype.kind == "f":
        exponent = build.constant(exponent.constant.astype(np.float32))
    if "f" not in (src.dtype.kind, exponent.dtype.kind):
        return _in_declared_type(build, options, formulas.power, src, exponent)

    def formula(x: Expression, a: Expression) -> Expression:
        return formulas.converted(formulas.power(as_kind(x, "f"), as_kind(a, "f")), options["type"])

    return computed(build, formula, src, exponent, dtype=stored_type(options["type"]))


@lowers("BitwiseNot", "BitShift", types=COMPUTED)
def bits(build: GraphBuilder, options: Options, *values: Value) -> Value:
    dtype, direction = options["type"], options.get("direction", "").lower()

    def formula(x: Expression, count: Expression | None = None) -> Expression:
        result = formulas.inverted(x) if count is None else x.apply(f"shift_{direction}", count)
        if count is not None and (direction, dtype) == ("left", np.int64):
            return result.apply("checked", result.apply("shift_right", count).apply("equal", x))
        return formulas.wrapped(result, dtype)

    return computed(build, formula, *values, dtype=stored_type(dtype))


@lowers(*MATHEMATICS)
def mathematics(build: GraphBuilder, options: Options, src: Value) -> Value:
    return computed(build, MATHEMATICS[options["kind"]], src, name="Activate")


@lowers("IsInf")
def is_infinite(build: GraphBuilder, options: Options, src: Value) -> Value:
    def formula(x: Expression) -> Expression:
        high, low = (
            x.apply("equal", infinity if options[f"detect_{name}"] else math.nan)
            for name, infinity in (("positive", math.inf), ("negative", -math.inf))
        )
        return high.apply("or", low)

    return computed(build, formula, src)


@lowers(*ACTIVATIONS, only={"approximate": ("none", "tanh")})
def activation(build: GraphBuilder, options: Options, src: Value) -> Value:
    return computed(build, lambda x: ACTIVATIONS[options["kind"]](x, options), src, name="Activate")


@lowers("Relu", types=COMPUTED)
def relu(build: GraphBuilder, _: Options, src: Value) -> Value:
    if src.dtype.kind == "f":
        return build.apply(check_activate, Activation("relu"), src)
    return computed(build, lambda x: x.apply("maximum", 0), src)


@lowers("PRelu")
def prelu(build: GraphBuilder, _: Options, src: Value, slope: Value) -> Value:
    return computed(build, _function("leaky_relu"), src, slope, name="Activate")


@lowers("Clip", types=COMPUTED)
def clip(
    build: GraphBuilder,
    options: Options,
    src: Value,
    low: Value | None = None,
    high: Value | None = None,
) -> Value:
    """Before opset 11, the bounds are attributes."""
    for function, name, bound in ("maximum", "min", low), ("minimum", "max", high):
        bound = number(build, options[name]) if name in options else bound
        if bound and bound.dtype == np.int64 and bound.constant is not None:
            # A bound that is too far to matter stands for none.
            is_none = (bound.constant.item() < 0) == (name == "min")
            bound = None if is_none else bound
        if bound:
            dtype = stored_type(options["type"])
            src = computed(build, _function(function), src, bound, dtype=dtype, name="Activate")
    return src


@lowers("Cast", "CastLike", types=COMPUTED)
def cast(build: GraphBuilder, options: Options, src: Value, _: Value | None = None) -> Value:
    """Only an output has to be of the very type, and is cast at the end."""
    dtype = options["type"]
    if dtype == np.float16 and options["types"][0] != np.float16:
        return computed(
            build,
            lambda x: as_kind(x, "f").apply("nearest_float16"),
            src,
            dtype=build.precision,
            name="Cast",
        )
    if dtype.name in (*FLOATS, "float64"):
        return build.cast(src, build.precision if dtype == np.float16 else np.float32)
    if src.dtype.kind in "iu" and dtype.kind in "iu" and np.can_cast(src.dtype, dtype):
        return src
    if dtype.name not in COMPUTED:
        raise ValidationError(f"{options['types'][0]} cannot be cast to {dtype} on the device.")
    formula = partial(formulas.converted, dtype=dtype)
    return computed(build, formula, src, dtype=stored_type(dtype), name="Cast")
