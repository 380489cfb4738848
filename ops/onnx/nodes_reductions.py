"""Reductions, running sums, and the positions of the largest elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import TensorInfo
from ..graph.builder import GraphBuilder, Value
from ..graph.labels import labels_of
from ..kernels import formulas
from ..kernels.expression import Expression
from ..kernels.formulas import as_kind, where
from ..kernels.reduction import reduced_shape
from ..kernels.sorting import TopPositionsOp
from ..kernels.windows import Window
from ..layers.indexing import check_gather
from ..layers.reductions import ReduceOp
from ..layers.windowed import WindowOp
from .rules import COMPUTED, Options, lowers
from .values import computed, float_type, moved, sliced, stored_type

Formula = Callable[[Expression], Expression]

# The function, and any formulas before and after it.
REDUCTIONS: dict[str, tuple[str, Formula | None, Formula | None]] = {
    "ReduceMean": ("mean", None, None),
    "ReduceSum": ("sum", None, None),
    "ReduceProd": ("product", None, None),
    "ReduceMax": ("max", None, None),
    "ReduceMin": ("min", None, None),
    "ReduceL1": ("sum", formulas.absolute, None),
    "ReduceSumSquare": ("sum", lambda x: x * x, None),
    "ReduceL2": ("sum", lambda x: x * x, lambda x: x.apply("sqrt")),
    "ReduceLogSum": ("sum", None, lambda x: x.apply("log")),
    "GlobalAveragePool": ("mean", None, None),
    "GlobalMaxPool": ("max", None, None),
}
NAMES = {"mean": "Mean", "max": "Largest", "min": "Smallest", "product": "Product", "sum": "Sum"}
OF_INTEGERS = [f"Reduce{name}" for name in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "SumSquare")]
# Of a running sum. Each pass adds so many of the sums of the pass before.
TAPS = 16


def reduced(
    build: GraphBuilder,
    function: str,
    src: Value,
    axes: Sequence[int],
    before: Formula | None = None,
    dtype: Any = None,
) -> Value:
    """Reduce some axes, which stay, of src or of a formula of it."""
    stored = tuple(sorted({*map(src.stored_axis, axes)}))
    dst = TensorInfo(reduced_shape(src.ref.info.shape, stored, keepdim=True), dtype or src.dtype)
    value = before and before(Expression.input("src", src.dtype))
    op = ReduceOp({"src": src.ref.info}, dst, function, stored, value, name=NAMES[function])
    return Value(build.add(op, src=src.ref), src.order)


def _axes_of(options: Options, src: Value) -> list[int]:
    if options["kind"].startswith("Global"):
        return [*range(2, src.rank)]
    everything = [] if options.get("noop_with_empty_axes") else [*range(src.rank)]
    return options.integers("axes") or everything


def _without(build: GraphBuilder, value: Value, axes: list[int], options: Options) -> Value:
    dropped = [] if options.get("keepdims", 1) else [*map(value.axis, axes)]
    return build.reshape(value, [n for axis, n in enumerate(value.shape) if axis not in dropped])


@lowers(*OF_INTEGERS, parameters={1: "axes"}, types=COMPUTED)
@lowers(*REDUCTIONS, parameters={1: "axes"})
def reduce(build: GraphBuilder, options: Options, src: Value) -> Value:
    (function, before, after), axes = REDUCTIONS[options["kind"]], _axes_of(options, src)
    declared = options["type"]
    if declared.kind != "f" and function == "mean":
        count = max(math.prod(src.shape[axis] for axis in {*map(src.axis, axes)}), 1)
        total = reduced(build, "sum", src, axes, dtype=np.int64)
        mean = computed(build, lambda x: x / count, total, dtype=stored_type(declared))
        return _without(build, mean, axes, options)
    if declared.kind != "f":
        exact = before and (lambda x: formulas.in_type(before, declared, x))
        return _without(build, reduced(build, function, src, axes, exact, declared), axes, options)
    result = reduced(build, function, src, axes, before, np.float32 if after else None)
    result = computed(build, after, result, dtype=src.dtype) if after else result
    return _without(build, result, axes, options)


@lowers("GlobalLpPool")
def global_norm(build: GraphBuilder, options: Options, src: Value) -> Value:
    power, axes = options["p"], _axes_of(options, src)
    total = reduced(
        build, "sum", src, axes, lambda x: x.apply("abs").apply("pow", power), np.float32
    )
    return computed(build, lambda x: x.apply("pow", 1 / power), total, dtype=src.dtype)


@lowers("ReduceLogSumExp", parameters={1: "axes"})
def log_sum_exp(build: GraphBuilder, options: Options, src: Value) -> Value:
    axes = _axes_of(options, src)
    largest = reduced(build, "max", src, axes)
    shift = computed(build, lambda x: where(x.apply("is_finite"), x, 0), largest)
    shifted = computed(build, lambda x, by: (x - by).apply("exp"), src, shift, dtype=np.float32)
    total = reduced(build, "sum", shifted, axes)
    result = computed(build, lambda x, by: x.apply("log") + by, total, shift, dtype=src.dtype)
    return _without(build, result, axes, options)


@lowers("ArgMax", "ArgMin", types=COMPUTED)
def position_of_extreme(build: GraphBuilder, options: Options, src: Value) -> Value:
    """The positions stay as narrow as they can."""
    axis, takes_last = src.axis(options["axis"]), options.get("select_last_index")
    src = sliced(build, src, {axis: slice(None, None, -1)}) if takes_last else src
    size, found = src.shape[axis], labels_of(build, src, axis, options["kind"].lower())
    if takes_last:
        found = computed(
            build, lambda x: formulas.negative(x) + (size - 1), found, dtype=found.dtype
        )
    return _without(build, found, [axis], options)


@lowers("CumSum", parameters={1: "axis"}, types=COMPUTED)
def running_sum(build: GraphBuilder, options: Options, src: Value) -> Value:
    axis, declared = src.stored_axis(options.number("axis")), options["type"]
    size, is_exclusive = src.ref.info.shape[axis], int(options["exclusive"])

    def summed(value: Value) -> Value:
        step = 1
        while step < size or step == 1:
            taps = min(TAPS, max(math.ceil(size / step), 1))
            shift = is_exclusive if step == 1 else 0
            padding = -shift if options["reverse"] else (taps - 1) * step + shift
            window = Window(size, size, taps, dilation=step, padding=padding)
            op = WindowOp.of({"src": value.ref.info}, "sum", axis, [window])
            value, step = (
                Value(build.add(op.named("CumSum"), src=value.ref), src.order),
                step * TAPS,
            )
        return value

    rough = summed(build.cast(src, np.float32))
    if declared.kind == "f":
        return build.cast(rough, float_type(build, src))
    exact = summed(computed(build, lambda x: x, src))
    return checked(build, declared, exact, rough)


def checked(build: GraphBuilder, declared: np.dtype[Any], exact: Value, rough: Value) -> Value:
    """Return integers that were computed in 32 bits. `rough` shows where an int64 has wrapped."""
    if declared != np.int64:
        return exact
    return computed(build, formulas.checked, exact, rough, dtype=stored_type(declared))


@lowers("TopK", parameters={1: "k"}, types=COMPUTED, has_many_outputs=True)
def top_k(build: GraphBuilder, options: Options, src: Value) -> list[Value]:
    axis, count = src.axis(options["axis"]), options.number("k")
    if not 0 <= count <= src.shape[axis]:
        raise ValidationError(f"k is {count}, but axis {axis} of {src.shape} has fewer.")

    def rank_of(x: Expression) -> Expression:
        rank = x.apply("rank") if x.kind == "f" else as_kind(x, "i")
        return rank if options.get("largest", 1) else formulas.inverted(rank)

    rows = moved(src, axis, -1)
    *outer, length = rows.shape
    ranks = build.plain(computed(build, rank_of, rows)).viewed((math.prod(outer), length))
    dst = TensorInfo((math.prod(outer), count), np.int32)
    op = TopPositionsOp({"src": ranks.info}, dst, name="TopK")
    found = build.add(op, src=ranks).viewed((*outer, count))
    values = build.call(check_gather, -1, src=build.plain(rows), index=found)
    return [moved(Value.plain(each), -1, axis) for each in (values, found)]
