"""Nodes that reshape, move or select elements."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from wgpu_backend.errors import ValidationError

from ..core.splitting import ceil_div
from ..graph.builder import GraphBuilder, Value
from ..layers.checks import FLOATS
from ..layers.movement import CatInfo, SliceInfo, check_cat, check_slice, numbered
from ..padding.check import PadInfo, check_pad
from ..scattering.check import DTYPES, ScatterInfo, check_scatter
from .nodes_math import combine, common_order, misfit
from .rules import Options, lowers

REDUCTIONS = {"none": "update", "mean": "add", **{n: n for n in ("add", "mul", "max", "min")}}


@lowers("Identity", types=None)
def identity(_: GraphBuilder, __: Options, src: Value) -> Value:
    return src


@lowers("Dropout", parameters={1: "ratio", 2: "training_mode"}, since=7)
def dropout(_: GraphBuilder, options: Options, src: Value) -> Value:
    if options.number("training_mode"):
        raise ValidationError("it is in training mode. Export the model after eval().")
    return src


@lowers("Cast", types=(*FLOATS, "int64", "int32", "int16", "uint16", "int8", "uint8"))
def cast(build: GraphBuilder, options: Options, src: Value) -> Value:
    """Only an output has to be of the very type, and is cast at the end."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(options["to"])
    if dtype.name in FLOATS:
        return build.cast(src, build.precision)
    if dtype.kind not in "iu" or not np.can_cast(src.dtype, dtype):
        raise ValidationError(f"{src.dtype} cannot be cast to {dtype} on the device.")
    return src


@lowers("Reshape", parameters={1: "shape"}, types=None)
def reshape(build: GraphBuilder, options: Options, src: Value) -> Value:
    sizes = [
        src.shape[axis] if size == 0 and not options.get("allowzero") else size
        for axis, size in enumerate(options.integers("shape"))
    ]
    return build.reshape(src, np.broadcast_to(False, src.shape).reshape(sizes).shape)


@lowers("Flatten", types=None)
def flatten(build: GraphBuilder, options: Options, src: Value) -> Value:
    axis = options["axis"]
    return build.reshape(src, (math.prod(src.shape[:axis]), math.prod(src.shape[axis:])))


@lowers("Squeeze", "Unsqueeze", parameters={1: "axes"}, types=None)
def squeeze(build: GraphBuilder, options: Options, src: Value) -> Value:
    like, axes = np.broadcast_to(False, src.shape), tuple(options.integers("axes"))
    is_squeeze = options["kind"] == "Squeeze"
    changed = like.squeeze(axes or None) if is_squeeze else np.expand_dims(like, axes)
    return build.reshape(src, changed.shape)


@lowers("Transpose", types=None)
def transpose(_: GraphBuilder, options: Options, src: Value) -> Value:
    return src.transposed(options.integers("perm", range(src.rank)[::-1]))


@lowers("Concat", types=None, needs_true_types=True)
def concat(build: GraphBuilder, options: Options, *values: Value) -> Value:
    axis = values[0].axis(options["axis"])
    if len({(*value.shape[:axis], *value.shape[axis + 1 :]) for value in values}) > 1:
        raise misfit(values, f"may differ only on axis {axis}")
    order = common_order([*values])
    info = CatInfo(order.index(axis))
    refs = numbered([build.in_order(value, order) for value in values])
    return Value(build.call(check_cat, info, **refs), order)


def _sliced(build: GraphBuilder, src: Value, parts: Mapping[int, slice]) -> Value:
    slices = [parts.get(axis, slice(None)) for axis in src.order]
    if all(range(n)[part] == range(n) for n, part in zip(src.ref.info.shape, slices, strict=True)):
        return src
    return build.apply(check_slice, SliceInfo(slices), src)


