"""Merges elementwise nodes into their producers, if nothing else reads the tensor between them.

A merged node keeps the name of the first of its nodes.

A convolution, matrix product, or instance or group norm takes in up to 40 operations, inputs and
constants. Their other operands must be constant numbers or, unless the producer is a batched
product, have the result's shape or be lists along its channels. Any other chain or diamond becomes
one dispatch of up to 256. Both kinds are cut at the device's limit on bindings, and compute in
float32 whatever the model's precision.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core.splitting import Shape
from ...core.tensor_info import TensorInfo
from ...kernels.elementwise import ElementwiseOp, Fusable
from ...kernels.expression import Expression
from ...kernels.product import ProductOp
from ...kernels.statistics import NormalizeOp
from ..graph import Graph, Node, Ref
from .rewriting import Context, merge_nodes

# These bound the time to compile. A convolution repeats its epilogue for each sum of a thread.
MAX_TERMS = 256
MAX_EPILOGUE_TERMS = 40
# The prefix for the names of inputs that merging adds. No Op's own inputs start with it.
OPERAND = "operand"
ARITHMETIC = ("add", "sub", "mul", "div")


def inline_scalars(graph: Graph, _: Context) -> Graph:
    """Move single-element constants into the Expressions of elementwise nodes."""
    nodes = [_with_fewest_inputs(node) if _is_elementwise(node) else node for node in graph.nodes]
    return replace(graph, nodes=nodes)


def fuse_epilogues(graph: Graph, context: Context) -> Graph:
    """Merge elementwise nodes into the convolutions before them."""
    bindings = context.limits.max_storage_buffers_per_shader_stage
    return merge_nodes(graph, functools.partial(_join_epilogue, bindings))


def fuse_elementwise(graph: Graph, context: Context) -> Graph:
    """Merge elementwise nodes into the elementwise nodes or norms before them."""
    bindings = context.limits.max_storage_buffers_per_shader_stage
    return merge_nodes(graph, functools.partial(_join_expressions, bindings))


def fuse_product_epilogues(graph: Graph, _: Context) -> Graph:
    """Merge elementwise nodes that read nothing else into the batched products before them."""
    return merge_nodes(graph, _join_product)


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.op, ElementwiseOp) and not node.op.inner_axes


def _with_fewest_inputs(node: Node) -> Node:
    """Inline an elementwise node's scalar constants, and merge its duplicate inputs."""
    inputs: dict[str, Ref] = {}
    expression = _rewired(inputs, node, node.inputs)
    return node.reading(inputs, expression=expression)


def _rewired(
    inputs: dict[str, Ref], node: Node, refs: Mapping[str, Ref | Expression]
) -> Expression:
    """Return a node's Expression with `refs` for its inputs, and add their tensors to `inputs`."""

    def read(ref: Ref | Expression) -> Expression:
        if isinstance(ref, Expression):
            # This was a separate node's result, so it must not be reassociated with what follows.
            is_arithmetic = ref.kind == "f" and ref.terms[-1].function in ARITHMETIC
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
    """Return an elementwise node's inputs other than `name`, viewed to suit its producer's `shape`.

    Return None if they cannot be viewed so, or if `name` is broadcast, since merging would then
    compute it many times.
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
    """Merge an elementwise node into the elementwise node or norm before it, or return None."""
    others = _other_inputs(second, name, first.op.dst.shape)
    is_norm = isinstance(first.op, NormalizeOp) and first.op.function == "moments"
    if others is None or not (is_norm or _is_elementwise(first)):
        return None
    if isinstance(first.op, NormalizeOp):
        inputs, value = dict(first.inputs), first.op.expression
    else:
        value = _rewired(inputs := {}, first, first.inputs)
    expression = _rewired(inputs, second, {name: value, **others})
    # The bindings besides the inputs: dst, a norm's mean and variance, and the fault log.
    own = 1 + 2 * is_norm + (_is_checked(first) or _is_checked(second))
    if len(inputs) + own > bindings or len(expression.terms) > MAX_TERMS:
        return None
    dst = TensorInfo(first.op.dst.shape, second.op.dst.dtype)
    return first.reading(inputs, expression=expression, dst=dst)


def _is_checked(node: Node) -> bool:
    """Return whether a node may record faults, and so binds the fault log."""
    op = node.op
    if isinstance(op, ElementwiseOp):
        return op.is_checked
    has_wide_inputs = any(info.dtype == np.int64 for info in op.inputs.values())
    return isinstance(op, NormalizeOp) and (op.expression.is_checked or has_wide_inputs)


def _join_product(first: Node, second: Node, name: str) -> Node | None:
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
