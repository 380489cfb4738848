"""A kernel is a tile, or a scheme around one."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from wgpu_backend.limits import Limits

from ...core.builder import PlanBuilder
from ...core.splitting import blocks
from ..families.tile import WORD_BYTES, Tile
from ..problem import ConvProblem
from .dispatch import DispatchBuilder
from .packing import pack
from .pieces import Cutter, Piece


def plan_tile(builder: PlanBuilder, cutter: Cutter) -> None:
    """Add a dispatch of the cutter's tile for each piece, and pack the weights for them."""
    whole, block = cutter.whole, cutter.largest_piece()
    passes = list(blocks(whole.reduction, block.reduction))
    # The passes of a split reduction hand their sums on, through two buffers in turn.
    sums = [
        builder.scratch(f"sums {turn}", math.prod(block.outputs + block.filters), WORD_BYTES)
        for turn in range(min(len(passes) - 1, 2))
    ]
    packer = builder.packing("weights")
    for first_filter, filters in blocks(whole.filters, block.filters):
        packed = [
            pack(packer, cutter, Piece((), first, first_filter), Piece((), terms, filters))
            for first, terms in passes
        ]
        for first_output, outputs in blocks(whole.outputs, block.outputs):
            for index, (first_term, reduction) in enumerate(passes):
                start = Piece(first_output, first_term, first_filter)
                size = Piece(outputs, reduction, filters)
                sums_in = sums[(index - 1) % 2] if index > 0 else None
                sums_out = sums[index % 2] if index < len(passes) - 1 else None
                dispatches = DispatchBuilder(cutter, start, size, builder.target)
                builder.add(dispatches.convolve(packed[index], sums_in, sums_out))


@dataclass(frozen=True)
class Scheme(ABC):
    """Rewrites a convolution as another one, which `tile` runs into scratch, and light passes."""

    tile: Tile

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """Whether it writes a channels-first dst as channels last, for a copy to transpose."""
        return False

    @abstractmethod
    def inner(self, problem: ConvProblem) -> ConvProblem:
        """The convolution that the tile runs."""

    @abstractmethod
    def suits(self, problem: ConvProblem, limits: Limits) -> bool: ...

    @abstractmethod
    def plan(self, builder: PlanBuilder, cutter: Cutter) -> None: ...


Kernel = Tile | Scheme
