"""The Op behind pooling and interpolation."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..core.builder import PlanBuilder
from ..core.op import Op
from ..core.splitting import Box
from ..core.tensor_info import Infos, TensorInfo
from ..kernels.reduction import Pass, Plane, plan_pass
from ..kernels.windows import Window


@dataclass(frozen=True)
class WindowOp(Op):
    """Up to three neighbouring axes have windows."""

    function: str
    first_axis: int
    windows: tuple[Window, ...]

    @classmethod
    def of(cls, infos: Infos, function: str, first_axis: int, windows: Sequence[Window]) -> Self:
        shape = list(infos["src"].shape)
        shape[first_axis : first_axis + len(windows)] = [window.dst_size for window in windows]
        dst = TensorInfo(shape, infos["src"].dtype)
        return cls(infos, dst, function, first_axis, tuple(windows))

    def plan(self, builder: PlanBuilder) -> None:
        shape, dtype, count = self.dst.shape, self.dst.dtype.name, len(self.windows)
        outer, inner = shape[: self.first_axis], shape[self.first_axis + count :]
        windows = (type(self.windows[0])(),) * (3 - count) + self.windows
        src, dst = ({name: Plane(name, dtype)} for name in ("src", "dst"))
        reduction = Pass(self.function, math.prod(outer), windows, math.prod(inner), src, dst)
        plan_pass(builder, dataclasses.replace(reduction, is_integer=self.dst.dtype.kind != "f"))

    def takes_band(self, name: str, width: int) -> bool:
        return self.dst.shape[self.first_axis + len(self.windows) :] == (width,)

    @property
    def work_per_output(self) -> int:
        return math.prod(window.taps for window in self.windows)

    def sources(self, box: Box) -> dict[str, Box]:
        source = list(box)
        for axis, window in enumerate(self.windows, self.first_axis):
            source[axis], _ = window.cut(box[axis])
        return {"src": tuple(source)}

    def part(self, box: Box) -> Self:
        windows = tuple(w.cut(box[axis])[1] for axis, w in enumerate(self.windows, self.first_axis))
        return dataclasses.replace(super().part(box), windows=windows)
