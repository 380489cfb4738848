"""What an operator tells of itself, so that it can run in parts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from numpy.typing import NDArray

from ..core.device import Device
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from .windows import Margins, Window

Data = Tensor | NDArray[Any]


class Stencil(ABC):
    """A checked call in which each box of dst depends on a window of src, axis by axis.

    Attributes:
        subject: Starts its error messages.
        src_name: What its function calls src.
        operands: The inputs other than src, which every part needs whole. They are loaded late.
        whole_axes: Those that cannot be cut.
        work_per_output: In multiply-adds.
    """

    subject: str
    src_name: str = "src"
    src: TensorInfo
    dst: TensorInfo
    operands: Mapping[str, Any] = {}
    whole_axes: tuple[int, ...] = ()
    work_per_output: int = 1

    @abstractmethod
    def window(self, axis: int, start: int, end: int) -> Window:
        """What a range of dst reads."""

    @abstractmethod
    def reach(self, axis: int, outputs: int) -> int:
        """A bound on the length of src, or of a padded copy, that so many outputs need."""

    def outputs_for(self, axis: int, inputs: int) -> int:
        """How many outputs a stretch of src stands for."""
        return inputs

    @abstractmethod
    def with_margins(self, src: TensorInfo, margins: Sequence[Margins]) -> Self:
        """The same call on another src, with these margins in place of its padding."""

    @abstractmethod
    def run(self, src: Data, dst: Tensor | None, device: Device) -> Tensor: ...

    def part(self, windows: Sequence[Window]) -> Self:
        src = TensorInfo([window.size for window in windows], self.src.dtype)
        return self.with_margins(src, [window.margins for window in windows])

    def with_operands(self, convert: Callable[[str, Any], Data]) -> Self:
        converted = copy.copy(self)
        converted.operands = {name: convert(name, data) for name, data in self.operands.items()}
        return converted
