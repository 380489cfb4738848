"""A kernel is a tile, or a scheme around one."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from wgpu_backend.limits import Limits

from ...core.builder import PlanBuilder
from ...core.splitting import blocks, count_blocks
from ...kernels.teams import Team
from ..families.matrices import SubgroupTile
from ..families.matrix_patch import MatrixPatchTile
from ..families.tile import WORD_BYTES, MatrixTile, Tile
from ..problem import ConvProblem
from .dispatch import DispatchBuilder
from .gathering import Gatherer
from .packing import pack
from .pieces import Cutter, Piece

# The tiles of columns that each load a value of src again.
MAX_LOADS_FOR_PROLOGUE = 2


def plan_tile(builder: PlanBuilder, cutter: Cutter) -> None:
    """Add a dispatch of the cutter's tile for each piece, and pack the weights for them."""
    whole, block = cutter.whole, cutter.largest_piece()
    passes = list(blocks(whole.reduction, block.reduction))
    # The passes of a split reduction hand their sums on, through two buffers in turn.
    sums = [
        builder.scratch(f"sums {turn}", math.prod(block.outputs + block.filters), WORD_BYTES)
        for turn in range(min(len(passes) - 1, 2))
    ]
    gatherer = gatherer_of(cutter.tile, cutter) if cutter.problem.gathered_groups else None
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
                if gatherer:
                    dispatches.gather(gatherer, gatherer.states(builder))
                builder.add(dispatches.convolve(packed[index], sums_in, sums_out))
    if gatherer:
        gatherer.finish(builder)


@dataclass(frozen=True)
class Scheme(ABC):
    """Rewrites a convolution as another one, which `tile` runs into scratch, and light passes."""

    tile: Tile

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """Whether it writes a channels-first dst as channels last, for a copy to transpose."""
        return False

    def takes_prologue(self, cutter: Cutter) -> bool:
        return False

    def gatherer(self, cutter: Cutter) -> Gatherer | None:
        """How its last pass gathers the moments of dst, if it can."""
        return None

    @abstractmethod
    def inner(self, problem: ConvProblem) -> ConvProblem:
        """The convolution that the tile runs."""

    @abstractmethod
    def suits(self, problem: ConvProblem, limits: Limits) -> bool: ...

    @abstractmethod
    def plan(self, builder: PlanBuilder, cutter: Cutter) -> None: ...


Kernel = Tile | Scheme


def takes_prologue(kernel: Kernel, cutter: Cutter) -> bool:
    """A tile does so if it loads each value once or twice, which is cheaper than a pass."""
    if isinstance(kernel, Scheme):
        return kernel.takes_prologue(cutter)
    problem, limits = cutter.problem, cutter.limits
    return (
        isinstance(kernel, MatrixTile)
        and not isinstance(kernel, SubgroupTile)
        and problem.is_pointwise
        and problem.groups * problem.columns <= MAX_LOADS_FOR_PROLOGUE * kernel.columns
        and len(problem.inputs) + 1 <= limits.max_storage_buffers_per_shader_stage
        and cutter.largest_piece().reduction == cutter.whole.reduction
    )


def gatherer_of(kernel: Kernel, cutter: Cutter) -> Gatherer | None:
    """Only a MatrixPatchTile keeps a workgroup within an image and a thread to one quad."""
    if isinstance(kernel, Scheme):
        return kernel.gatherer(cutter)
    piece = cutter.largest_piece()
    if not isinstance(kernel, MatrixPatchTile) or piece[1:] != cutter.whole[1:]:
        return None
    quads, box = kernel.columns // 4, (1, *kernel.box)
    team = Team(kernel.threads, kernel.threads // quads, quads)
    return Gatherer(cutter, piece.outputs, team, lambda size: count_blocks(size, box))
