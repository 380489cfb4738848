"""The problem behind pooling and interpolation."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..core.operator import Infos
from ..core.plan import Plan, Target
from ..core.splitting import Box
from ..core.tensor_info import TensorInfo
from ..kernels.reduction import Pass, Plane, Reducer
from ..kernels.windows import Window
from .base import LayerProblem, operands_of


@dataclass(frozen=True)
class Windowed(LayerProblem):
    """Up to three neighbouring axes have windows."""

    function: str
    first_axis: int
    windows: tuple[Window, ...]

    @classmethod
    def of(cls, infos: Infos, function: str, first_axis: int, windows: Sequence[Window]) -> Self:
        shape = list(infos["src"].shape)
        shape[first_axis : first_axis + len(windows)] = [window.dst_size for window in windows]
        dst = TensorInfo(shape, infos["src"].dtype)
        return cls(operands_of(infos), dst, function, first_axis, tuple(windows))

    def plan(self, target: Target) -> Plan:
        shape, dtype, count = self.dst.shape, self.dst.dtype.name, len(self.windows)
        outer, inner = shape[: self.first_axis], shape[self.first_axis + count :]
        windows = (type(self.windows[0])(),) * (3 - count) + self.windows
        src, dst = ({name: Plane(name, dtype)} for name in ("src", "dst"))
        reducer = Reducer(target.limits)
        reducer.add_pass(Pass(self.function, math.prod(outer), windows, math.prod(inner), src, dst))
        return reducer.plan()

    def sources(self, box: Box) -> dict[str, Box]:
        source = list(box)
        for axis, window in enumerate(self.windows, self.first_axis):
            covered = window.covered(
                box[axis].start, box[axis].stop - box[axis].start, 0, window.taps
            )
            source[axis] = slice(covered.start, covered.stop)
        return {"src": tuple(source)}

    def part(self, box: Box) -> Self:
        windows = tuple(
            window.part(box[axis].start, box[axis].stop - box[axis].start)
            for axis, window in enumerate(self.windows, self.first_axis)
        )
        return dataclasses.replace(super().part(box), windows=windows)