@lowers("Slice", parameters={1: "starts", 2: "ends", 3: "axes", 4: "steps"}, types=None)
def strided_slice(build: GraphBuilder, options: Options, src: Value) -> Value:
    starts, ends = options.integers("starts"), options.integers("ends")
    axes = map(src.axis, options.integers("axes", range(len(starts))))
    steps = options.integers("steps", [1] * len(starts))
    # Going backwards from before the beginning, ONNX takes the first element and Python none.
    parts = {
        axis: slice(max(start, -src.shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return _sliced(build, src, parts)


@lowers("Split", parameters={1: "split"}, types=None, has_many_outputs=True)
def split(build: GraphBuilder, options: Options, src: Value) -> list[Value]:
    axis, count = src.axis(options["axis"]), options["outputs"]
    sizes = options.integers("split", [ceil_div(src.shape[axis], count)] * count)
    if "split" in options and (len(sizes), sum(sizes)) != (count, src.shape[axis]):
        raise ValidationError(f"the parts {sizes} do not make up axis {axis} of {src.shape}.")
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_sliced(build, src, {axis: slice(*pair)}) for pair in ends]


@lowers(
    "Pad",
    parameters={1: "pads", 2: "value", 3: "axes"},
    only={"mode": ("constant", "reflect", "edge", "wrap")},
    types=None,
    needs_true_types=True,
)
def pad(build: GraphBuilder, options: Options, src: Value) -> Value:
    axes = [*map(src.axis, options.integers("axes", range(src.rank)))]
    pads, mode, value = options.integers("pads"), options["mode"], options.number("value")
    pairs = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if mode != "constant":  # ONNX crops first, and so repeats other elements than we would.
        crops = {
            axis: slice(max(-before, 0), max(src.shape[axis] + min(after, 0), 0))
            for axis, (before, after) in pairs.items()
        }
        src = _sliced(build, src, crops)
        pairs = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in pairs.items()}
    amounts = [pairs.get(axis, (0, 0)) for axis in range(src.rank)]
    if not any(map(any, amounts)):
        return src
    if src.dtype.kind == "f":
        with np.errstate(over="ignore"):  # The lowest float32 stands for minus infinity.
            value = src.dtype.type(value)
    padded = build.apply(
        check_pad, PadInfo([amounts[axis] for axis in src.order], mode, value), src
    )
    adds_zeros = (mode, value) == ("constant", 0) and min(pads) >= 0
    return replace(padded, padded_from=(src, amounts) if adds_zeros else None)


@lowers("ScatterND", only={"reduction": REDUCTIONS}, types=DTYPES, needs_true_types=True)
def scatter(
    build: GraphBuilder, options: Options, src: Value, indices: Value, updates: Value
) -> Value:
    if indices.rank == 1:  # One tuple, where ours would be a list of single indices.
        indices, updates = (build.reshape(v, (1, *v.shape)) for v in (indices, updates))
    if indices.constant is not None:
        sizes = np.array(src.shape[: indices.shape[-1]])
        if np.any((indices.constant < -sizes) | (indices.constant >= sizes)):
            raise ValidationError(f"an index lies outside the shape {src.shape}.")
    reduction = options.get("reduction", "none")
    info, where = ScatterInfo(REDUCTIONS[reduction], negative="wrap"), build.plain(indices)

    def scattered(src: Value, updates: Value) -> Value:
        operands = {"src": build.plain(src), "updates": build.plain(updates), "indices": where}
        return Value.plain(build.call(check_scatter, info, **operands))

    result = scattered(src, updates)
    if reduction != "mean":
        return result
    if src.dtype != np.float32:
        raise ValidationError(f"a mean needs float32 to count in, but the data is {src.dtype}.")
    blocks = src.shape[: indices.shape[-1]]
    counts = scattered(*(build.constant(np.ones(shape, np.float32)) for shape in (blocks, ())))
    divisors = build.reshape(counts, blocks + (1,) * (src.rank - len(blocks)))
    return combine(build, "div", result, divisors)
