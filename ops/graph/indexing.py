"""Gathers and scatters the elements of Values by their indices."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import TensorInfo
from ..kernels.access import Mode
from ..kernels.expression import Expression
from ..kernels.gather import GatherOp, check_not_empty
from ..layers.checks import check_computed
from ..scattering.check import ScatterInfo, ScatterOp, check_scatter
from .functions import in_common_type, overflow_checked, stored_type
from .graph import infos_of
from .value import Value, elementwise

# The scatter kernel's function for each reduction.
SCATTER_FUNCTIONS = {"none": "update", "mean": "add"} | {n: n for n in ("add", "mul", "max", "min")}


def check_indices(indices: Value, sizes: Sequence[int] | int, src: Value) -> None:
    """Refuse constant indices that are out of range. Kernels check those that are data."""
    if (data := indices.data) is not None and np.any((data < np.negative(sizes)) | (data >= sizes)):
        raise ValidationError(f"an index lies outside the shape {src.shape}.")


def gather(
    src: Value, indices: Value, axes: Sequence[tuple[int, int, int]], chosen: Sequence[int]
) -> Value:
    """Read the elements of `src` whose positions along its `chosen` axes are in `indices`.

    For each axis of the result, `axes` has its size, and its strides in `src` and in `indices`.
    """
    check_computed("indices", indices.ref.info)
    shape, src_strides, index_strides = zip(*axes, strict=True) if axes else ((), (), ())
    modes = tuple(Mode(src.shape[axis], src.strides[axis]) for axis in chosen)
    infos, dst = {"src": src.ref.info, "indices": indices.ref.info}, TensorInfo(shape, src.dtype)
    check_not_empty(src.shape, shape)
    indices_in_range = indices.data is not None
    op = GatherOp(infos, dst, src_strides, index_strides, modes, indices_in_range, name="Gather")
    return Value.of(src.build, src.build.add(op, src=src.ref, indices=indices.ref))


def take(src: Value, indices: Value, axis: int) -> Value:
    """Take elements along an axis, as `numpy.take` does. Other axes keep their order in memory."""
    axis = src.axis(axis)
    check_indices(indices, src.shape[axis], src)
    if indices.data is not None and indices.data.size == 1:
        at = int(indices.data.item()) % src.shape[axis]
        shape = src.shape[:axis] + indices.shape + src.shape[axis + 1 :]
        return src.sliced({axis: slice(at, at + 1)}).reshape(*shape)
    axes: list[tuple[int, int, int]] = []
    order: list[int] = []
    for own in src.order:
        if own == axis:
            axes += [(n, 0, step) for n, step in zip(indices.shape, indices.strides, strict=True)]
            order += range(axis, axis + indices.rank)
        else:
            axes.append((src.shape[own], src.strides[own], 0))
            order.append(own if own < axis else own + indices.rank - 1)
    return replace(gather(src, indices, axes, [axis]), order=tuple(order))


def scatter(
    src: Value,
    indices: Value,
    updates: Value,
    reduction: str,
    declared: np.dtype[Any],
    group_tuples: int = 0,
) -> Value:
    """Combine `updates` with the blocks of `src` that the tuples along the indices' last axis name.

    `declared` is the type that the network gives `src`, which may be wider than that on the device.
    If `group_tuples` is given, each run of that many tuples must name blocks that no other does.
    """
    blocks, build = src.shape[: indices.shape[-1]], src.build
    if indices.data is None and 0 not in indices.shape:
        indices = elementwise(_checked_index, indices, src.new_constant(np.array(blocks)))
    info = ScatterInfo(SCATTER_FUNCTIONS[reduction], negative="wrap")
    tuples = indices.contiguous().ref

    def once(src: Value, updates: Value) -> Value:
        refs = {"src": src.contiguous().ref, "updates": updates.contiguous().ref, "indices": tuples}
        op = check_scatter(infos_of(refs), info)
        assert isinstance(op, ScatterOp)
        op = replace(op, keeps_nan=True, group_tuples=group_tuples)
        return Value.of(build, build.add(op, **refs))

    def in_type(dtype: object) -> Value:
        return once(src.astype(dtype), updates.astype(dtype))

    if reduction == "mean":
        if declared.kind == "b":
            raise ValidationError("a mean needs numbers, but the data is bool.")
        ones = (src.new_constant(np.ones(shape, "f4")).astype("f4") for shape in (blocks, ()))
        counts = once(*ones).reshape(*blocks, *[1] * (src.rank - len(blocks)))
        if declared.kind == "f":
            return elementwise(operator.truediv, in_type(np.float32), counts, dtype=src.dtype)
        sums = overflow_checked(in_type(np.int32), in_type(np.float32))
        dtype = stored_type(declared)
        return elementwise(lambda x, n: x // n.as_kind("i"), sums, counts, dtype=dtype)
    if declared.kind == "f":
        return once(*in_common_type(src, updates))
    if declared.kind == "b":
        return in_type(np.int32).astype(bool)
    exact = in_type(stored_type(declared))
    may_overflow = reduction in ("add", "mul") and declared == np.int64
    return overflow_checked(exact, in_type(np.float32)) if may_overflow else exact


def scatter_flat(
    src: Value,
    places: Value,
    updates: Value,
    reduction: str,
    declared: np.dtype[Any],
    group_tuples: int = 0,
) -> Value:
    """Scatter single elements. `places` has the row-major position in `src` of each update."""
    count, flat = math.prod(updates.shape), src.reshape(math.prod(src.shape))
    tuples, updates = places.reshape(count, 1), updates.reshape(count)
    result = scatter(flat, tuples, updates, reduction, declared, group_tuples)
    return result.reshape(*src.shape)


def _checked_index(index: Expression, size: Expression) -> Expression:
    return index.apply("checked_index", (index >= -size) & (index < size))
