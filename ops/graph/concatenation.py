"""Lets the producers of a concatenation along the last axis write straight into it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from wgpu_backend.limits import Limits

from ..core.splitting import Band
from ..layers.movement import ConcatOp
from .graph import Graph, Node, Ref, Slot


def without_copies(graph: Graph, limits: Limits) -> Graph:
    nodes, inputs = list(graph.nodes), {ref.slot for ref in graph.inputs.values()}
    varying, users = set(inputs), defaultdict[Slot, set[int]](set)
    for place, node in enumerate(nodes):
        if any(ref.slot in varying for ref in node.inputs.values()):
            varying.update(ref.slot for ref in node.written.values())
        for ref in *node.inputs.values(), *node.written.values():
            users[ref.slot].add(place)
    # What reads only constants runs once, and the others are transferred whole.
    movable = varying - inputs - {*graph.output_slots}
    for place, cat in enumerate(graph.nodes):
        if isinstance(cat.op, ConcatOp) and cat.op.dst.nbytes <= limits.binding_bytes:
            for name, band in cat.op.bands_of_inputs().items():
                if (part := cat.inputs[name].slot) in movable:
                    changed = {user: nodes[user] for user in users[part]}
                    changed[place] = _without(nodes[place], name)
                    for user, node in _moved(changed, part, cat.dst.slot, band).items():
                        nodes[user] = node
    return replace(graph, nodes=[n for n in nodes if n.inputs or not isinstance(n.op, ConcatOp)])


def _without(cat: Node, name: str) -> Node:
    assert isinstance(cat.op, ConcatOp)
    others = {other: ref for other, ref in cat.inputs.items() if other != name}
    return replace(cat, op=replace(cat.op, placed=(*cat.op.placed, name)), inputs=others)


def _moved(users: Mapping[int, Node], part: Slot, whole: Slot, band: Band) -> dict[int, Node]:
    """Return all of them with a band of `whole` in place of `part`, or else none."""
    moved = {place: _in_band(node, part, whole, band) for place, node in users.items()}
    return {place: node for place, node in moved.items() if node} if all(moved.values()) else {}


def _in_band(node: Node, part: Slot, whole: Slot, band: Band) -> Node | None:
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
