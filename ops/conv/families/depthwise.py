"""The tile of the depthwise kernel, for many groups of few channels."""

import math
from dataclasses import dataclass

from ...core.splitting import Shape, ceil_div, even_size
from ..problem import ConvProblem
from .tile import StripTile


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
