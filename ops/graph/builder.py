"""Collects the nodes of a graph while its source is read."""

from dataclasses import dataclass, field

from ..core.op import Checker, Op
from ..core.splitting import Shape
from ..layers.movement import PermuteInfo, check_permute
from .graph import Node, Ref, infos_of


@dataclass
class GraphBuilder:
    """The nodes of a graph so far, and the options that they are built with.

    Attributes:
        precision: The type of every float on the device.
        fast_math: Whether convolutions may take kernels that round differently.
        nodes: The nodes, each after those that it reads.
        label: What errors call the nodes that are added next.
    """

    precision: str
    fast_math: bool
    nodes: list[Node] = field(default_factory=list)
    label: str = ""
    _permuted: dict[tuple[Ref, Shape], Ref] = field(default_factory=dict)

    def call(self, checker: Checker, options: object, **inputs: Ref | None) -> Ref:
        """Check an operator, add its node, and return its result."""
        given = {name: ref for name, ref in inputs.items() if ref is not None}
        return self.add(checker(infos_of(given), options), **given)

    def add(self, op: Op, **inputs: Ref) -> Ref:
        """Add the node of an Op that needs no checking, and return its result."""
        op.check_size(None)
        self.nodes.append(Node(op, inputs, Ref.new(op.dst), self.label))
        return self.nodes[-1].dst

    def permuted(self, ref: Ref, dims: Shape) -> Ref:
        """Return a copy of a tensor with its axes reordered. Equal requests share one copy."""
        if (ref, dims) not in self._permuted:
            self._permuted[ref, dims] = self.call(check_permute, PermuteInfo(dims), src=ref)
        return self._permuted[ref, dims]
