"""Finds how the size of a network's output follows that of its input."""

import math
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction

from ..conv.op import ConvOp
from ..core.op import Op
from ..core.splitting import Shape
from ..graph.graph import Graph, Ref, Slot
from ..kernels.statistics import ReduceOp
from ..kernels.windows import Sampling
from ..layers.movement import StridedSliceOp
from ..layers.windowed import WindowOp
from .windows import Scale, three_axes

# How much a window is enlarged to see how the output grows: a multiple of any usual stride.
PROBE_GROWTH = 192

Factors = Sequence[Fraction]  # for depth, height and width
SAME = (Fraction(1),) * 3


def scales_of(
    graph: Graph,
    scans: Collection[str],
    output: Ref,
    window: Shape,
    result_for: Callable[[Shape], Shape | None],
) -> list[Scale | None]:
    """Return the Scale of each spatial axis of an output, or None where it cannot be inferred.

    One size is ambiguous: 32 becomes 16 by a stride of 2, and by a margin of 16. So `result_for` is
    asked for the output's size with a larger window. If the network accepts no other size, the
    factor is derived from the strides in its graph.
    """
    scales: list[Scale | None] = []
    results = three_axes(output.info.shape[1:-1])
    for axis, (size, result) in enumerate(zip(window, results, strict=True)):
        if result == size:
            scales.append(Scale())
            continue
        if larger := result_for((*window[:axis], size + PROBE_GROWTH, *window[axis + 1 :])):
            factor = Fraction(larger[axis] - result, PROBE_GROWTH)
        else:
            factor = (_factors_to(output.slot, graph, scans) or [Fraction(0)] * 3)[axis]
        if factor > 0:
            scales.append(Scale(factor, math.floor(size * factor) - result))
        else:
            ratio = Fraction(result, size)
            scales.append(Scale(ratio) if result > 1 and _is_simple(ratio) else None)
    return scales


def _is_simple(factor: Fraction) -> bool:
    return 1 in (factor.numerator, factor.denominator)


def _factors_to(output: Slot, graph: Graph, scans: Collection[str]) -> Factors | None:
    """Return an output's size relative to the scans', from the strides between them, or None."""
    inputs = (graph.inputs[name] for name in scans)
    known: dict[Slot, tuple[Factors, Shape]] = {ref.slot: (SAME, _long_axes(ref)) for ref in inputs}
    for node in graph.nodes:
        # A reshape may turn space into channels, or the reverse.
        reached = [ref for ref in node.inputs.values() if ref.slot in known]
        traced = [ref for ref in reached if known[ref.slot][1] == _long_axes(ref)]
        if traced and (own := _factors_of(node.op)) is not None:
            largest = max(traced, key=lambda ref: math.prod(ref.info.shape[1:-1]))
            factors = [a * b for a, b in zip(known[largest.slot][0], own, strict=True)]
            known[node.dst.slot] = factors, _long_axes(node.dst)
    outputs = [ref for ref in graph.outputs.values() if isinstance(ref, Ref) and ref.slot is output]
    is_traced = output in known and all(_long_axes(ref) == known[output][1] for ref in outputs)
    return known[output][0] if is_traced else None


def _long_axes(ref: Ref) -> Shape:
    return tuple(size for size in ref.info.shape if size != 1)


def _factors_of(op: Op) -> Factors | None:
    """Return the factors by which an Op scales the spatial axes, or None if they are unknown."""
    if isinstance(op, ConvOp):
        return [Fraction(n) if op.is_transposed else Fraction(1, n) for n in op.stride]
    if isinstance(op, WindowOp):
        factors = [
            Fraction(w.dst_size, w.src_size) if isinstance(w, Sampling) else Fraction(1, w.stride)
            for w in op.windows
        ]
        # With fewer windows than spatial axes, it is not known which these are.
        is_clear = len(factors) == len(op.dst.shape) - 2 and all(map(_is_simple, factors))
        return [*SAME[len(factors) :], *factors] if is_clear else None
    has_steps = isinstance(op, StridedSliceOp) and any(each.step != 1 for each in op.ranges)
    return None if has_steps or isinstance(op, ReduceOp) else SAME
