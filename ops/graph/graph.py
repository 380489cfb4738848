"""A network for one set of input shapes: Ops, and the tensors between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from ..core.arrays import Array
from ..core.op import Op
from ..core.tensor_info import Infos, Quantization, TensorInfo


@dataclass(eq=False)
class Slot:
    """Memory for one tensor. A constant's `data` keeps its precision until it is uploaded."""

    nbytes: int
    data: Array | None = None


class Ref(NamedTuple):
    """A reference to a slot, with the shape and type that an operator sees it in."""

    slot: Slot
    info: TensorInfo

    @classmethod
    def new(cls, info: TensorInfo, data: Array | None = None) -> "Ref":
        """Return a reference to a new slot, which is a constant if `data` is given."""
        return cls(Slot(info.nbytes, data), info)

    @property
    def data(self) -> Array | None:
        """The constant's values in this reference's shape, or None if it is not a constant."""
        return None if self.slot.data is None else self.slot.data.reshape(self.info.shape)

    def viewed(self, shape: Sequence[int], quantization: Quantization | None = None) -> "Ref":
        """Return a reference to the same slot with another shape and quantization."""
        if shape == self.info.shape and quantization is self.info.quantization:
            return self
        return Ref(self.slot, TensorInfo(shape, self.info.dtype, quantization))


def infos_of(refs: Mapping[str, Ref]) -> Infos:
    """Return the TensorInfo of each reference, by name."""
    return {name: ref.info for name, ref in refs.items()}


@dataclass(frozen=True, eq=False)
class Node:
    """An Op in a graph, with the tensors that it reads and writes."""

    op: Op
    inputs: Mapping[str, Ref]
    dst: Ref
    label: str  # the node's name in error messages
    others: Mapping[str, Ref] = field(default_factory=dict)  # the Op's results besides dst

    @property
    def written(self) -> dict[str, Ref]:
        """All of the node's results by name, including dst."""
        return {"dst": self.dst, **self.others}

    def reading(self, inputs: Mapping[str, Ref], **changes: Any) -> Self:
        """Return the node with other inputs, and with changes to its Op's fields."""
        op = replace(self.op, inputs=infos_of(inputs), **changes)
        return replace(self, op=op, inputs=inputs, dst=Ref(self.dst.slot, op.dst))


@dataclass(frozen=True)
class Graph:
    """A network's inputs, nodes and outputs.

    The nodes are in topological order. An output that depends on no input is an array.
    """

    inputs: Mapping[str, Ref]
    nodes: Sequence[Node]
    outputs: Mapping[str, Ref | Array]

    @cached_property
    def output_infos(self) -> dict[str, TensorInfo]:
        """The shape and type of each output, by name."""
        return {
            name: each.info if isinstance(each, Ref) else TensorInfo(each.shape, each.dtype)
            for name, each in self.outputs.items()
        }

    @property
    def output_slots(self) -> list[Slot]:
        """The slots of the outputs that are not constant arrays."""
        return [output.slot for output in self.outputs.values() if isinstance(output, Ref)]

    def readers(self) -> Counter[Slot]:
        """Count how often each slot is read, by nodes or as an output."""
        reads = (ref.slot for node in self.nodes for ref in node.inputs.values())
        return Counter([*self.output_slots, *reads])
