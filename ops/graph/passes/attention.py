"""Lets matrix products read through the copies before them, and fuses attention.

Attention is recognised by what the nodes compute, however an exporter decomposes it. It is a matrix
product in which one operand is a softmax along the summed axis, of some Expression of another
product.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from ...core.op import Op
from ...core.splitting import dense_strides
from ...kernels.access import Access, Axis, Mode
from ...kernels.attention import OWN_BINDINGS, SCORE, AttentionOp
from ...kernels.elementwise import RESULT, ElementwiseOp, broadcast_strides
from ...kernels.expression import Expression, where
from ...kernels.product import ProductOp
from ...kernels.statistics import NormalizeOp
from ...layers.movement import StridedSliceOp
from ...layers.reductions import MASKED_SOFTMAX, SOFTMAX
from ..graph import Graph, Node, Ref, Slot
from .folding import as_affine
from .rewriting import Context, Producers, rewrite_nodes

Read = tuple[Ref, Access]
OPERANDS = "src", "other"
# Each term of the score is computed four times in the kernel's loop.
MAX_SCORE_TERMS = 64


def read_through_copies(graph: Graph, _: Context) -> Graph:
    """Let products read their operands from before any transposition, slice or constant factor."""
    return rewrite_nodes(graph, _reading_in_place)


def _reading_in_place(node: Node, producers: Producers) -> Node:
    """Return a product without the copies and the constant factors before it."""
    while isinstance(op := node.op, ProductOp):
        for side, name in enumerate(OPERANDS):
            before = producers.get(node.inputs[name].slot)
            factor = before and _factor_of(before)
            if not (before and factor):
                continue
            if read := _access_to_input(before, min(before.inputs), op.accesses[side]):
                accesses = (read[1], op.accesses[1]) if side == 0 else (op.accesses[0], read[1])
                scaled = op.epilogue.substitute({"result": RESULT * factor})
                changes = {"accesses": accesses, "epilogue": op.epilogue if factor == 1 else scaled}
                if replace(op, accesses=accesses).box is not None:
                    node = node.reading({**node.inputs, name: read[0]}, **changes)
                    break
        else:
            break
    return node


def _factor_of(node: Node) -> float | None:
    """Return the constant factor of a node that only moves or scales floats, or else None."""
    if isinstance(node.op, StridedSliceOp):
        return 1
    if not _is_elementwise(node.op) or [r.info.dtype.kind for r in node.inputs.values()] != ["f"]:
        return None
    with np.errstate(all="ignore"):
        scale, shift = as_affine(node.op.expression, {}) or (0, 0)
    return float(scale) if shift == 0 and 1e-9 < abs(scale) < 1e9 else None


def _is_elementwise(op: Op) -> TypeGuard[ElementwiseOp]:
    return isinstance(op, ElementwiseOp) and not (op.inner_axes or op.is_checked)


def _access_to_input(node: Node, name: str, access: Access) -> Read | None:
    """Translate an Access to a node's result into an Access to its input `name`.

    The node is a strided copy or is elementwise. Return the input with that Access, or None if
    strides cannot express it.
    """
    op, ref = node.op, node.inputs[name]
    if isinstance(op, StridedSliceOp):
        found = access.composed_with(op.dst.shape, op.source.strides, op.source.start)
    else:
        found = access.composed_with(op.dst.shape, broadcast_strides(ref.info.shape, op.dst.shape))
    return found and (ref, found)


def fuse_attention(graph: Graph, context: Context) -> Graph:
    """Replace each product of a softmax of a product by one attention node."""
    readers, bindings = graph.readers(), context.limits.max_storage_buffers_per_shader_stage

    def rewrite(node: Node, producers: Producers) -> Node:
        if not (isinstance(node.op, ProductOp) and node.op.dst.nbytes and node.op.terms):
            return node
        # Masks and biases are computed in the kernel too, unless they need too many bindings.
        for side, computes_all in itertools.product(range(2), (True, False)):
            match = _Attention(node, side, producers, computes_all)
            fused = match.fused(is_read_once=lambda slot: readers[slot] == 1)
            if fused and len(fused.inputs) - 3 + OWN_BINDINGS <= bindings:
                return fused
        return node

    return rewrite_nodes(graph, rewrite)


class _Attention:
    """An attempt to match attention, with the weights on one `side` of the last product."""

    def __init__(self, last: Node, side: int, producers: Producers, computes_all: bool) -> None:
        self._last, self._side = last, side
        self._producers, self._computes_all = producers, computes_all
        self._reads: dict[str, Read] = {}
        self._scores: tuple[Node, Access] | None = None

    def fused(self, is_read_once: Callable[[Slot], bool]) -> Node | None:
        """Return the attention node that takes the last product's place, or None if none does."""
        op = self._last.op
        assert isinstance(op, ProductOp)
        weights, value, dst, columns = _by_rows(op, self._side)
        ref, if_not_a_number = self._last.inputs[OPERANDS[self._side]], np.nan
        softmax = self._producers.get(ref.slot)
        # Half-precision models cast their weights, which this kernel never stores.
        if softmax and is_read_once(ref.slot) and _only_applies(softmax, _rounded_to_float16):
            (ref,) = softmax.inputs.values()
            softmax = self._producers.get(ref.slot)
        # PyTorch's attention gives zeros for a row that is all masked, by replacing NaN.
        if softmax and is_read_once(ref.slot) and _only_applies(softmax, _zero_for_nan):
            (ref,), if_not_a_number = softmax.inputs.values(), 0
            softmax = self._producers.get(ref.slot)
        if not (softmax and is_read_once(ref.slot) and _is_along_keys(softmax, weights)):
            return None
        assert isinstance(softmax.op, NormalizeOp)
        score = self._value_of(softmax.inputs["src"], weights)
        if self._scores is None or len(score.terms) > MAX_SCORE_TERMS or op.epilogue != RESULT:
            return None
        if (vectors := _query_and_key(*self._scores)) is None:
            return None
        other = self._last.inputs[OPERANDS[1 - self._side]]
        reads = {**vectors, "value": (other, _with_last(value, columns[0]))}
        reads |= {n: (ref, _with_last(x, (Mode(1, 0),))) for n, (ref, x) in self._reads.items()}
        inputs = {name: ref for name, (ref, _) in reads.items()}
        accesses = (*((n, x) for n, (_, x) in reads.items()), ("dst", _with_last(dst, columns[1])))
        infos = {name: ref.info for name, ref in inputs.items()}
        fused = AttentionOp(
            infos,
            op.dst,
            accesses,
            score,
            if_empty=0 if softmax.op.expression == MASKED_SOFTMAX else if_not_a_number,
            if_undefined=if_not_a_number,
            name="Attention",
        )
        return replace(self._last, op=fused, inputs=inputs) if fused.can_be_planned else None

    def _value_of(self, ref: Ref, access: Access) -> Expression:
        """Return a tensor as an Expression of `SCORE` and of inputs that it adds to `_reads`."""
        node = self._producers.get(ref.slot)
        # A tensor that varies with both key and query takes memory quadratic in the tokens.
        row_axes = range(len(access.axes) - 1)
        varies_with_both = access.moves_along(-1) and any(map(access.moves_along, row_axes))
        if node and isinstance(node.op, ProductOp) and self._scores in (None, (node, access)):
            if _is_one_to_one(access):
                self._scores = node, access
                return node.op.epilogue.substitute({"result": SCORE})
        elif node and varies_with_both and (self._computes_all or _is_one_to_one(access)):
            formula = node.op.expression if _is_elementwise(node.op) else None
            if formula is not None or isinstance(node.op, StridedSliceOp):
                behind = {name: _access_to_input(node, name, access) for name in node.inputs}
                if all(read and read[0].info.dtype.itemsize <= 4 for read in behind.values()):
                    values = {n: self._value_of(*read) for n, read in behind.items() if read}
                    return values["src"] if formula is None else formula.substitute(values)
        known = (name for name, read in self._reads.items() if read == (ref, access))
        name = next(known, f"operand {len(self._reads)}")
        self._reads[name] = ref, access
        return Expression.input(name, ref.info.dtype)


