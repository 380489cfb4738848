"""Merges nodes into the one before them, where nothing else reads what lies between."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.tensor_info import TensorInfo
from ..kernels.activation import NO_ACTIVATION
from ..kernels.elementwise import ElementwiseOp
from ..kernels.epilogue import Fusable
from .graph import Graph, Node, Ref, Slot


def fused(graph: Graph) -> Graph:
    nodes = _needed(graph.nodes, graph.output_slots)
    readers = Counter(ref.slot for node in nodes for ref in node.inputs.values())
    readers.update(graph.output_slots)
    made: dict[Slot, Node] = {}
    for node in nodes:
        merged = node
        for name, ref in node.inputs.items():
            first = made.get(ref.slot) if readers[ref.slot] == 1 else None
            if first and (both := _merged(first, node, name)):
                del made[ref.slot]
                merged = replace(both, dst=Ref(node.dst.slot, first.dst.info))
                break
        made[node.dst.slot] = merged
    return replace(graph, nodes=list(made.values()))


def _needed(nodes: Sequence[Node], outputs: Sequence[Slot]) -> list[Node]:
    slots, needed = set(outputs), []
    for node in reversed(nodes):
        if node.dst.slot in slots:
            slots.update(ref.slot for ref in node.inputs.values())
            needed.append(node)
    return needed[::-1]


def _merged(first: Node, second: Node, name: str) -> Node | None:
    op, other = first.op, second.op
    if not isinstance(op, Fusable) or op.epilogue != NO_ACTIVATION or op.dst.dtype.kind != "f":
        return None
    if not isinstance(other, ElementwiseOp) or op.name in ("Activate", "Cast"):
        return None
    if other.name == "Activate":
        return replace(first, op=replace(op, epilogue=other.epilogue))
    if "residual" in first.inputs or not op.dst == second.inputs[name].info == other.dst:
        return None
    if affine := _as_affine(second, other, name):
        return _folded(first, op, *affine)
    if op.takes_residual and other.function == "add":
        residual = second.inputs["other" if name == "src" else "src"]
        if residual.info == op.dst:
            return _with_inputs(first, {**first.inputs, "residual": residual})
    return None


def _with_inputs(node: Node, inputs: Mapping[str, Ref]) -> Node:
    infos = {name: ref.info for name, ref in inputs.items()}
    return replace(node, op=replace(node.op, inputs=infos), inputs=inputs)


def _constants(node: Node, *, but: str) -> dict[str, Array] | None:
    """All other inputs in float64, if they are constant."""
    others = {name: ref.data for name, ref in node.inputs.items() if name != but}
    known = {name: data.astype(np.float64) for name, data in others.items() if data is not None}
    return known if len(known) == len(others) else None


def _as_affine(node: Node, op: ElementwiseOp, name: str) -> tuple[Array, Array] | None:
    """The slope and offset for each channel, if that is all that the node does to one input."""
    function, is_batch_norm = op.function, op.function == "normalize" and name == "src"
    if not (op.name == "Arithmetic" or is_batch_norm) or not (given := _constants(node, but=name)):
        return None
    with np.errstate(all="ignore"):
        if is_batch_norm:
            slope = given["weight"] / np.sqrt(given["variance"] + op.epsilon)
            return slope, given["bias"] - given["mean"] * slope
        (other,) = given.values()
        if not node.dst.info.shape or any(size != 1 for size in other.shape[:-1]):
            return None
        other = np.broadcast_to(other.ravel(), node.dst.info.shape[-1])
        ones, zeros = np.ones_like(other), np.zeros_like(other)
        lines = {"add": (ones, other), "mul": (other, zeros)}
        if name == "src":
            lines |= {"sub": (ones, -other), "div": (1 / other, zeros)}
        return lines.get(function or "")


def _folded(node: Node, op: Fusable, slope: Array, offset: Array) -> Node | None:
    """Fold a line into the weights and the bias."""
    given = _constants(node, but="src")
    if not given or node.dst.info.nbytes == 0:
        return None
    if (scaled := op.weight_factors(slope)) is None:
        return None
    name, factors = scaled
    dtype, inputs = node.inputs[name].info.dtype, dict(node.inputs)
    with np.errstate(all="ignore"):
        folded = {name: given[name] * factors, "bias": given.get("bias", 0) * slope + offset}
        stored = {key: data.astype(dtype) for key, data in folded.items()}
    # Weights that are scaled far may leave the range of their type, though the results would not.
    least = np.finfo(dtype).tiny
    if not all(np.isfinite(data).all() for data in stored.values()) or (
        np.abs(folded[name]).max(initial=0) < least <= np.abs(given[name]).max(initial=0)
    ):
        return None
    for key, data in folded.items():
        inputs[key] = Ref.new(TensorInfo(data.shape, dtype), data.astype(np.float32))
    return _with_inputs(node, inputs)
