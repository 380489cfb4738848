"""Builds Expressions for conversions, for integer arithmetic and for rarer mathematics.

Shaders compute integers in 32 bits. Narrower ones wrap as in NumPy. Those of 64 bits are computed
in floats as well, which shows whether they have left 32, and that is reported.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .expression import Expression, kind_of, where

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


def reversed_order(x: Expression) -> Expression:
    """Return a value that sorts the other way round and cannot overflow: −x, or ~x."""
    return -x if x.kind == "f" else ~x


def converted(x: Expression, dtype: np.dtype[Any]) -> Expression:
    """Convert as NumPy's `astype` does. Floats are rounded to float16 only when stored."""
    value = x.as_kind(kind_of(dtype))
    if dtype == np.int64 and x.kind == "f":
        fits = (x < 2.0**31) & ~(x < -(2.0**31))
        return value.apply("checked", fits | x.isnan())
    return value if x.kind == "?" else wrapped(value, dtype)


def wrapped(x: Expression, dtype: np.dtype[Any]) -> Expression:
    """Wrap a 32-bit integer into the range of a narrower type."""
    if dtype.itemsize >= 4 or x.kind != "i":
        return x
    lowest, mask = int(np.iinfo(dtype).min), (1 << 8 * dtype.itemsize) - 1
    return ((x - lowest) & mask) + lowest if lowest else x & mask


def checked(exact: Expression, approximate: Expression) -> Expression:
    """Return an integer, and report if it has wrapped, which takes it far from its float."""
    return exact.apply("checked", abs(exact.as_kind("f") - approximate) < 2.0**30)


def in_type(
    function: Callable[..., Expression], dtype: np.dtype[Any], *x: Expression
) -> Expression:
    """Apply arithmetic that suits floats and integers alike, for a result of `dtype`."""
    result = function(*x)
    if result.kind != "i":
        return result
    if dtype == np.int64:
        return checked(result, function(*(each.as_kind("f") for each in x)))
    return wrapped(result, dtype)


def tanh_gelu(x: Expression) -> Expression:
    """Return GELU's approximation by tanh, through a sigmoid, which does not cancel."""
    gate = (x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi))).sigmoid()
    return gate.apply("gate", x)


def cosine_of_arcsine(x: Expression) -> Expression:
    """Return √(1 − x²), accurately near ±1."""
    return ((-x + 1) * (x + 1)).sqrt()


def arcsinh(x: Expression) -> Expression:
    """Return the inverse hyperbolic sine."""
    size = abs(x)
    small = (size + size * size / ((size * size + 1).sqrt() + 1)).log1p()
    return where(size < 1e9, small, size.log() + math.log(2)) * x.sign()


def arccosh(x: Expression) -> Expression:
    """Return the inverse hyperbolic cosine."""
    excess = x - 1
    small = (excess + excess.sqrt() * (x + 1).sqrt()).log1p()
    return where(x < 1e9, small, x.log() + math.log(2))