def _by_rows(op: ProductOp, side: int) -> tuple[Access, Access, Access, tuple[Axis, Axis]]:
    """Return the accesses of the weights, the values and dst, each along (row axes, keys).

    The fourth result is the column axis, in the values and in dst. That is the last axis of dst
    along which the weights do not vary.
    """
    assert op.box is not None
    sizes, strides = op.box
    keys = [each.axes[-1] for each in op.accesses]
    parts = [
        (Access.of(sizes, strides[side], op.accesses[side].start), keys[side]),
        (Access.of(sizes, strides[1 - side], op.accesses[1 - side].start), keys[1 - side]),
        (Access.of(sizes, dense_strides(sizes)), (Mode(op.terms, 0),)),
    ]
    column = max((axis for axis, each in enumerate(strides[side]) if not each), default=None)
    weights, value, dst = (
        Access((*(x for a, x in enumerate(each.axes) if a != column), along_keys), each.start)
        for each, along_keys in parts
    )
    first, second = ((Mode(1, 0),) if column is None else x.axes[column] for x, _ in parts[1:])
    return weights, value, dst, (first, second)


def _with_last(access: Access, axis: Axis) -> Access:
    return access._replace(axes=(*access.axes, axis))


def _is_one_to_one(access: Access) -> bool:
    """Return whether an access broadcasts nothing, so that no element would be computed twice."""
    return all(mode.stride or mode.size == 1 for axis in access.axes for mode in axis)


