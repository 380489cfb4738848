"""The Op that plans and splits a pad."""

import math
from dataclasses import dataclass, replace
from typing import Self

from wgpu_backend.errors import ValidationError

from ..core.checks import MAX_ADDRESSABLE_BYTES, check_addressable
from ..core.device import Device
from ..core.op import Op
from ..core.plan import PlanBuilder
from ..core.splitting import Box, Region
from .layout import Layout
from .plan import plan_pad
from .windows import Margins, PaddedWindow, padded_window


@dataclass(frozen=True)
class PadOp(Op):
    """A checked pad. Each of its parts pads and crops a window of src."""

    amounts: tuple[Margins, ...]
    mode: str
    fill: bytes  # one element

    def plan(self, builder: PlanBuilder) -> None:
        """Add the dispatches that pad src as raw bytes."""
        src = self.inputs["src"]
        layout = Layout.of(src, self.amounts, self.mode)
        builder.add(*plan_pad(layout, src.nbytes, self.dst.nbytes, self.fill, builder.limits))

    def sources(self, box: Box) -> dict[str, Region]:
        """Return the slices of src, along each axis, that a box of dst reads."""
        return {"src": tuple(window.reads for window in self._windows(box))}

    def part(self, box: Box) -> Self:
        """Return the pad that turns those slices of src into one box of dst."""
        return replace(super().part(box), amounts=tuple(w.margins for w in self._windows(box)))

    def _windows(self, box: Box) -> list[PaddedWindow]:
        axes = zip(self.inputs["src"].shape, self.amounts, box, strict=True)
        return [
            padded_window(self.mode, size, part.start - before, part.stop - before)
            for size, (before, _), part in axes
        ]

    def check_size(self, device: Device | None) -> None:
        """Raise ValidationError if a tensor, or an axis before its crop, is too large."""
        src, dst = self.inputs["src"], self.dst
        check_addressable("src", src)
        check_addressable("dst", dst)
        for axis, (size, pair) in enumerate(zip(src.shape, self.amounts, strict=True)):
            # The shader counts positions in the padded axis, which cropping may hide from dst.
            uncropped = size + sum(max(amount, 0) for amount in pair)
            step = math.prod(dst.shape[axis + 1 :]) * src.dtype.itemsize
            if uncropped > max(size, dst.shape[axis]) and uncropped * step > MAX_ADDRESSABLE_BYTES:
                raise ValidationError(
                    f"padding {pair} takes axis {axis} past 4 GiB before it crops."
                )
        super().check_size(device)
