"""Expressions for type conversions, integer arithmetic and rarer mathematical functions.

Shaders compute integers in 32 bits. Narrower integers wrap as in NumPy. An int64 is also computed
in floats, which shows whether it has overflowed 32 bits, and an overflow is reported as a fault.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .expression import Expression, Operand, kind_of, where

INTEGER_TYPES = ("int64", "int32", "int16", "uint16", "int8", "uint8")
# The types that shaders can read and write.
COMPUTED_TYPES = ("float32", "float16", *INTEGER_TYPES, "bool")


def reversed_order(x: Expression) -> Expression:
    """Return a value that sorts the other way round and cannot overflow: −x, or ~x."""
    return -x if x.kind == "f" else ~x


def converted(x: Expression, dtype: np.dtype[Any]) -> Expression:
    """Convert `x` as NumPy's `astype` does. Floats are rounded to float16 only when stored."""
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
    """Return the integer `exact`, and record a fault if it has overflowed 32 bits.

    `approximate` is the same value computed in floats. An integer that has wrapped lies far from
    it.
    """
    return exact.apply("checked", abs(exact.as_kind("f") - approximate) < 2.0**30)


def in_type(
    function: Callable[..., Expression], dtype: np.dtype[Any], *x: Expression
) -> Expression:
    """Apply `function` to floats or integers, with the overflow behaviour of `dtype`.

    An int64 is checked for overflow, and a narrow integer wraps.
    """
    result = function(*x)
    if result.kind != "i":
        return result
    if dtype == np.int64:
        return checked(result, function(*(each.as_kind("f") for each in x)))
    return wrapped(result, dtype)


def dequantized(x: Expression, scale: Expression, zero: Operand) -> Expression:
    """Return the float that a quantised integer stands for."""
    return (x - zero).as_kind("f") * scale


def quantized(
    x: Expression, scale: Expression, zero: Operand, dtype: Any, *, ties_to_even: bool
) -> Expression:
    """Quantise a float to `dtype`. Ties go to even as in ONNX, or away from zero as in ACL."""
    steps = x.apply("quantize_to_even" if ties_to_even else "quantize", scale)
    bounds = np.iinfo(dtype)
    return (steps + zero).clip(bounds.min, bounds.max)


def tanh_gelu(x: Expression) -> Expression:
    """Return the tanh approximation of GELU, written with a sigmoid to avoid cancellation."""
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
