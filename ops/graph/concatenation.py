"""Lets the producers of a concatenation along the last axis write straight into it."""

from collections.abc import Sequence
from dataclasses import replace

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..core.splitting import Band
from ..layers.movement import ConcatOp
from .graph import Graph, Node, Ref, Slot


def without_copies(graph: Graph, limits: Limits) -> Graph:
    nodes, varying = list(graph.nodes), {ref.slot for ref in graph.inputs.values()}
    for node in nodes:
        if any(ref.slot in varying for ref in node.inputs.values()):
            varying.update(ref.slot for ref in node.written.values())
    # What reads only constants runs once, and the others are transferred whole.
    movable = varying - {*graph.output_slots, *(ref.slot for ref in graph.inputs.values())}
    for place in range(len(nodes)):
        cat = nodes[place]
        if isinstance(cat.op, ConcatOp) and cat.op.dst.nbytes <= limits.binding_bytes:
            for name, band in cat.op.bands_of_inputs().items():
                if cat.inputs[name].slot in movable:
                    nodes = _moved(nodes, place, name, band) or nodes
    return replace(graph, nodes=[n for n in nodes if n.inputs or not isinstance(n.op, ConcatOp)])


def _moved(nodes: Sequence[Node], place: int, name: str, band: Band) -> list[Node] | None:
    """Return the nodes with one input of the concatenation at `place` lying in its result."""
    cat = nodes[place]
    assert isinstance(cat.op, ConcatOp)
    part, whole = cat.inputs[name], cat.dst.slot
    if any(count * part.info.dtype.itemsize % VECTOR_BYTES for count in band):
        return None
    others = {other: ref for other, ref in cat.inputs.items() if other != name}
    rest = replace(cat, op=replace(cat.op, placed=(*cat.op.placed, name)), inputs=others)
    moved = [
        _reading(n, part.slot, whole, band) for n in (*nodes[:place], rest, *nodes[place + 1 :])
    ]
    return [*filter(None, moved)] if all(moved) else None


def _reading(node: Node, part: Slot, whole: Slot, band: Band) -> Node | None:
    """Return the node with a band of `whole` in place of `part`, if it can take that."""
    refs = {**node.inputs, **node.written}
    names = [name for name, ref in refs.items() if ref.slot is part]
    if not names:
        return node
    for name in names:
        if not node.op.takes_band(name, band.width):
            return None
        refs[name] = Ref(whole, refs[name].info)
    inputs = {name: refs[name] for name in node.inputs}
    # WebGPU lets no dispatch both read and write one buffer.
    if refs["dst"].slot is whole and any(ref.slot is whole for ref in inputs.values()):
        return None
    op = replace(node.op, bands=(*node.op.bands, *((name, band) for name in names)))
    return replace(node, op=op, inputs=inputs, dst=refs["dst"])
