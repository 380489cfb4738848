"""Merges elementwise nodes into the node before them, where nothing else reads what is between.

A merged node keeps the name of the first of its nodes.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from wgpu_backend.limits import Limits

from ..core.splitting import Shape
from ..core.tensor_info import TensorInfo
from ..kernels.elementwise import ElementwiseOp
from ..kernels.epilogue import Fusable
from ..kernels.expression import Expression
from ..kernels.normalize import NormalizeOp
from ..kernels.product import ProductOp
from .folding import fold_affine
from .graph import Graph, Node, Ref, Slot, count_readers
from .idioms import as_norm, with_gelus
from .products import as_attention, reading_in_place

# These bound the time to compile. A convolution repeats its epilogue for each sum of a thread.
MAX_TERMS = 256
MAX_EPILOGUE_TERMS = 40
# Starts the names of the inputs that merging adds, which no Op has of its own.
OPERAND = "operand"

# Returns one node for a node, its only reader, and the name that this reads it by. Or None.
Merge = Callable[[Node, Node, str], Node | None]


def fused(graph: Graph, limits: Limits) -> Graph:
    outputs, bindings = graph.output_slots, limits.max_storage_buffers_per_shader_stage
    nodes = _merged(_needed(graph.nodes, outputs), outputs, fold_affine)
    nodes = [_with_fewest_inputs(node) if _is_elementwise(node) else node for node in nodes]
    nodes = _rewritten(nodes, outputs, as_norm)
    # Epilogues go first, or a sum of convolutions would keep them all alive. A diamond can join one
    # only once it is a single node.
    for merge in _join_epilogue, _join_expressions, _join_epilogue:
        nodes = _merged(nodes, outputs, functools.partial(merge, bindings))
    nodes = _rewritten(nodes, outputs, reading_in_place)
    readers = count_readers(nodes, outputs)
    attention = functools.partial(
        as_attention, is_read_once=lambda x: readers[x] == 1, limits=limits
    )
    nodes = _rewritten(nodes, outputs, attention)
    # Only now, since attention must find its softmax, and what scales its scores, as they were.
    nodes = _merged(nodes, outputs, _join_product)
    return replace(graph, nodes=[*map(_with_gelus, nodes)])


def _rewritten(
    nodes: Sequence[Node],
    outputs: Sequence[Slot],
    rewrite: Callable[[Node, dict[Slot, Node]], Node],
) -> list[Node]:
    """`rewrite` gets each node, and those so far by their results. Unread ones are dropped."""
    made: dict[Slot, Node] = {}
    for node in nodes:
        made[node.dst.slot] = node
        made[node.dst.slot] = rewrite(node, made)
    return _needed([*made.values()], outputs)


def _with_gelus(node: Node) -> Node:
    if isinstance(node.op, ElementwiseOp):
        return node.reading(node.inputs, expression=with_gelus(node.op.expression))
    if isinstance(node.op, Fusable):
        return node.reading(node.inputs, epilogue=with_gelus(node.op.epilogue))
    return node


def _needed(nodes: Sequence[Node], outputs: Sequence[Slot]) -> list[Node]:
    slots, needed = set(outputs), []
    for node in reversed(nodes):
        if node.dst.slot in slots:
            slots.update(ref.slot for ref in node.inputs.values())
            needed.append(node)
    return needed[::-1]


def _merged(nodes: Sequence[Node], outputs: Sequence[Slot], merge: Merge) -> list[Node]:
    """Merge each node with its producers until none is left to merge, which closes diamonds."""
    readers = count_readers(nodes, outputs)
    places = {node.dst.slot: place for place, node in enumerate(nodes)}
    made: dict[Slot, Node] = {}

    def merge_once(node: Node) -> Node | None:
        # The latest producer first, since merging moves a node to the place of its reader.
        for name, ref in sorted(node.inputs.items(), key=lambda x: -places.get(x[1].slot, 0)):
            first = made.get(ref.slot) if readers[ref.slot] == 1 else None
            if first and (both := merge(first, node, name)):
                readers.subtract(_reads(made.pop(ref.slot)) + _reads(node))
                readers.update(_reads(both))
                return replace(both, dst=Ref(node.dst.slot, both.op.dst))
        return None

    for node in nodes:
        while both := merge_once(node):
            node = both
        made[node.dst.slot] = node
    return list(made.values())


def _reads(node: Node) -> list[Slot]:
    return [ref.slot for ref in node.inputs.values()]


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.op, ElementwiseOp) and not node.op.inner_axes


def _with_fewest_inputs(node: Node) -> Node:
    """Make constants of an elementwise node's lone numbers, and read each tensor once."""
    inputs: dict[str, Ref] = {}
    expression = _rewired(inputs, node, node.inputs)
    return node.reading(inputs, expression=expression)


