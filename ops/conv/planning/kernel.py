"""Planning of a kernel, which is either a tile or a scheme that wraps a tile."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from wgpu_backend.limits import Limits

from ...core.plan import PlanBuilder
from ...core.splitting import Shape, blocks
from ...kernels.teams import Team
from ..families.matrices import MatrixStemTile, SubgroupTile
from ..families.matrix_patch import MatrixPatchTile
from ..families.tile import WORD_BYTES, MatrixTile, Tile
from ..problem import ConvProblem
from .dispatch import DispatchBuilder
from .gathering import Gatherer
from .packing import pack
from .pieces import Piece, PieceSplitter

# Each tile of columns loads src again, and so repeats the prologue. Beyond this many tiles, a
# separate pass is cheaper.
MAX_LOADS_FOR_PROLOGUE = 2


def plan_tile(builder: PlanBuilder, splitter: PieceSplitter) -> None:
    """Add a dispatch of the splitter's tile for each piece, and pack the weights for them."""
    whole, block = splitter.whole, splitter.largest_piece()
    passes = list(blocks(whole.reduction, block.reduction))
    # The passes of a split reduction pass on their partial sums through two alternating buffers.
    sums = [
        builder.scratch(f"sums {turn}", math.prod(block.outputs + block.filters), WORD_BYTES)
        for turn in range(min(len(passes) - 1, 2))
    ]
    gatherer = gatherer_of(splitter.tile, splitter) if splitter.problem.gathered_groups else None
    packer = builder.packing("weights")
    for first_filter, filters in blocks(whole.filters, block.filters):
        packed = [
            pack(packer, splitter, Piece((), first, first_filter), Piece((), terms, filters))
            for first, terms in passes
        ]
        for first_output, outputs in blocks(whole.outputs, block.outputs):
            for index, (first_term, reduction) in enumerate(passes):
                start = Piece(first_output, first_term, first_filter)
                size = Piece(outputs, reduction, filters)
                sums_in = sums[(index - 1) % 2] if index > 0 else None
                sums_out = sums[index % 2] if index < len(passes) - 1 else None
                dispatches = DispatchBuilder(splitter, start, size, builder.target)
                if gatherer:
                    dispatches.gather(gatherer, gatherer.states(builder))
                builder.add(dispatches.convolve(packed[index], sums_in, sums_out))
    if gatherer:
        gatherer.finish(builder)


@dataclass(frozen=True)
class Scheme(ABC):
    """A kernel that rewrites a convolution as an inner convolution and light passes.

    `tile` runs the inner convolution into scratch. The light passes prepare its input and turn its
    sums into dst.
    """

    tile: Tile

    def transposes_dst(self, problem: ConvProblem) -> bool:
        """Return whether a channels-first dst is written channels last and then transposed."""
        return False

    def takes_prologue(self, splitter: PieceSplitter) -> bool:
        """Return whether the scheme can apply the convolution's prologue as it reads src."""
        return False

    def gatherer(self, splitter: PieceSplitter) -> Gatherer | None:
        """Return the Gatherer for the moments of dst, or None if the last pass has none."""
        return None

    @abstractmethod
    def inner(self, problem: ConvProblem) -> ConvProblem:
        """Return the inner convolution, which the tile runs."""

    @abstractmethod
    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the scheme can run this convolution within the device's limits."""

    @abstractmethod
    def plan(self, builder: PlanBuilder, splitter: PieceSplitter) -> None:
        """Add the steps of the inner convolution and of the light passes."""


Kernel = Tile | Scheme


def tile_of(kernel: Kernel) -> Tile:
    """Return the kernel itself if it is a tile, or else the tile that it wraps."""
    return kernel.tile if isinstance(kernel, Scheme) else kernel


def takes_prologue(kernel: Kernel, splitter: PieceSplitter) -> bool:
    """Return whether a kernel can apply the convolution's prologue as it loads src.

    A tile does so only if it loads each value once or twice, which is cheaper than a separate pass.
    """
    if isinstance(kernel, Scheme):
        return kernel.takes_prologue(splitter)
    problem, limits = splitter.problem, splitter.limits
    return (
        isinstance(kernel, MatrixTile)
        and not isinstance(kernel, MatrixStemTile)
        and problem.is_pointwise
        and problem.channels % (4 * kernel.lane_channels(problem)) == 0
        and problem.groups * problem.columns <= MAX_LOADS_FOR_PROLOGUE * kernel.columns
        and len(problem.inputs) + 1 <= limits.max_storage_buffers_per_shader_stage
        and splitter.largest_piece().reduction == splitter.whole.reduction
    )


def gatherer_of(kernel: Kernel, splitter: PieceSplitter) -> Gatherer | None:
    """Return the Gatherer with which a kernel computes dst's moments, or None if it cannot.

    Among tiles only those on matrix units can, since they keep each thread to one quad of columns.
    Each workgroup must also stay within one image.
    """
    if isinstance(kernel, Scheme):
        return kernel.gatherer(splitter)
    piece = splitter.largest_piece()
    if not isinstance(kernel, SubgroupTile) or piece[1:] != splitter.whole[1:]:
        return None
    (images, *size), quads = piece.outputs, kernel.columns // 4
    if images > 1 and not isinstance(kernel, MatrixPatchTile) and math.prod(size) % kernel.rows:
        return None

    def parts_in(size: Shape) -> int:
        return kernel.workgroups(splitter.problem, (1, *size), (1, 1))

    team = Team(kernel.threads, kernel.threads // quads, quads)
    return Gatherer(splitter, piece.outputs, team, parts_in)
