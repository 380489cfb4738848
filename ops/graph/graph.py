"""A model for one set of input shapes: a list of calls of our operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.arrays import Array
from ..core.operator import Infos, Operator
from ..core.tensor_info import Quantization, TensorInfo


@dataclass(eq=False)
class Slot:
    """Memory for one tensor. A constant's `data` keeps its precision until it is uploaded."""

    nbytes: int
    data: Array | None = None


class Ref(NamedTuple):
    """A slot, and how an operator is to see it."""

    slot: Slot
    info: TensorInfo

    @classmethod
    def new(cls, info: TensorInfo, data: Array | None = None) -> "Ref":
        return cls(Slot(info.nbytes, data), info)

    @property
    def data(self) -> Array | None:
        return None if self.slot.data is None else self.slot.data.reshape(self.info.shape)

    def viewed(self, shape: Sequence[int], quantization: Quantization | None = None) -> "Ref":
        return Ref(self.slot, TensorInfo(shape, self.info.dtype, quantization))


@dataclass(frozen=True, eq=False)
class Call:
    operator: type[Operator[Any]]
    options: Any
    inputs: Mapping[str, Ref]
    dst: Ref
    label: str  # of the node that it stands for

    @property
    def infos(self) -> Infos:
        return {name: ref.info for name, ref in self.inputs.items()}


@dataclass(frozen=True)
class Trace:
    """An output that depends on shapes and constants alone is an array."""

    inputs: Mapping[str, Ref]
    calls: Sequence[Call]
    outputs: Mapping[str, Ref | Array]

    @property
    def output_slots(self) -> list[Slot]:
        return [output.slot for output in self.outputs.values() if isinstance(output, Ref)]
