"""A checked convolution, in the one form that the planner knows."""

from dataclasses import dataclass

from ..activation import CheckedActivation
from ..planning.splitting import Shape
from ..tensor_info import TensorInfo
from .geometry import Axis
from .requantization import Requantization


@dataclass(frozen=True)
class ConvProblem:
    """Every spatial tuple is (depth, height, width)."""

    src: TensorInfo
    weights: TensorInfo
    bias: TensorInfo | None
    dst: TensorInfo
    batch: int
    groups: int
    channels: int  # input channels of one group
    columns: int  # output channels of one group
    src_size: Shape
    dst_size: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: Shape  # before; what comes after is implied by dst_size
    channels_first: bool
    weight_strides: Shape  # of depth, height, width, channel, group and column
    activation: CheckedActivation
    requantization: Requantization | None
    is_transposed: bool
    # A model may add a channels-last tensor like dst before the activation.
    has_residual: bool = False
    # A phase of a transposed convolution starts at another tap, and fills only part of dst.
    weight_start: int = 0
    dst_start: int = 0  # in positions
    dst_steps: Shape = (1, 1, 1)
    full_dst_size: Shape | None = None

    def axis(self, index: int) -> Axis:
        fields = self.src_size, self.dst_size, self.kernel, self.stride, self.dilation, self.padding
        return Axis(*(field[index] for field in fields))
