"""NumPy's functions that join and broadcast Values, and those that match their types."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.splitting import Shape
from ..kernels import formulas
from ..layers.movement import CatInfo, check_cat, numbered
from .value import Value, common_order, elementwise, float_type, shape_error


def stored_type(declared: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the device's type for declared integers or booleans, or None for floats."""
    if declared.kind == "f":
        return None
    return np.dtype(np.int32) if declared == np.int64 else declared


def in_common_type(*values: Value) -> list[Value]:
    """Convert Values of one declared type, which may be stored in several, to a single type."""
    is_float = values[0].dtype.kind == "f"
    dtype = float_type(*values) if is_float else np.result_type(*(each.dtype for each in values))
    return [value.astype(dtype) for value in values]


def overflow_checked(exact: Value, rough: Value) -> Value:
    """Return 32-bit integers, and report an overflow where they are far from the same in floats."""
    return elementwise(formulas.checked, exact, rough)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """Join Values along an axis, as `numpy.concatenate` does."""
    axis, build = values[0].axis(axis), values[0].build
    if len({(*value.shape[:axis], *value.shape[axis + 1 :]) for value in values}) > 1:
        raise shape_error(values, f"may differ only on axis {axis}")
    values = in_common_type(*values)
    order = common_order(values)
    refs = numbered([value.stored_as(order).ref for value in values])
    return Value(build, build.call(check_cat, CatInfo(order.index(axis)), **refs), order)


def broadcast(src: Value, shape: Shape) -> Value:
    """Repeat a Value up to the shape that its own and `shape` broadcast to."""
    both = np.broadcast_shapes(src.shape, shape)
    if math.prod(both) == math.prod(src.shape):
        return src.reshape(*both)
    return elementwise(lambda x: x, src, dtype=stored_type(src.dtype), shape=shape, name="Expand")


def positions(like: Value, axis: int) -> Value:
    """Return each element's position along an axis, shaped to broadcast against `like`."""
    along = [size if own == like.axis(axis) else 1 for own, size in enumerate(like.shape)]
    return like.new_constant(np.arange(like.shape[axis], dtype=np.int32).reshape(along))
