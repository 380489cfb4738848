"""The tiles of the direct and depthwise kernels, for layers or groups with few channels."""

import math
from dataclasses import dataclass
from typing import ClassVar

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div, even_size, round_up
from ..problem import ConvProblem
from .tile import StripTile


@dataclass(frozen=True)
class DirectTile(StripTile):
    """A tile of conv/direct.wgsl, where a thread computes all the columns of one strip."""

    template = "conv/direct.wgsl"

    # What a thread can hold in registers, and how much a compiler unrolls in reasonable time.
    MAX_SUMS: ClassVar[int] = 128
    MAX_COLUMNS: ClassVar[int] = 32
    MAX_CHANNELS: ClassVar[int] = 16
    MAX_PRODUCTS: ClassVar[int] = 4096

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Count the workgroups that give a thread to each strip."""
        return ceil_div(self.count_strips(problem, outputs), self.strips)

    def largest_filters(self, filters: Shape) -> Shape:
        """Take one group, and as many columns as a thread's registers can hold."""
        return 1, min(filters[1], self.MAX_COLUMNS, self.MAX_SUMS // self.thread_rows // 4 * 4)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Limit the channels and the kernel's height to what the shader can unroll."""
        depth, height, width, channels = reduction
        channels = min(channels, self.MAX_CHANNELS)
        most_rows = self.MAX_PRODUCTS // (self.thread_rows * channels * round_up(columns, 4))
        return depth, even_size(height, min(most_rows, self.MAX_HEIGHT)), width, channels

    def weight_bytes(self, limits: Limits) -> int:
        """Return the size of the largest uniform binding, which holds the weights."""
        largest = min(limits.max_uniform_buffer_binding_size, limits.binding_bytes)
        return largest - largest % VECTOR_BYTES


@dataclass(frozen=True)
class DepthwiseTile(StripTile):
    """A tile of conv/depthwise.wgsl, where a thread computes four columns of one strip."""

    template = "conv/depthwise.wgsl"
    joins_groups = True

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Count the workgroups that give a thread to each strip and quad of columns."""
        quads = ceil_div(math.prod(filters), 4)
        strips = self.count_strips(problem, outputs)
        if problem.src_is_planar:
            return ceil_div(strips, self.strips) * quads
        return ceil_div(strips * quads, self.strips)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Limit the kernel's height to what the shader can unroll."""
        depth, height, width, channels = reduction
        return depth, even_size(height, self.MAX_HEIGHT), width, channels
