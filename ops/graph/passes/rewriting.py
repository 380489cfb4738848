"""The two ways in which passes walk a graph: rewriting single nodes, and merging pairs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from wgpu_backend.limits import Limits

from ...core.device import Device
from ..graph import Graph, Node, Ref, Slot

# The nodes so far, by the slots of their results.
Producers = Mapping[Slot, Node]
# Takes a node, its only reader, and the name of the reader's input that joins them. Returns the
# merged node, or None.
Merge = Callable[[Node, Node, str], Node | None]


class Context(NamedTuple):
    """What a pass knows besides the graph. `remedy` is the advice if a tensor is too large."""

    limits: Limits
    device: Device | None = None
    remedy: str = ""


def drop_unused(graph: Graph, _: Context | None = None) -> Graph:
    """Remove the nodes that no output depends on."""
    slots, needed = set(graph.output_slots), []
    for node in reversed(graph.nodes):
        if node.dst.slot in slots:
            slots.update(ref.slot for ref in node.inputs.values())
            needed.append(node)
    return replace(graph, nodes=needed[::-1])


def rewrite_nodes(graph: Graph, rewrite: Callable[[Node, Producers], Node]) -> Graph:
    """Replace each node by what `rewrite` returns for it, and drop those that are left unread."""
    made: dict[Slot, Node] = {}
    for node in graph.nodes:
        made[node.dst.slot] = node
        made[node.dst.slot] = rewrite(node, made)
    return drop_unused(replace(graph, nodes=[*made.values()]))


def merge_nodes(graph: Graph, merge: Merge) -> Graph:
    """Merge each node with the producers that only it reads, until `merge` accepts no more."""
    readers = graph.readers()
    places = {node.dst.slot: place for place, node in enumerate(graph.nodes)}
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

    for node in graph.nodes:
        while both := merge_once(node):
            node = both
        made[node.dst.slot] = node
    return replace(graph, nodes=[*made.values()])


def _reads(node: Node) -> list[Slot]:
    return [ref.slot for ref in node.inputs.values()]
