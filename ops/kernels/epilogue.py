"""Ops that can go on computing with their result before they store it."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ..core.arrays import Array
from ..core.op import Op
from ..core.splitting import Box, broadcast_box
from ..core.tensor_info import Infos
from .expression import Expression

RESULT = Expression.input("result")


@dataclass(frozen=True)
class Fusable(Op):
    """`epilogue` turns `RESULT` into dst.

    It may read further inputs, its `operands`. Each is like dst, or is a list along its last axis.
    """

    epilogue: Expression = field(default=RESULT, kw_only=True)

    # The storage buffers that the dispatch with the epilogue may bind, beside the inputs.
    other_bindings: ClassVar[int]

    @property
    @abstractmethod
    def is_channels_last(self) -> bool:
        """Whether it computes dst as rows along the last axis. Only then may there be operands."""

    @abstractmethod
    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Return the input that, with "bias", scales dst's channels, and its factors to do so."""

    @property
    def operands(self) -> Infos:
        return {name: self.inputs[name] for name in self.epilogue.inputs if name != "result"}

    def operand_sources(self, box: Box) -> dict[str, Box]:
        return {name: broadcast_box(box, info.shape) for name, info in self.operands.items()}
