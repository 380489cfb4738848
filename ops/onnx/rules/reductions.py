"""Rules for reductions, running sums, and the positions of the largest elements."""

import math
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.tensor_info import TensorInfo
from ...graph.functions import overflow_checked, stored_type
from ...graph.labels import labels_of
from ...graph.value import Value, elementwise, float_type
from ...kernels import formulas
from ...kernels.expression import Expression
from ...kernels.running_sum import RunningSumOp
from ...kernels.sorting import TopPositionsOp
from ...layers.elementwise import Formula
from ...layers.indexing import check_gather
from .table import COMPUTED, Options, lowers

# The function, and any formulas before and after it.
REDUCTIONS: dict[str, tuple[str, Formula | None, Formula | None]] = {
    "ReduceMean": ("mean", None, None),
    "ReduceSum": ("sum", None, None),
    "ReduceProd": ("product", None, None),
    "ReduceMax": ("max", None, None),
    "ReduceMin": ("min", None, None),
    "ReduceL1": ("sum", abs, None),
    "ReduceSumSquare": ("sum", lambda x: x * x, None),
    "ReduceL2": ("sum", lambda x: x * x, Expression.sqrt),
    "ReduceLogSum": ("sum", None, Expression.log),
    "GlobalAveragePool": ("mean", None, None),
    "GlobalMaxPool": ("max", None, None),
}
OF_INTEGERS = [f"Reduce{name}" for name in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "SumSquare")]


def _axes_of(options: Options, src: Value) -> list[int]:
    """Return the axes that a node reduces."""
    if options["kind"].startswith("Global"):
        return [*range(2, src.rank)]
    everything = [] if options.get("noop_with_empty_axes") else [*range(src.rank)]
    return options.integers("axes") or everything


def _squeezed(value: Value, axes: list[int], options: Options) -> Value:
    """Remove the reduced axes, unless the node keeps them."""
    return value if options.get("keepdims", 1) else value.squeeze(axes)


@lowers(*OF_INTEGERS, parameters={1: "axes"}, types=COMPUTED)
@lowers(*REDUCTIONS, parameters={1: "axes"})
def _reduce(options: Options, src: Value) -> Value:
    (function, before, after), axes = REDUCTIONS[options["kind"]], _axes_of(options, src)
    declared = options["type"]
    if declared.kind == "f":
        result = src.reduce(function, axes, before, np.float32 if after else None)
        result = elementwise(after, result, dtype=src.dtype) if after else result
    elif function == "mean":
        count = max(math.prod(src.shape[axis] for axis in {*map(src.axis, axes)}), 1)
        total = src.reduce("sum", axes, dtype=np.int64)
        result = elementwise(lambda x: x / count, total, dtype=stored_type(declared))
    else:
        exact = before and (lambda x: formulas.in_type(before, declared, x))
        result = src.reduce(function, axes, exact, declared)
    return _squeezed(result, axes, options)


@lowers("GlobalLpPool")
def _global_norm(options: Options, src: Value) -> Value:
    power = options["p"]
    total = src.reduce("sum", _axes_of(options, src), lambda x: abs(x) ** power, np.float32)
    return elementwise(lambda x: x.root(power), total, dtype=src.dtype)


@lowers("ReduceLogSumExp", parameters={1: "axes"})
def _log_sum_exp(options: Options, src: Value) -> Value:
    axes = _axes_of(options, src)
    return _squeezed(src.reduce("logsumexp", axes), axes, options)


@lowers("ArgMax", "ArgMin", types=COMPUTED)
def _position_of_extreme(options: Options, src: Value) -> Value:
    """Find the largest or smallest element along an axis, in the narrowest type that holds it."""
    axis, takes_last = src.axis(options["axis"]), options.get("select_last_index")
    src = src.sliced({axis: slice(None, None, -1)}) if takes_last else src
    found = labels_of(src, axis, options["kind"].lower())
    if takes_last:
        found = elementwise(lambda x: src.shape[axis] - 1 - x, found, dtype=found.dtype)
    return _squeezed(found, [axis], options)


@lowers("CumSum", parameters={1: "axis"}, types=COMPUTED)
def _running_sum(options: Options, src: Value) -> Value:
    axis, declared = src.axis(options.number("axis")), options["type"]
    direction = {axis: slice(None, None, -1 if options["reverse"] else 1)}
    src = src.sliced(direction)
    stored, at = src.ref.info.shape, src.stored_axis(axis)
    shape = math.prod(stored[:at]), stored[at], math.prod(stored[at + 1 :])

    def summed(value: Value, dtype: Any) -> Value:
        ref, dst = value.ref.viewed(shape), TensorInfo(shape, dtype)
        op = RunningSumOp({"src": ref.info}, dst, bool(options["exclusive"]), name="CumSum")
        return Value(src.build, src.build.add(op, src=ref).viewed(stored), src.order)

    if declared.kind == "f":
        return summed(src, float_type(src)).sliced(direction)
    sums = summed(src.astype(np.int32), np.int32)
    if declared == np.int64:
        sums = overflow_checked(sums, summed(src.astype(np.float32), np.float32))
    return sums.sliced(direction)


@lowers("TopK", parameters={1: "k"}, types=COMPUTED, has_many_outputs=True)
def _top_k(options: Options, src: Value) -> list[Value]:
    axis, count, build = src.axis(options["axis"]), options.number("k"), src.build
    if not 0 <= count <= src.shape[axis]:
        raise ValidationError(f"k is {count}, but axis {axis} of {src.shape} has fewer.")

    def sort_key(x: Expression) -> Expression:
        key = x.apply("rank") if x.kind == "f" else x.as_kind("i")
        return key if options.get("largest", 1) else ~key

    rows = src.moveaxis(axis, -1)
    *outer, length = rows.shape
    keys = elementwise(sort_key, rows).contiguous().ref.viewed((math.prod(outer), length))
    dst = TensorInfo((math.prod(outer), count), np.int32)
    op = TopPositionsOp({"src": keys.info}, dst, name="TopK")
    found = Value.of(build, build.add(op, src=keys).viewed((*outer, count)))
    values = rows.contiguous().apply(check_gather, -1, index=found.ref)
    return [each.moveaxis(-1, axis) for each in (values, found)]