def _zero_for_nan(x: Expression) -> Expression:
    return where(x.isnan(), 0, x)


def _rounded_to_float16(x: Expression) -> Expression:
    return x.apply("nearest_float16")


def _only_applies(node: Node, formula: Callable[[Expression], Expression]) -> bool:
    """Return whether a node applies just this formula, to each element of its one input."""
    if not (isinstance(node.op, ElementwiseOp) and len(node.inputs) == 1):
        return False
    ((name, ref),) = node.inputs.items()
    is_in_place = math.prod(ref.info.shape) == math.prod(node.op.dst.shape)
    return is_in_place and node.op.expression == formula(Expression.input(name))


def _is_along_keys(softmax: Node, weights: Access) -> bool:
    """Return whether a node is a softmax along the keys of the attention `weights`."""
    op = softmax.op
    if not (isinstance(op, NormalizeOp) and len(op.axes) == 1):
        return False
    if op.expression not in (SOFTMAX, MASKED_SOFTMAX):
        return False
    # The position along the softmax's axis must be the key's, and no row's.
    strides = tuple(int(axis in op.axes) for axis in range(len(op.dst.shape)))
    position = weights.composed_with(op.dst.shape, strides)
    keys = op.dst.shape[op.axes[0]]
    rows = [math.prod(mode.size for mode in axis) for axis in weights.axes[:-1]]
    return position == Access.of((*rows, keys), (*[0] * len(rows), 1))


def _query_and_key(product: Node, access: Access) -> dict[str, Read] | None:
    """Return the first product's operands as "query" and "key", or None if they do not fit.

    The query is the operand that is the same for all keys.
    """
    op, reads = product.op, []
    assert isinstance(op, ProductOp)
    assert op.box is not None
    sizes, all_strides = op.box
    for name, own, strides in zip(OPERANDS, op.accesses, all_strides, strict=True):
        if not op.terms or (found := access.composed_with(sizes, strides, own.start)) is None:
            return None
        reads.append((product.inputs[name], _with_last(found, own.axes[-1])))
    reads.sort(key=lambda read: read[1].moves_along(-2))
    return None if reads[0][1].moves_along(-2) else dict(zip(("query", "key"), reads, strict=True))
