"""The canonical 3D description of a checked convolution, which all its planners use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo
from ..kernels.elementwise import RESULT, Fusable
from ..kernels.expression import SRC, Expression
from ..kernels.windows import Window
from .requantization import Requantization

# The prefix of the names of a prologue's extra inputs.
PROLOGUE_OPERAND = "table"
# Adding n equal terms in float32 is off by up to n / 2**25. Partial sums of these lengths keep the
# error within 1e-5 and, for fast math, 1e-4.
SHORT_SUM = 256
FAST_SHORT_SUM = 2048


@dataclass(frozen=True)
class ConvProblem(Fusable):
    """The sizes and options of a convolution. Every spatial tuple is (depth, height, width)."""

    batch: int
    groups: int
    channels: int  # input channels of one group
    columns: int  # output channels of one group
    src_size: Shape
    dst_size: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: Shape  # leading padding only; dst_size implies the trailing padding
    channels_first: bool
    weight_strides: Shape  # of depth, height, width, channel, group and column
    requantization: Requantization | None
    is_transposed: bool
    fast_math: bool
    # A planar tensor is channels first, and kernels access it in place, with no transposition.
    src_is_planar: bool = False
    dst_is_planar: bool = False
    # A phase of a transposed convolution starts at another tap, and fills only part of dst.
    weight_start: int = 0
    dst_start: int = 0  # in positions
    dst_steps: Shape = (1, 1, 1)
    full_dst_size: Shape | None = None
    # If set, the groups stand for this many phases along each axis. Those phases share src and the
    # bias, and fill neighbouring pixels of dst.
    joined_phases: Shape | None = None
    # In a graph, kernels may apply this expression to src as they load it. Its other inputs are
    # tables of shape (images, groups of channels). A table of one image is broadcast to all.
    prologue: Expression = SRC
    # If nonzero, kernels also compute each image's mean and variance (its moments) in this many
    # groups of dst's channels.
    gathered_groups: int = 0

    @property
    def src(self) -> TensorInfo:
        """The shape and type of the input."""
        return self.inputs["src"]

    @property
    def weights(self) -> TensorInfo:
        """The shape and type of the weights."""
        return self.inputs["weights"]

    @property
    def outputs(self) -> Shape:
        """The output positions: batch, depth, height and width."""
        return (self.batch, *self.dst_size)

    @property
    def results(self) -> Infos:
        """The outputs by name: dst, and the mean and variance if they are gathered."""
        if not self.gathered_groups:
            return {"dst": self.dst}
        moment = TensorInfo((self.batch, self.gathered_groups), "float32")
        return {"dst": self.dst, "mean": moment, "variance": moment}

    @property
    def prologue_operands(self) -> Infos:
        """The inputs other than src that the prologue reads."""
        return {name: self.inputs[name] for name in self.prologue.inputs if name != "src"}

    @property
    def tensor_groups(self) -> int:
        """The number of groups in one pixel of src or dst. Joined phases count as one."""
        return 1 if self.joined_phases else self.groups

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads just the pixel at its own position."""
        is_aligned = self.src_size == self.dst_size and self.padding == (0, 0, 0)
        return is_aligned and self.kernel == self.stride == (1, 1, 1) and self.channels > 0

    @property
    def short_sum(self) -> int | None:
        """The most terms that one running sum may have, or None for a coarser type."""
        most = FAST_SHORT_SUM if self.fast_math else SHORT_SUM
        return most if self.weights.dtype == np.float32 else None

    def window(self, index: int) -> Window:
        """Return the Window of one spatial axis: 0 is depth, 1 height and 2 width."""
        fields = self.src_size, self.dst_size, self.kernel, self.stride, self.dilation, self.padding
        return Window(*cast(Any, [field[index] for field in fields]))

    def changed(self, **fields: Any) -> Self:
        """Copy this convolution with some fields replaced, as `dataclasses.replace` does.

        Planning a network makes a thousand copies, for which that function is too slow.
        """
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        assert len(vars(copy)) == len(vars(self)), f"not all of {[*fields]} are fields"
        return copy

    def alone(self) -> Self:
        """Return this convolution without the operations that a graph has fused into it.

        None of them affects the choice of a kernel. A quantised convolution keeps its epilogue.
        """
        inputs = {n: info for n, info in self.inputs.items() if n in ("src", "weights", "bias")}
        epilogue = self.epilogue if self.requantization else RESULT
        return self.changed(
            inputs=inputs, bands=(), prologue=SRC, epilogue=epilogue, gathered_groups=0
        )

    def as_plain_sums(self, groups: int, columns: int, dst_size: Shape) -> "ConvProblem":
        """Return a copy that writes dense, channels-last float32 sums of the given size.

        The copy has no bias, prologue or epilogue, and gathers no moments.
        """
        return self.changed(
            inputs={"src": self.src, "weights": self.weights},
            dst=TensorInfo((self.batch, *dst_size, groups * columns), "float32"),
            groups=groups,
            columns=columns,
            dst_size=dst_size,
            prologue=SRC,
            epilogue=RESULT,
            gathered_groups=0,
            dst_is_planar=False,
            dst_start=0,
            dst_steps=(1, 1, 1),
            full_dst_size=None,
        )


def spatial_fields(windows: Sequence[Window]) -> dict[str, Any]:
    """Return the fields of a ConvProblem with these windows along depth, height and width."""
    # A lone tap has no dilation, and dropping it lets more problems share a shader.
    rows = [
        (w.src_size, w.dst_size, w.taps, w.stride, w.dilation if w.taps > 1 else 1, w.padding)
        for w in windows
    ]
    names = "src_size", "dst_size", "kernel", "stride", "dilation", "padding"
    return dict(zip(names, zip(*rows, strict=True), strict=True))
