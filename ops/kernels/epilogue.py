"""The base class of Ops that apply elementwise arithmetic to their result before storing it."""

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
    """An Op that applies an Expression, its epilogue, to each result before storing it in dst.

    The epilogue reads the Op's result as `RESULT`, and may read further inputs, its `operands`.
    Each operand has dst's shape, or is a vector along dst's last axis.
    """

    epilogue: Expression = field(default=RESULT, kw_only=True)

    # The storage buffers that the dispatch with the epilogue may bind, beside the inputs.
    other_bindings: ClassVar[int]

    @property
    @abstractmethod
    def is_channels_last(self) -> bool:
        """Whether dst's channels are its last axis. Only then may the epilogue have operands."""

    @abstractmethod
    def weight_factors(self, scale: Array) -> tuple[str, Array]:
        """Say how to fold a `scale` for each channel of dst into the weights.

        Returns:
            The name of the input to multiply, and the factors to multiply it by. The input "bias"
            must be scaled too.
        """

    @property
    def operands(self) -> Infos:
        """The inputs that the epilogue reads beside `RESULT`."""
        return {name: self.inputs[name] for name in self.epilogue.inputs if name != "result"}

    def operand_sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each of the epilogue's operands that a box of dst reads."""
        return {name: broadcast_box(box, info.shape) for name, info in self.operands.items()}
