"""Lets the producers of a concatenation along the last axis write straight into it.

Convolutions, norms, elementwise nodes, pooling and resizing can do so, if the parts are whole
multiples of 16 bytes wide and the concatenation fits one binding. A part is still copied if its
producer also reads the concatenation, if another reader cannot skip the other channels, or if
holding the whole from so early would raise the peak of memory by a tenth.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...core.plan import Band
from ...layers.movement import ConcatOp
from ..graph import Graph, Node, Ref, Slot
from .rewriting import Context

# A concatenation is alive from when its first part is made, which may raise the peak of memory.
MAX_GROWTH = 1.1


def concatenate_in_place(graph: Graph, context: Context) -> Graph:
    """Place each part of a concatenation inside it, where the part's writer and readers allow."""
    nodes, inputs = list(graph.nodes), {ref.slot for ref in graph.inputs.values()}
    # `users` has the indices of the nodes that read or write a slot.
    varying, users = set(inputs), defaultdict[Slot, set[int]](set)
    for place, node in enumerate(nodes):
        if any(ref.slot in varying for ref in node.inputs.values()):
            varying.update(ref.slot for ref in node.written.values())
        for ref in *node.inputs.values(), *node.written.values():
            users[ref.slot].add(place)
    # Constants are computed only once, and inputs and outputs are transferred as whole buffers.
    movable = varying - inputs - {*graph.output_slots}

    def alive(slot: Slot, places: set[int]) -> NDArray[np.int64]:
        nbytes = np.zeros(len(nodes), np.int64)
        nbytes[min(places) : max(places) + 1] = slot.nbytes
        return nbytes

    live = sum(alive(slot, places) for slot, places in users.items() if slot in varying)
    most = MAX_GROWTH * np.max(live)
    for place, cat in enumerate(graph.nodes):
        if not isinstance(cat.op, ConcatOp) or cat.op.dst.nbytes > context.limits.binding_bytes:
            continue
        whole = cat.dst.slot
        for name, band in cat.op.bands_of_inputs().items():
            if (part := cat.inputs[name].slot) not in movable:
                continue
            changed = {user: nodes[user] for user in users[part]}
            changed[place] = _without(nodes[place], name)
            both = users[whole] | users[part]
            growth = alive(whole, both) - alive(whole, users[whole]) - alive(part, users[part])
            if (live + growth).max() <= most and (moved := _moved(changed, part, whole, band)):
                live, users[whole] = live + growth, both
                movable.remove(part)
                for user, node in moved.items():
                    nodes[user] = node
    return replace(graph, nodes=[n for n in nodes if n.inputs or not isinstance(n.op, ConcatOp)])


def _without(cat: Node, name: str) -> Node:
    """Return a concatenation that no longer copies the input `name`, which is already in place."""
    assert isinstance(cat.op, ConcatOp)
    others = {other: ref for other, ref in cat.inputs.items() if other != name}
    return replace(cat, op=replace(cat.op, placed=(*cat.op.placed, name)), inputs=others)


def _moved(users: Mapping[int, Node], part: Slot, whole: Slot, band: Band) -> dict[int, Node]:
    """Return the nodes with a band of `whole` in place of `part`, or {} if any cannot take it."""
    moved = {place: _in_band(node, part, whole, band) for place, node in users.items()}
    return {place: node for place, node in moved.items() if node} if all(moved.values()) else {}


def _in_band(node: Node, part: Slot, whole: Slot, band: Band) -> Node | None:
    """Return a node that uses a band of `whole` in place of `part`, or None if it cannot."""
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
