"""The Ops that compute each output from a window of src: pooling, filtering and resampling."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..core.op import Op
from ..core.plan import Fault, PlanBuilder
from ..core.splitting import Box, Shape, ceil_div
from ..core.tensor_info import Infos, TensorInfo
from ..kernels.expression import Expression
from ..kernels.reduction import Pass, Plane, plan_pass
from ..kernels.resample import SPLINE_TAPS, plan_resampling
from ..kernels.strided import PLAIN_TYPES
from ..kernels.windows import Sampling, Window


@dataclass(frozen=True)
class WindowOp(Op):
    """An Op that reduces a window for each output, along up to three axes from `first_axis`.

    With a `term`, which reads "src", it reduces that in place of src's elements.
    """

    function: str
    first_axis: int
    windows: tuple[Window, ...]
    term: Expression | None = dataclasses.field(default=None, kw_only=True)

    @classmethod
    def of(cls, infos: Infos, function: str, first_axis: int, windows: Sequence[Window]) -> Self:
        """Build the Op, and infer dst's shape from the windows."""
        shape = list(infos["src"].shape)
        shape[first_axis : first_axis + len(windows)] = [window.dst_size for window in windows]
        dst = TensorInfo(shape, infos["src"].dtype)
        return cls(infos, dst, function, first_axis, tuple(windows))

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one pass of the reduce shader, with trivial windows to make up its three axes."""
        shape, count = self.dst.shape, len(self.windows)
        outer, inner = shape[: self.first_axis], shape[self.first_axis + count :]
        windows = (type(self.windows[0])(),) * (3 - count) + self.windows
        src, dst = ({n: Plane(n, self.tensors[n].dtype.name)} for n in ("src", "dst"))
        reduction = Pass(self.function, math.prod(outer), windows, math.prod(inner), src, dst)
        is_integer = self.dst.dtype.kind != "f"
        plan_pass(builder, dataclasses.replace(reduction, is_integer=is_integer, term=self.term))

    def takes_band(self, name: str, width: int) -> bool:
        """Accept a band if exactly one axis follows the windowed ones, and has the band's width."""
        return self.dst.shape[self.first_axis + len(self.windows) :] == (width,)

    @property
    def work_per_output(self) -> int:
        """The number of taps in one window."""
        return math.prod(window.taps for window in self.windows)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of src that the windows of a box of dst cover."""
        source = list(box)
        for axis, window in enumerate(self.windows, self.first_axis):
            source[axis], _ = window.cut(box[axis])
        return {"src": tuple(source)}

    def part(self, box: Box) -> Self:
        """Return the Op for a box of dst, with its windows cut to that box."""
        windows = tuple(w.cut(box[axis])[1] for axis, w in enumerate(self.windows, self.first_axis))
        return dataclasses.replace(super().part(box), windows=windows)


@dataclass(frozen=True)
class ResampleOp(WindowOp):
    """Resamples up to three neighbouring axes.

    The `function` "copy" takes the nearest element, "weigh" interpolates, and "label" interpolates
    and then takes the channel with the highest score.

    Attributes:
        windows: Where each resampled axis takes its samples.
        regions: A label for each channel. If given, the last positive channel gives the label.
        score_fault: What to record if a label would come from NaN scores.
    """

    windows: tuple[Sampling, ...]
    regions: Shape = ()
    score_fault: Fault = Fault.NONE

    def takes_band(self, name: str, width: int) -> bool:
        """Accept a band as `WindowOp` does, unless the result is labels."""
        return self.function != "label" and super().takes_band(name, width)

    def plan(self, builder: PlanBuilder) -> None:
        """Plan one resampling pass, or a pass for each axis that has a cubic spline."""
        (name, src), count = next(iter(self.inputs.items())), len(self.windows)
        outer = math.prod(src.shape[: self.first_axis])
        channels = math.prod(src.shape[self.first_axis + count :])
        source, destination = Plane(name, src.dtype.name), Plane("dst", self.dst.dtype.name)
        if self.function == "copy":
            unit = min(src.dtype.itemsize, 4)
            channels *= src.dtype.itemsize // unit
            source, destination = Plane(name, PLAIN_TYPES[unit]), Plane("dst", PLAIN_TYPES[unit])
        samplings = [*[Sampling()] * (3 - count), *self.windows]
        # A spline takes a pass for each axis. Shrinking first keeps the intermediates small.
        splines = [axis for axis, each in enumerate(samplings) if each.taps == SPLINE_TAPS]
        splines.sort(key=lambda axis: samplings[axis].dst_size / samplings[axis].src_size)
        for turn, axis in enumerate(splines[:-1]):
            own = [Sampling.identity(each.src_size) for each in samplings]
            own[axis] = samplings[axis]
            length = outer * math.prod(each.dst_size for each in own) * channels
            between = Plane(builder.scratch(f"pass {turn}", length, 4).name, "float32")
            plan_resampling(builder, source, between, outer, own, channels)
            source, samplings[axis] = between, Sampling.identity(samplings[axis].dst_size)
        plan_resampling(
            builder, source, destination, outer, samplings, channels, self.score_fault, self.regions
        )

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of src that a box of dst samples, with all channels if it is labelled."""
        source = super().sources(box)["src"]
        channels = slice(None) if self.function == "label" else source[-1]
        return {next(iter(self.inputs)): (*source[:-1], channels)}

    def outputs_for(self, block: Shape) -> Shape:
        """Return the size of a block of src after it is resampled, rounded up."""
        sizes = list(block)
        for axis, each in enumerate(self.windows, self.first_axis):
            sizes[axis] = ceil_div(block[axis] * each.dst_size, each.src_size)
        return tuple(sizes)

    @property
    def work_per_output(self) -> int:
        """The sum of the taps along the resampled axes."""
        return sum(each.taps for each in self.windows)
