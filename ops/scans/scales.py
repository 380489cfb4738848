"""Finds how the size of a network's output follows that of its input."""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

from ..conv.op import ConvOp
from ..core.op import Op
from ..core.splitting import Shape
from ..graph.graph import Graph, Ref, Slot
from ..kernels.windows import Sampling
from ..layers.movement import StridedSliceOp
from ..layers.reductions import ReduceOp
from ..layers.windowed import WindowOp
from .windows import Scale

Factors = Sequence[Fraction]  # for depth, height and width
SAME = (Fraction(1),) * 3


def scales_of(
    graph: Graph, scans: Collection[str], output: Ref, window: Shape, result: Shape
) -> list[Scale | None]:
    """Return that of each spatial axis, or None where it cannot be told.

    Sizes alone are ambiguous: 32 becomes 16 by a stride of 2, and by a margin of 16. So the strides
    decide, where they can be followed from the input to the output.
    """
    factors = _factors_to(output.slot, graph, scans) or (None,) * len(window)
    # A resize may be to a given size, so its factor is no reason to doubt that the size is kept.
    has_resize = any(getattr(node.op, "function", None) == "interpolate" for node in graph.nodes)
    return [
        Scale()
        if own == size and (has_resize or not factor or factor <= 1)
        else _scale_of(size, own, factor)
        for size, own, factor in zip(window, result, factors, strict=True)
    ]


def _scale_of(size: int, result: int, factor: Fraction | None) -> Scale | None:
    if factor is not None:
        return Scale(factor, math.floor(size * factor) - result)
    is_simple = result % size == 0 or (result > 1 and size % result == 0)
    return Scale(Fraction(result, size)) if is_simple else None


def _factors_to(output: Slot, graph: Graph, scans: Collection[str]) -> Factors | None:
    known: dict[Slot, tuple[Factors, Shape]] = {
        graph.inputs[name].slot: (SAME, _long_axes(graph.inputs[name])) for name in scans
    }
    for node in graph.nodes:
        # A reshape may turn space into channels, or the reverse.
        traced = [
            r for r in node.inputs.values() if r.slot in known and known[r.slot][1] == _long_axes(r)
        ]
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
    if isinstance(op, ConvOp):
        return [Fraction(n) if op.is_transposed else Fraction(1, n) for n in op.stride]
    if isinstance(op, WindowOp):
        factors = [
            Fraction(w.dst_size, w.src_size) if isinstance(w, Sampling) else Fraction(1, w.stride)
            for w in op.windows
        ]
        # With fewer windows than spatial axes, it is not known which these are.
        return [*SAME[len(factors) :], *factors] if len(factors) == len(op.dst.shape) - 2 else None
    has_steps = isinstance(op, StridedSliceOp) and any(each.step != 1 for each in op.ranges)
    return None if has_steps or isinstance(op, ReduceOp) else SAME
