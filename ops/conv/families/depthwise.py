"""The kernel for many narrow groups."""

import math
from dataclasses import dataclass

from ...core.splitting import Shape, ceil_div, even_size
from ..problem import ConvProblem
from .tile import StripTile


@dataclass(frozen=True)
class DepthwiseTile(StripTile):
    """conv/depthwise.wgsl: a thread has one quad of columns of a strip."""

    template = "conv/depthwise.wgsl"
    joins_groups = True

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        quads = ceil_div(math.prod(filters), 4)
        strips = self.count_strips(problem, outputs)
        if problem.src_is_planar:
            return ceil_div(strips, self.strips) * quads
        return ceil_div(strips * quads, self.strips)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        depth, height, width, channels = reduction
        return depth, even_size(height, self.MAX_HEIGHT), width, channels
