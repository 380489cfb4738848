"""Folds a constant per-channel scale and shift into the weights and bias of the layer before it."""

from typing import Any

import numpy as np

from ...core.arrays import Arrays
from ...core.tensor_info import TensorInfo
from ...kernels.elementwise import RESULT, ElementwiseOp, Fusable
from ...kernels.expression import Expression
from ..graph import Graph, Node, Ref
from .rewriting import Context, merge_nodes

# scale * x + shift, in float64. A constant has the scale 0.
Affine = tuple[Any, Any]


def fold_into_weights(graph: Graph, _: Context) -> Graph:
    """Fold batch norms, and other constant scales and shifts, into the layers before them."""
    return merge_nodes(graph, _fold_affine)


def _fold_affine(first: Node, second: Node, name: str) -> Node | None:
    """Return `first` with the scale and shift of `second` folded into its weights, or None.

    `name` is the input of `second` that reads the result of `first`.
    """
    op, after = first.op, second.op
    if not (isinstance(op, Fusable) and isinstance(after, ElementwiseOp) and not after.inner_axes):
        return None
    is_open = op.is_channels_last and op.epilogue == RESULT and op.dst.dtype.kind == "f"
    if not (is_open and op.dst.nbytes and op.dst == after.inputs[name] == after.dst):
        return None
    lists = _constants(second, but=name)
    if lists is None or any(size != 1 for each in lists.values() for size in each.shape[:-1]):
        return None
    with np.errstate(all="ignore"):
        affine, given = as_affine(after.expression, lists), _constants(first, but="src")
        if affine is None or not given:
            return None
        scale, shift = (np.broadcast_to(np.ravel(each), op.dst.shape[-1]) for each in affine)
        weights, factors = op.weight_factors(scale)
        if weights not in given:
            return None
        folded = {weights: given[weights] * factors, "bias": given.get("bias", 0) * scale + shift}
        dtype = op.inputs[weights].dtype
        is_finite = all(np.isfinite(data.astype(dtype)).all() for data in folded.values())
    # Weights that are scaled far may leave the range of their type, though the results would not.
    before, now = (np.abs(each[weights]).max(initial=0) for each in (given, folded))
    if not is_finite or now < np.finfo(dtype).tiny <= before:
        return None
    refs = {n: Ref.new(TensorInfo(x.shape, dtype), x.astype(np.float32)) for n, x in folded.items()}
    return first.reading({**first.inputs, **refs})


def _constants(node: Node, *, but: str) -> Arrays | None:
    """Return a node's inputs other than `but` in float64, or None if any is not a constant."""
    others = {name: ref.data for name, ref in node.inputs.items() if name != but}
    known = {name: data.astype(np.float64) for name, data in others.items() if data is not None}
    return known if len(known) == len(others) else None


def as_affine(expression: Expression, constants: Arrays) -> Affine | None:
    """Return an Expression as (scale, shift) of its one variable input, or None if not affine."""
    values: list[Affine] = []
    for term in expression.terms:
        match term.function, [values[place] for place in term.arguments]:
            case "input", _:
                known = constants.get(str(term.value))
                values.append((1, 0) if known is None else (0, known))
            case "constant", _ if term.kind == "f":
                values.append((0, np.float64(np.uint32(term.value).view(np.float32))))
            case "add", [(a, b), (c, d)]:
                values.append((a + c, b + d))
            case "sub", [(a, b), (c, d)]:
                values.append((a - c, b - d))
            case "mul", [(a, b), (c, d)] if not (np.any(a) and np.any(c)):
                values.append((a * d + b * c, b * d))
            case "div", [(a, b), (c, d)] if not np.any(c):
                values.append((a / d, b / d))
            case "rounded", [only]:
                values.append(only)
            case "rsqrt", [(a, b)] if not np.any(a):
                values.append((0, 1 / np.sqrt(b)))
            case _:
                return None
    return values[-1]
