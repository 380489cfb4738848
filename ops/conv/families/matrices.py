"""The tiles of the kernels on matrix units, sized in the adapter's subgroup matrices."""

import math
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple, Self

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..problem import ConvProblem
from .tile import StagedTile, is_stem


class Blocks(NamedTuple):
    """The size of a tile, in subgroups and matrices.

    Each subgroup computes a block of `matrices_down` × `matrices_across` matrices. A stage is
    `steps` matrices deep.
    """

    subgroups_down: int
    subgroups_across: int
    matrices_down: int
    matrices_across: int
    steps: int


@dataclass(frozen=True)
class SubgroupTile(StagedTile):
    """A tile of conv/matrices.wgsl, the implicit GEMM on matrix units."""

    blocks: Blocks
    shape: MatrixShape

    template = "conv/matrices.wgsl"
    reads_planes = False

    @classmethod
    def of(cls, blocks: Blocks, shape: MatrixShape) -> Self:
        """Build the tile that arranges an adapter's matrices of `shape` as `blocks` says."""
        rows = blocks.subgroups_down * blocks.matrices_down * shape.rows
        columns = blocks.subgroups_across * blocks.matrices_across * shape.columns
        depth = blocks.steps * shape.depth // shape.per_word  # in lanes
        return cls(rows, columns, depth, blocks, shape)

    def __str__(self) -> str:
        return "-".join([PurePath(self.template).stem, *map(str, self.blocks)])

    @property
    def subgroups(self) -> int:
        """The number of subgroups in a workgroup."""
        return self.blocks.subgroups_down * self.blocks.subgroups_across

    @property
    def block_quads(self) -> int:
        """The number of quads of columns in a subgroup's block."""
        return self.blocks.matrices_across * self.shape.columns // 4

    @property
    def threads(self) -> int:
        """The number of threads in all the subgroups of a workgroup."""
        return self.subgroups * self.shape.threads

    @property
    def stage_vectors(self) -> int:
        """The number of vectors in one stage of src and weights, padding included."""
        return self.rows * (self.depth // 4 + 1) + self.stage_channels * (self.column_vectors + 1)

    @property
    def stage_channels(self) -> int:
        """The number of input channels in a stage."""
        return self.shape.per_word * self.depth

    @property
    def column_vectors(self) -> int:
        """The number of vectors that hold the tile's weights for one input channel."""
        return self.columns // self.shape.per_vector

    @property
    def sums_bytes(self) -> int:
        """The bytes of workgroup memory for one row of result matrices from each subgroup."""
        return VECTOR_BYTES * self.subgroups * self.shape.rows * (self.block_quads + 1)

    @property
    def workgroup_bytes(self) -> int:
        """The bytes of workgroup memory, which holds the stages and afterwards the results."""
        return max(VECTOR_BYTES * self.stage_vectors, self.result_bytes)

    @property
    def result_bytes(self) -> int:
        """The bytes for the sums, and after them for three vectors of moments for each thread."""
        return max(self.sums_bytes, 3 * VECTOR_BYTES * self.threads)

    def lane_channels(self, problem: ConvProblem) -> int:
        """Return the number of the units' operands in a word."""
        return self.shape.per_word

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the units take src, and the tile divides evenly and fits."""
        threads = self.shape.threads
        # A subgroup's threads must share out a row of matrices evenly.
        is_even = threads % self.block_quads == self.shape.rows * self.block_quads % threads == 0
        # The units add all terms into one sum, whose error would outgrow float32's bounds.
        terms = math.prod(problem.kernel) * problem.channels
        is_short = problem.short_sum is None or terms <= problem.short_sum
        return (
            self.shape.takes(problem.src.dtype)
            and is_short
            and not problem.src_is_planar
            and is_even
            and self._can_stage(problem, limits)
            and super().suits(problem, limits)
        )

    def _can_stage(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the threads can share the loads of a stage evenly."""
        return self.rows % self.rows_per_load == self.threads % self.column_vectors == 0


@dataclass(frozen=True)
class MatrixStemTile(SubgroupTile):
    """A tile of conv/matrix_stem.wgsl, for float16 layers with few input channels.

    A lane is one channel, so a stage has twice `depth` terms.
    """

    template = "conv/matrix_stem.wgsl"

    @property
    def granules(self) -> tuple[int, int]:
        """Whole stages of twice `depth` terms, and whole tiles of columns."""
        return 2 * self.depth, self.columns

    def lane_channels(self, problem: ConvProblem) -> int:
        """Return 1, since lanes of two channels would be half empty and unaligned."""
        return 1

    def _can_stage(self, problem: ConvProblem, limits: Limits) -> bool:
        is_narrow = self.shape.operands == "f16" and is_stem(problem.kernel, problem.channels)
        return is_narrow and self.rows % self.threads == 0
