"""Nodes that choose or place elements by their positions."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.splitting import Shape, dense_strides
from ..core.tensor_info import TensorInfo
from ..graph.builder import GraphBuilder, Value
from ..graph.graph import infos_of
from ..kernels import formulas
from ..kernels.access import Mode
from ..kernels.expression import Expression
from ..kernels.formulas import where
from ..kernels.gather import GatherOp, check_not_empty
from ..layers.checks import check_computed
from ..scattering.check import DTYPES, ScatterInfo, ScatterOp, check_scatter
from .nodes_reductions import checked
from .rules import COMPUTED, Options, lowers
from .values import alike, computed, moved, positions, sliced, stored_type

REDUCTIONS = {"none": "update", "mean": "add", **{n: n for n in ("add", "mul", "max", "min")}}
SCATTERED = (*DTYPES, "int64", "bool")
# A position outside every flat tensor.
NOWHERE = 2**31 - 1


def _check_indices(indices: Value, sizes: Sequence[int] | int, src: Value) -> None:
    """Refuse constant indices that are out of range. Kernels check those that are data."""
    if (data := indices.constant) is not None and np.any(
        (data < np.negative(sizes)) | (data >= sizes)
    ):
        raise ValidationError(f"an index lies outside the shape {src.shape}.")


def _gathered(
    build: GraphBuilder,
    src: Value,
    indices: Value,
    axes: Sequence[tuple[int, int, int]],
    chosen: Sequence[int],
) -> Value:
    """`axes` has each size of dst, with its strides in src and the indices."""
    check_computed("indices", indices.ref.info)
    shape, src_strides, index_strides = zip(*axes, strict=True) if axes else ((), (), ())
    modes = tuple(Mode(src.shape[axis], src.strides[axis]) for axis in chosen)
    infos, dst = {"src": src.ref.info, "indices": indices.ref.info}, TensorInfo(shape, src.dtype)
    check_not_empty(src.shape, shape)
    are_checked = indices.constant is not None
    op = GatherOp(infos, dst, src_strides, index_strides, modes, are_checked, name="Gather")
    return Value.plain(build.add(op, src=src.ref, indices=indices.ref))


def taken(build: GraphBuilder, src: Value, indices: Value, given_axis: int) -> Value:
    """As `numpy.take`. The other axes stay in their order in memory."""
    axis = src.axis(given_axis)
    _check_indices(indices, src.shape[axis], src)
    shape = src.shape[:axis] + indices.shape + src.shape[axis + 1 :]
    if indices.constant is not None and indices.constant.size == 1:
        at = int(indices.constant.item()) % src.shape[axis]
        return build.reshape(sliced(build, src, {axis: slice(at, at + 1)}), shape)
    axes: list[tuple[int, int, int]] = []
    order: list[int] = []
    for own in src.order:
        if own == axis:
            axes += [
                (n, 0, stride) for n, stride in zip(indices.shape, indices.strides, strict=True)
            ]
            order += range(axis, axis + indices.rank)
        else:
            axes.append((src.shape[own], src.strides[own], 0))
            order.append(own if own < axis else own + indices.rank - 1)
    return Value(_gathered(build, src, indices, axes, [axis]).ref, tuple(order))


@lowers("Gather", types=None)
def gather(build: GraphBuilder, options: Options, src: Value, indices: Value) -> Value:
    return taken(build, src, indices, options["axis"])


def _check_elements(src: Value, indices: Value, axis: int) -> None:
    pairs = enumerate(zip(indices.shape, src.shape, strict=False))
    if indices.rank != src.rank or any(n > size for a, (n, size) in pairs if a != axis):
        raise ValidationError(f"indices of shape {indices.shape} do not suit {src.shape}.")
    _check_indices(indices, src.shape[axis], src)


@lowers("GatherElements", types=None)
def gather_elements(build: GraphBuilder, options: Options, src: Value, indices: Value) -> Value:
    _check_elements(src, indices, axis := src.axis(options["axis"]))
    strides = [0 if a == axis else stride for a, stride in enumerate(src.strides)]
    return _gathered(
        build, src, indices, [*zip(indices.shape, strides, indices.strides, strict=True)], [axis]
    )


@lowers("GatherND", types=None)
def gather_tuples(build: GraphBuilder, options: Options, src: Value, indices: Value) -> Value:
    batch, (*outer, length) = options.get("batch_dims", 0), indices.shape
    if batch + length > src.rank or src.shape[:batch] != (*outer[:batch],):
        raise ValidationError(f"indices of shape {indices.shape} do not suit {src.shape}.")
    _check_indices(indices, src.shape[batch : batch + length], src)
    indices = Value.plain(build.plain(indices))
    axes = [
        (n, src.strides[a] if a < batch else 0, indices.strides[a]) for a, n in enumerate(outer)
    ]
    axes += [(src.shape[a], src.strides[a], 0) for a in range(batch + length, src.rank)]
    return _gathered(build, src, indices, axes, range(batch, batch + length))


def _checked_index(index: Expression, size: Expression) -> Expression:
    is_inside = formulas.at_least(index, formulas.negative(size)).apply(
        "and", index.apply("less", size)
    )
    return index.apply("checked_index", is_inside)


def _floor_of_mean(total: Expression, count: Expression) -> Expression:
    return formulas.floor_divided(total, formulas.as_kind(count, "i"))


def scattered(
    build: GraphBuilder,
    src: Value,
    indices: Value,
    updates: Value,
    reduction: str,
    declared: np.dtype[np.generic],
) -> Value:
    """As ScatterND."""
    blocks = src.shape[: indices.shape[-1]]
    if indices.constant is None and 0 not in indices.shape:
        indices = computed(build, _checked_index, indices, build.constant(np.array(blocks)))
    info, tuples = ScatterInfo(REDUCTIONS[reduction], negative="wrap"), build.plain(indices)

    def once(src: Value, updates: Value) -> Value:
        operands = {"src": build.plain(src), "updates": build.plain(updates), "indices": tuples}
        op = check_scatter(infos_of(operands), info)
        assert isinstance(op, ScatterOp)
        return Value.plain(build.add(replace(op, keeps_nan=True), **operands))

    def in_type(dtype: object) -> Value:
        return once(build.cast(src, dtype), build.cast(updates, dtype))

    if reduction == "mean":
        if declared.kind == "b":
            raise ValidationError("a mean needs numbers, but the data is bool.")
        ones = (
            build.cast(build.constant(np.ones(shape, np.float32)), np.float32)
            for shape in (blocks, ())
        )
        divisors = build.reshape(once(*ones), blocks + (1,) * (src.rank - len(blocks)))
        if declared.kind == "f":
            return computed(build, operator.truediv, in_type(np.float32), divisors, dtype=src.dtype)
        sums = checked(build, np.dtype(np.int64), in_type(np.int32), in_type(np.float32))
        return computed(build, _floor_of_mean, sums, divisors, dtype=stored_type(declared))
    if declared.kind == "f":
        return once(*alike(build, src, updates))
    if declared.kind == "b":
        return build.cast(in_type(np.int32), bool)
    exact = in_type(stored_type(declared))
    return (
        checked(build, declared, exact, in_type(np.float32))
        if reduction in ("add", "mul") and declared == np.int64
        else exact
    )


@lowers("ScatterND", only={"reduction": REDUCTIONS}, types=SCATTERED)
def scatter_tuples(
    build: GraphBuilder, options: Options, src: Value, indices: Value, updates: Value
) -> Value:
    if indices.rank == 1:  # One tuple, where ours would be a list of single indices.
        indices, updates = (build.reshape(v, (1, *v.shape)) for v in (indices, updates))
    _check_indices(indices, src.shape[: indices.shape[-1]], src)
    return scattered(
        build, src, indices, updates, options.get("reduction", "none"), options["type"]
    )


def scattered_flat(
    build: GraphBuilder,
    src: Value,
    places: Value,
    updates: Value,
    reduction: str,
    declared: np.dtype[np.generic],
) -> Value:
    """`places` is like `updates`, and counts the elements of src in row-major order."""
    count = math.prod(updates.shape)
    flat = build.reshape(src, (math.prod(src.shape),))
    places, updates = build.reshape(places, (count, 1)), build.reshape(updates, (count,))
    return build.reshape(scattered(build, flat, places, updates, reduction, declared), src.shape)


@lowers("ScatterElements", "Scatter", only={"reduction": REDUCTIONS}, types=SCATTERED)
def scatter_elements(
    build: GraphBuilder, options: Options, src: Value, indices: Value, updates: Value
) -> Value:
    _check_elements(src, indices, axis := src.axis(options["axis"]))
    size, strides = src.shape[axis], dense_strides(src.shape)

    def along_axis(index: Expression) -> Expression:
        own = where(index.apply("less", 0), index + size, index)
        is_outside = own.apply("less", 0).apply("or", formulas.greater(own, size - 1))
        return where(is_outside, NOWHERE, own * strides[axis])

    places = computed(build, along_axis, indices)
    for other in (a for a in range(src.rank) if a != axis and indices.shape[a] > 1):

        def moved_on(place: Expression, at: Expression, stride: int = strides[other]) -> Expression:
            return where(place.apply("equal", NOWHERE), place, place + at * stride)

        places = computed(build, moved_on, places, positions(build, indices.shape, other))
    return scattered_flat(
        build, src, places, updates, options.get("reduction", "none"), options["type"]
    )


def expanded(build: GraphBuilder, src: Value, shape: Shape) -> Value:
    if math.prod(np.broadcast_shapes(src.shape, shape)) == math.prod(src.shape):
        return build.reshape(src, np.broadcast_shapes(src.shape, shape))
    return computed(
        build, lambda x: x, src, dtype=stored_type(src.dtype), shape=shape, name="Expand"
    )


@lowers("Expand", parameters={1: "shape"}, types=COMPUTED)
def expand(build: GraphBuilder, options: Options, src: Value) -> Value:
    return expanded(build, src, tuple(options.integers("shape")))


@lowers("Tile", parameters={1: "repeats"}, types=COMPUTED, since=6)
def tile(build: GraphBuilder, options: Options, src: Value) -> Value:
    """One axis at a time, in the order of memory."""
    repeats, order = options.integers("repeats"), src.order
    result, shape = Value.plain(src.ref), [*src.ref.info.shape]
    for axis, count in reversed([*enumerate(repeats[own] for own in order)]):
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
        result = expanded(build, build.reshape(result, (outer, 1, inner)), (outer, count, inner))
        shape[axis] *= count
    return Value(build.plain(result).viewed(shape), order)


@lowers("Trilu", parameters={1: "k"}, types=COMPUTED)
def triangle(build: GraphBuilder, options: Options, src: Value) -> Value:
    diagonal = int(np.clip(options.number("k"), -src.shape[-2], src.shape[-1]))

    def formula(x: Expression, row: Expression, column: Expression) -> Expression:
        is_kept = formulas.at_least if options["upper"] else formulas.at_most
        return where(is_kept(column - row, Expression.constant(diagonal, "i")), x, 0)

    rows, columns = (positions(build, src.shape, axis) for axis in (-2, -1))
    return computed(build, formula, src, rows, columns, dtype=stored_type(options["type"]))


@lowers("OneHot", parameters={1: "depth", 2: "values"}, types=COMPUTED)
def one_hot(build: GraphBuilder, options: Options, indices: Value) -> Value:
    depth, (off, on) = int(options.number("depth")), options["values"]

    def formula(index: Expression, at: Expression, *choices: Expression) -> Expression:
        own = formulas.as_kind(index, "i")
        return where(where(own.apply("less", 0), own + depth, own).apply("equal", at), *choices)

    column = build.reshape(indices, (*indices.shape, 1))
    operands = positions(build, (depth,), 0), *(build.constant(np.array(x)) for x in (on, off))
    result = computed(build, formula, column, *operands, dtype=stored_type(options["type"]))
    return moved(result, -1, options["axis"])
