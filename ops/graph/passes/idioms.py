"""Recognises the norms and GELUs that exporters decompose into several nodes."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from ...core.splitting import Shape
from ...kernels.elementwise import ElementwiseOp, Fusable
from ...kernels.expression import SRC, Expression
from ...kernels.statistics import NormalizeOp, ReduceOp
from ..graph import Graph, Node, Ref
from .rewriting import Context, Producers, rewrite_nodes

MEAN, VARIANCE = Expression.input("mean"), Expression.input("variance")
# No decomposed norm has a longer chain of nodes between its statistics and its result.
MAX_DEPTH = 5
# Exporters round √2 to float32.
CLOSE = 1e-6

# Maps the powers of x and of erf(x / √2) to the coefficient of their product.
Polynomial = dict[tuple[int, int], float]


def recognize_norms(graph: Graph, _: Context) -> Graph:
    """Replace each layer norm or RMS norm that is written out in several nodes by one node."""
    return rewrite_nodes(graph, _as_norm)


def recognize_gelus(graph: Graph, _: Context) -> Graph:
    """Replace each GELU that is written out with the error function by one function."""

    def rewrite(node: Node) -> Node:
        if isinstance(node.op, ElementwiseOp):
            return node.reading(node.inputs, expression=_with_gelus(node.op.expression))
        if isinstance(node.op, Fusable):
            return node.reading(node.inputs, epilogue=_with_gelus(node.op.epilogue))
        return node

    return replace(graph, nodes=[*map(rewrite, graph.nodes)])


def _as_norm(node: Node, producers: Producers) -> Node:
    """Return a single norm node if `node` ends a decomposed layer or RMS norm, or else `node`.

    Such a norm divides a tensor by its standard deviation or its root mean square. The single node
    never stores the squares, which float16 could not hold.
    """
    if not isinstance(node.op, ElementwiseOp) or len(node.inputs) != 2:
        return node
    divisor = min(node.inputs.values(), key=lambda ref: math.prod(ref.info.shape))
    mean_square = _source_of(divisor, producers)
    src = mean_square and _what_is_squared(mean_square, producers)
    if not (mean_square and src and src.info.shape == node.op.dst.shape):
        return node
    known = {src: SRC, mean_square.dst: VARIANCE + MEAN * MEAN}
    if centring := _centring_of(src, mean_square.op.dst.shape, producers):
        src, mean = centring
        known = {src: SRC, mean: MEAN, mean_square.dst: VARIANCE}
    value = _value_of(node.dst, known, producers)
    if value is None or src.info.shape != node.op.dst.shape or src.info.dtype.kind != "f":
        return node
    assert isinstance(mean_square.op, ReduceOp)
    axes = mean_square.op.axes
    op = NormalizeOp({"src": src.info}, node.op.dst, "moments", axes, value, name="LayerNorm")
    return replace(node, op=op, inputs={"src": src})


def _what_is_squared(node: Node, producers: Producers) -> Ref | None:
    """Return x, if the node is a mean of x²."""
    if not _is_mean(node):
        return None
    squares = node.inputs["src"]
    before = producers.get(squares.slot)
    if before is None or len(before.inputs) != 1:
        return None
    (x,) = before.inputs.values()
    is_square = _value_of(squares, {x: SRC}, producers) == SRC * SRC
    return x if is_square and x.info.shape == squares.info.shape else None


def _centring_of(ref: Ref, shape_of_mean: Shape, producers: Producers) -> tuple[Ref, Ref] | None:
    """Return x and its mean, if `ref` is their difference."""
    difference = producers.get(ref.slot)
    for x, mean in itertools.permutations(difference.inputs.values() if difference else (), 2):
        node = producers.get(mean.slot)
        is_its_mean = node and _is_mean(node) and (node.inputs["src"], node.dst) == (x, mean)
        is_alike = is_its_mean and mean.info.shape == shape_of_mean
        if is_alike and _value_of(ref, {x: SRC, mean: MEAN}, producers) == SRC - MEAN:
            return x, mean
    return None


def _is_mean(node: Node) -> bool:
    op = node.op
    is_plain = isinstance(op, ReduceOp) and (op.function, op.term) == ("mean", None)
    return is_plain and len(op.dst.shape) == len(op.inputs["src"].shape)


def _source_of(ref: Ref, producers: Producers) -> Node | None:
    """Return the producer of `ref`, looking back through elementwise nodes with one input."""
    node = producers.get(ref.slot)
    while node and isinstance(node.op, ElementwiseOp) and len(node.inputs) == 1:
        (ref,) = node.inputs.values()
        node = producers.get(ref.slot)
    return node


def _value_of(
    ref: Ref, known: Mapping[Ref, Expression], producers: Producers, depth: int = 0
) -> Expression | None:
    """Return a tensor as an Expression of the `known` tensors, or None if it is not one."""
    if ref in known:
        return known[ref]
    node = producers.get(ref.slot)
    if not (node and node.dst == ref and isinstance(op := node.op, ElementwiseOp)):
        return None
    if op.inner_axes or op.is_checked or depth > MAX_DEPTH:
        return None
    values = {n: _value_of(x, known, producers, depth + 1) for n, x in node.inputs.items()}
    found = {name: value for name, value in values.items() if value is not None}
    return op.expression.substitute(found) if len(found) == len(values) else None


def _with_gelus(expression: Expression) -> Expression:
    """Replace each multiple of x (1 + erf(x / √2)) by a GELU, whatever the order of its factors.

    The single function has fewer terms, and avoids cancellation for a negative x.
    """
    terms = expression.terms
    for error_function in (place for place, term in enumerate(terms) if term.function == "erf"):
        (argument,) = terms[error_function].arguments
        for x in range(argument):
            if not _is_close(_polynomials(expression, {x: (1, 0)})[argument], {(1, 0): 0.5**0.5}):
                continue
            found = _polynomials(expression, {x: (1, 0), error_function: (0, 1)})
            for place in reversed(range(len(terms))):
                half = (found[place] or {}).get((1, 0), 0)
                if half and _is_close(found[place], {(1, 0): half, (1, 1): half}):
                    gelu = expression.at(x).apply("gelu")
                    scaled = gelu if half == 0.5 else gelu * (2 * half)
                    return _with_gelus(expression.replacing(place, scaled))
    return expression


def _polynomials(
    expression: Expression, atoms: Mapping[int, tuple[int, int]]
) -> list[Polynomial | None]:
    """Return each term as a polynomial in the `atoms`, or None for a term that is not one."""
    found: list[Polynomial | None] = []
    for place, term in enumerate(expression.terms):
        arguments = [found[each] or {} for each in term.arguments]
        if place in atoms:
            found.append({atoms[place]: 1})
        elif term.function == "constant" and term.kind == "f":
            found.append({(0, 0): expression.at(place).number or 0})
        else:
            found.append(_combined(term.function, arguments) if all(arguments) else None)
    return found


def _combined(function: str, arguments: list[Polynomial]) -> Polynomial | None:
    """Apply an arithmetic function to polynomials, or return None if that is not supported."""
    match function, arguments:
        case "rounded", [only]:
            return only
        case "add", [first, second]:
            return {key: first.get(key, 0) + second.get(key, 0) for key in first | second}
        case "div", [first, second] if [*second] == [(0, 0)] and second[0, 0]:
            return {powers: factor / second[0, 0] for powers, factor in first.items()}
        case "mul", [first, second] if 1 in (len(first), len(second)):
            pairs = itertools.product(first.items(), second.items())
            return {(a + c, b + d): x * y for ((a, b), x), ((c, d), y) in pairs}
    return None


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[key], wanted[key], rel_tol=CLOSE) for key in wanted)
