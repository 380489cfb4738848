"""Expressions that are made of others: conversions, integer arithmetic and further mathematics.

Shaders compute integers in 32 bits. Narrower ones wrap as in NumPy. Those of 64 bits are computed
in floats as well, which shows whether they have left 32, and that is reported.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .expression import Expression, kind_of

# What shaders can read and write.
COMPUTED_TYPES = (
    "float32",
    "float16",
    "int64",
    "int32",
    "int16",
    "uint16",
    "int8",
    "uint8",
    "bool",
)


def where(
    condition: Expression, chosen: Expression | float, other: Expression | float
) -> Expression:
    """A number takes the type of the other choice."""
    kind = next((each.kind for each in (chosen, other) if isinstance(each, Expression)), "f")
    first = chosen if isinstance(chosen, Expression) else Expression.constant(chosen, kind)
    return condition.apply("where", first, other)


def negative(x: Expression) -> Expression:
    return x * -1


def inverted(x: Expression) -> Expression:
    """Return ~x, or −x for a float. Either reverses the order, and cannot overflow."""
    if x.kind == "?":
        return x.apply("not")
    return negative(x) if x.kind == "f" else x.apply("bit_xor", -1)


def as_kind(x: Expression, kind: str) -> Expression:
    if x.kind == kind:
        return x
    if kind == "?":
        return x.apply("equal", 0).apply("not")
    return x.apply("to_float" if kind == "f" else "to_integer")


def converted(x: Expression, dtype: np.dtype[Any]) -> Expression:
    """As NumPy's `astype`. Floats are rounded to float16 only where they are stored."""
    value = as_kind(x, kind_of(dtype))
    if dtype == np.int64 and x.kind == "f":
        fits = x.apply("less", 2.0**31).apply("and", x.apply("less", -(2.0**31)).apply("not"))
        return value.apply("checked", fits.apply("or", x.apply("is_nan")))
    return value if x.kind == "?" else wrapped(value, dtype)


def wrapped(x: Expression, dtype: np.dtype[Any]) -> Expression:
    if dtype.itemsize >= 4 or x.kind != "i":
        return x
    lowest, mask = np.iinfo(dtype).min, 2 ** (8 * dtype.itemsize) - 1
    return (x - lowest).apply("bit_and", mask) + lowest if lowest else x.apply("bit_and", mask)


def checked(exact: Expression, approximate: Expression) -> Expression:
    """Return an integer, and report if it has wrapped, which takes it far from its float."""
    distance = (exact.apply("to_float") - approximate).apply("abs")
    return exact.apply("checked", distance.apply("less", 2.0**30))


def in_type(
    function: Callable[..., Expression], dtype: np.dtype[Any], *x: Expression
) -> Expression:
    """Apply arithmetic that suits floats and integers alike, for a result of `dtype`."""
    result = function(*x)
    if result.kind != "i":
        return result
    if dtype == np.int64:
        return checked(result, function(*(as_kind(each, "f") for each in x)))
    return wrapped(result, dtype)


def absolute(x: Expression) -> Expression:
    return x.apply("abs") if x.kind == "f" else x.apply("maximum", negative(x))


def sign(x: Expression) -> Expression:
    return where(x.apply("less", 0), -1, where(greater(x, 0), 1, x))


def modulo(x: Expression, divisor: Expression) -> Expression:
    """With the divisor's sign, as Python's %."""
    rest = x.apply("fmod", divisor)
    has_other_sign = rest.apply("less", 0).apply("xor", divisor.apply("less", 0))
    return where(has_other_sign.apply("and", as_kind(rest, "?")), rest + divisor, rest)


def floor_divided(x: Expression, divisor: Expression) -> Expression:
    """As Python's //."""
    rest = x.apply("fmod", divisor)
    is_lower = rest.apply("less", 0).apply("xor", divisor.apply("less", 0))
    truncated = (x - rest) / divisor
    truncated = truncated.apply("round") if x.kind == "f" else truncated
    floored = where(is_lower.apply("and", as_kind(rest, "?")), truncated - 1, truncated)
    return where(as_kind(divisor, "?"), floored, x / divisor if x.kind == "f" else 0)


def power(x: Expression, exponent: Expression) -> Expression:
    """The exponents that networks use most need no logarithm."""
    match exponent.number if x.kind == "f" else None:
        case 2:
            return x * x
        case 3:
            return x * x * x
        case _:
            return x.apply("pow", exponent)


def greater(x: Expression, other: Expression | float) -> Expression:
    return (other if isinstance(other, Expression) else x.constant(other, x.kind)).apply("less", x)


def at_most(x: Expression, other: Expression) -> Expression:
    return x.apply("less", other).apply("or", x.apply("equal", other))


def at_least(x: Expression, other: Expression) -> Expression:
    return at_most(other, x)


def tanh(x: Expression) -> Expression:
    return x.apply("tanh", 1, 1)


def tanh_gelu(x: Expression) -> Expression:
    """(1 + tanh(u)) / 2 is logistic(2u), which does not cancel."""
    gate = (x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi))).apply("logistic")
    return gate.apply("gate", x)


def cosine_of_arcsine(x: Expression) -> Expression:
    return ((negative(x) + 1) * (x + 1)).apply("sqrt")


def arcsinh(x: Expression) -> Expression:
    size = x.apply("abs")
    small = (size + size * size / ((size * size + 1).apply("sqrt") + 1)).apply("log1p")
    return where(size.apply("less", 1e9), small, size.apply("log") + math.log(2)) * sign(x)


def arccosh(x: Expression) -> Expression:
    excess = x - 1
    small = (excess + excess.apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p")
    return where(x.apply("less", 1e9), small, x.apply("log") + math.log(2))