def _rewired(
    inputs: dict[str, Ref], node: Node, refs: Mapping[str, Ref | Expression]
) -> Expression:
    """Return a node's Expression with `refs` for its inputs, and add their tensors to `inputs`."""

    def read(ref: Ref | Expression) -> Expression:
        if isinstance(ref, Expression):
            # The result of a node of its own, which the next must not be regrouped with.
            is_arithmetic = ref.kind == "f" and ref.terms[-1].function in (
                "add",
                "sub",
                "mul",
                "div",
            )
            return ref.apply("rounded") if is_arithmetic else ref
        if ref.data is not None and ref.data.size == 1 and ref.info.dtype == np.float32:
            return Expression.constant(ref.data.item())  # which takes no binding
        known = (name for name, each in inputs.items() if each == ref and name.startswith(OPERAND))
        name = next(known, f"{OPERAND} {len(inputs)}")
        inputs[name] = ref
        return Expression.input(name, ref.info.dtype)

    assert isinstance(node.op, ElementwiseOp)
    return node.op.expression.substitute({name: read(ref) for name, ref in refs.items()})


def _other_inputs(second: Node, name: str, shape: Shape) -> dict[str, Ref] | None:
    """Return an elementwise node's inputs but `name`, viewed to suit the `shape` of its producer.

    None means that they cannot be, or that `name` is broadcast, and would be computed many times.
    """
    own, others = second.op.dst.shape, {}
    if not _is_elementwise(second) or math.prod(own) != math.prod(shape):
        return None
    for other, ref in second.inputs.items():
        size = math.prod(ref.info.shape)
        if size == math.prod(shape):
            others[other] = ref.viewed(shape)
        elif ref.info.shape[-1:] == own[-1:] == shape[-1:] == (size,):
            others[other] = ref.viewed((size,))
        elif own == shape:
            others[other] = ref
        else:
            return None
    return {other: ref for other, ref in others.items() if other != name}


def _join_expressions(bindings: int, first: Node, second: Node, name: str) -> Node | None:
    others = _other_inputs(second, name, first.op.dst.shape)
    is_norm = isinstance(first.op, NormalizeOp) and first.op.function == "moments"
    if others is None or not (is_norm or _is_elementwise(first)):
        return None
    if isinstance(first.op, NormalizeOp):
        inputs, value = dict(first.inputs), first.op.expression
    else:
        value = _rewired(inputs := {}, first, first.inputs)
    expression = _rewired(inputs, second, {name: value, **others})
    # Beside dst: a norm's mean and variance, and the log of faults.
    own = 1 + 2 * is_norm + (_is_checked(first) or _is_checked(second))
    if len(inputs) + own > bindings or len(expression.terms) > MAX_TERMS:
        return None
    dst = TensorInfo(first.op.dst.shape, second.op.dst.dtype)
    return first.reading(inputs, expression=expression, dst=dst)


def _is_checked(node: Node) -> bool:
    op = node.op
    if isinstance(op, ElementwiseOp):
        return op.is_checked
    has_wide_inputs = any(info.dtype == np.int64 for info in op.inputs.values())
    return isinstance(op, NormalizeOp) and (op.expression.is_checked or has_wide_inputs)


def _join_product(first: Node, second: Node, name: str) -> Node | None:
    """The epilogue of a batch of products reads nothing but its result."""
    op = first.op
    if not isinstance(op, ProductOp) or _other_inputs(second, name, op.dst.shape) != {}:
        return None
    epilogue = _rewired({}, second, {name: op.epilogue})
    fits = len(epilogue.terms) <= MAX_EPILOGUE_TERMS and not _is_checked(second)
    is_alike = second.op.dst.dtype == op.dst.dtype
    return first.reading(first.inputs, epilogue=epilogue) if fits and is_alike else None


def _join_epilogue(bindings: int, first: Node, second: Node, name: str) -> Node | None:
    op, others = first.op, _other_inputs(second, name, first.op.dst.shape)
    if others is None or not isinstance(op, Fusable) or op.dst.dtype.kind != "f":
        return None
    can_read = all(
        op.is_channels_last
        and (info == op.dst or (info.shape == op.dst.shape[-1:] and info.dtype.kind == "f"))
        for info in (ref.info for ref in others.values())
    )
    inputs = dict(first.inputs)
    epilogue = _rewired(inputs, second, {name: op.epilogue, **others})
    fits = len(inputs) + op.other_bindings <= bindings and len(epilogue.terms) <= MAX_EPILOGUE_TERMS
    if _is_checked(second) or not (can_read and fits and second.op.dst.dtype == op.dst.dtype):
        return None
    return first.reading(inputs, epilogue=epilogue)
