"""Rules for operators that choose or place elements by their positions."""

import math
from functools import partial

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.splitting import dense_strides
from ...core.tensor_info import MAX_RANK
from ...graph.functions import broadcast, positions, stored_type
from ...graph.indexing import SCATTER_FUNCTIONS, check_indices, gather, scatter, scatter_flat, take
from ...graph.value import Value, elementwise
from ...kernels.expression import Expression, where
from ...scattering.check import DTYPES
from .table import COMPUTED, Options, lowers

SCATTERED = (*DTYPES, "int64", "bool")
# A position outside every flat tensor.
NOWHERE = 2**31 - 1


@lowers("Gather", types=None)
def _gather(options: Options, src: Value, indices: Value) -> Value:
    return take(src, indices, options["axis"])


def _check_elements(src: Value, indices: Value, axis: int) -> None:
    """Refuse indices that do not name single elements of src along an axis."""
    pairs = enumerate(zip(indices.shape, src.shape, strict=False))
    if indices.rank != src.rank or any(n > size for a, (n, size) in pairs if a != axis):
        raise ValidationError(f"indices of shape {indices.shape} do not suit {src.shape}.")
    check_indices(indices, src.shape[axis], src)


@lowers("GatherElements", types=None)
def _gather_elements(options: Options, src: Value, indices: Value) -> Value:
    _check_elements(src, indices, axis := src.axis(options["axis"]))
    strides = [0 if a == axis else stride for a, stride in enumerate(src.strides)]
    axes = [*zip(indices.shape, strides, indices.strides, strict=True)]
    return gather(src, indices, axes, [axis])


@lowers("GatherND", types=None)
def _gather_tuples(options: Options, src: Value, indices: Value) -> Value:
    batch, (*outer, length) = options.get("batch_dims", 0), indices.shape
    if batch + length > src.rank or src.shape[:batch] != (*outer[:batch],):
        raise ValidationError(f"indices of shape {indices.shape} do not suit {src.shape}.")
    check_indices(indices, src.shape[batch : batch + length], src)
    indices = indices.contiguous()
    axes = [
        (n, src.strides[a] if a < batch else 0, indices.strides[a]) for a, n in enumerate(outer)
    ]
    axes += [(src.shape[a], src.strides[a], 0) for a in range(batch + length, src.rank)]
    return gather(src, indices, axes, range(batch, batch + length))


@lowers("ScatterND", only={"reduction": SCATTER_FUNCTIONS}, types=SCATTERED)
def _scatter_tuples(options: Options, src: Value, indices: Value, updates: Value) -> Value:
    if indices.rank == 1:  # One tuple, where ours would be a list of single indices.
        indices, updates = (each.reshape(1, *each.shape) for each in (indices, updates))
    check_indices(indices, src.shape[: indices.shape[-1]], src)
    return scatter(src, indices, updates, options.get("reduction", "none"), options["type"])


@lowers("ScatterElements", "Scatter", only={"reduction": SCATTER_FUNCTIONS}, types=SCATTERED)
def _scatter_elements(options: Options, src: Value, indices: Value, updates: Value) -> Value:
    _check_elements(src, indices, axis := src.axis(options["axis"]))
    size, strides = src.shape[axis], dense_strides(src.shape)

    def along_axis(index: Expression) -> Expression:
        own = where(index < 0, index + size, index)
        return where((own < 0) | (own > size - 1), NOWHERE, own * strides[axis])

    def along_other(stride: int, place: Expression, at: Expression) -> Expression:
        return where(place.equal(NOWHERE), place, place + at * stride)

    places = elementwise(along_axis, indices)
    for other in (a for a in range(src.rank) if a != axis and indices.shape[a] > 1):
        formula = partial(along_other, strides[other])
        places = elementwise(formula, places, positions(indices, other))
    reduction, group_tuples = options.get("reduction", "none"), math.prod(indices.shape[axis:])
    return scatter_flat(src, places, updates, reduction, options["type"], group_tuples)


@lowers("Expand", parameters={1: "shape"}, types=COMPUTED)
def _expand(options: Options, src: Value) -> Value:
    return broadcast(src, tuple(options.integers("shape")))


@lowers("Tile", parameters={1: "repeats"}, types=COMPUTED, since=6)
def _tile(options: Options, src: Value) -> Value:
    """Repeat a few axes at a time, since each takes two of a broadcast's limited axes."""
    repeats = options.integers("repeats")
    result, shape = Value.of(src.build, src.ref), [*src.ref.info.shape]
    counts, most = [repeats[own] for own in src.order], (MAX_RANK - 2) // 2
    for end in range(src.rank, 0, -most):
        axes = range(max(end - most, 0), end)
        outer, inner = math.prod(shape[: axes.start]), math.prod(shape[end:])
        once = (size for axis in axes for size in (1, shape[axis]))
        repeated = (size for axis in axes for size in (counts[axis], shape[axis]))
        result = broadcast(result.reshape(outer, *once, inner), (outer, *repeated, inner))
        shape[axes.start : end] = (counts[axis] * shape[axis] for axis in axes)
    return Value(src.build, result.contiguous().ref.viewed(shape), src.order)


@lowers("Trilu", parameters={1: "k"}, types=COMPUTED)
def _triangle(options: Options, src: Value) -> Value:
    diagonal = int(np.clip(options.number("k"), -src.shape[-2], src.shape[-1]))

    def formula(x: Expression, row: Expression, column: Expression) -> Expression:
        is_kept = column - row >= diagonal if options["upper"] else column - row <= diagonal
        return where(is_kept, x, 0)

    rows, columns = positions(src, -2), positions(src, -1)
    return elementwise(formula, src, rows, columns, dtype=stored_type(options["type"]))


@lowers("OneHot", parameters={1: "depth", 2: "values"}, types=COMPUTED)
def _one_hot(options: Options, indices: Value) -> Value:
    depth, (off, on) = int(options.number("depth")), options["values"]

    def formula(index: Expression, at: Expression, *choices: Expression) -> Expression:
        own = index.as_kind("i")
        return where(where(own < 0, own + depth, own).equal(at), *choices)

    column = indices.reshape(*indices.shape, 1)
    constants = map(indices.new_constant, (np.arange(depth, dtype=np.int32), on, off))
    result = elementwise(formula, column, *constants, dtype=stored_type(options["type"]))
    return result.moveaxis(-1, options["axis"])
