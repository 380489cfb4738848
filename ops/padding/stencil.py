"""A pad in parts. Each part pads and crops a window of src."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from ..core.checks import speaking_for
from ..core.device import Device
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.stencil import Data, Stencil
from ..host.windows import Margins, Window, padded_window
from .check import check_pad
from .info import PadInfo
from .operators import Pad


class PadStencil(Stencil):
    subject = Pad.__name__

    def __init__(self, src: TensorInfo, info: PadInfo) -> None:
        with speaking_for(self.subject):
            self.problem = check_pad({"src": src}, info)
        self.src, self.dst, self.info = src, self.problem.dst, info

    def window(self, axis: int, start: int, end: int) -> Window:
        before, _ = self.problem.amounts[axis]
        return padded_window(self.problem.mode, self.src.shape[axis], start - before, end - before)

    def reach(self, axis: int, outputs: int) -> int:
        return min(self.src.shape[axis], outputs + (self.problem.mode == "reflect"))

    def with_margins(self, src: TensorInfo, margins: Sequence[Margins]) -> Self:
        return type(self)(src, replace(self.info, padding=margins or 0))

    def run(self, src: Data, dst: Tensor | None, device: Device) -> Tensor:
        return Pad._apply({"src": src, "dst": dst}, self.info, device)
