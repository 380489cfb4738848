"""A checked convolution, in the one form that the planner knows."""

from dataclasses import dataclass

from ..planning.splitting import Shape
from ..tensor_info import TensorInfo


@dataclass(frozen=True)
class ConvProblem:
    """Every spatial tuple is (depth, height, width)."""

    batch: int
    channels: int
    columns: int  # output channels
    src_size: Shape
    dst_size: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: Shape  # before; what comes after is implied by dst_size
    channels_first: bool
    weight_strides: Shape  # of depth, height, width, channel and column
    has_bias: bool
    activation: str
    dst: TensorInfo
