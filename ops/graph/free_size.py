"""Tells a graph's convolutions that their network takes images of any size."""

from dataclasses import replace

from ..conv.op import ConvOp
from .graph import Graph, Node


def with_free_size(graph: Graph) -> Graph:
    """Return the graph with convolutions that share their kernels with nearby sizes."""

    def marked(node: Node) -> Node:
        is_conv = isinstance(node.op, ConvOp)
        return node.reading(node.inputs, has_free_size=True) if is_conv else node

    return replace(graph, nodes=[*map(marked, graph.nodes)])
