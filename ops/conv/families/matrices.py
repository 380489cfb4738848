"""The tiles of conv/matrices.wgsl and its like, which are counted in the adapter's own matrices."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple, Self

import numpy as np

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..problem import ConvProblem
from .tile import StagedTile, is_stem


class Blocks(NamedTuple):
    """Each subgroup has a block of matrices, and a stage is `steps` matrices deep."""

    subgroups_down: int
    subgroups_across: int
    matrices_down: int
    matrices_across: int
    steps: int


@dataclass(frozen=True)
class SubgroupTile(StagedTile):
    blocks: Blocks
    shape: MatrixShape

    template = "conv/matrices.wgsl"
    takes_planes = False

    @classmethod
    def of(cls, blocks: Blocks, shape: MatrixShape) -> Self:
        rows = blocks.subgroups_down * blocks.matrices_down * shape.rows
        columns = blocks.subgroups_across * blocks.matrices_across * shape.columns
        depth = blocks.steps * shape.depth // 2  # in lanes of two channels
        return cls(rows, columns, depth, blocks, shape)

    def __str__(self) -> str:
        return "-".join([PurePath(self.template).stem, *map(str, self.blocks)])

    @property
    def subgroups(self) -> int:
        return self.blocks.subgroups_down * self.blocks.subgroups_across

    @property
    def block_quads(self) -> int:
        return self.blocks.matrices_across * self.shape.columns // 4

    @property
    def threads(self) -> int:
        return self.subgroups * self.shape.threads

    @property
    def stage_vectors(self) -> int:
        return self.rows * (self.depth // 4 + 1) + 2 * self.depth * (self.columns // 8 + 1)

    @property
    def sums_bytes(self) -> int:
        """Of one row of matrices from each subgroup."""
        return VECTOR_BYTES * self.subgroups * self.shape.rows * (self.block_quads + 1)

    @property
    def workgroup_bytes(self) -> int:
        return max(VECTOR_BYTES * self.stage_vectors, self.sums_bytes)

    def lane_channels(self, problem: ConvProblem) -> int:
        return 2

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        threads = self.shape.threads
        # A subgroup's threads must share out a row of matrices evenly.
        is_even = threads % self.block_quads == self.shape.rows * self.block_quads % threads == 0
        return (
            problem.src.dtype == np.float16
            and not problem.src_is_planar
            and is_even
            and self._can_stage(problem, limits)
            and super().suits(problem, limits)
        )

    def _can_stage(self, problem: ConvProblem, limits: Limits) -> bool:
        return self.rows % self.rows_per_load == self.threads % (self.columns // 8) == 0


@dataclass(frozen=True)
class MatrixStemTile(SubgroupTile):
    """A lane is one channel, so a stage has twice `depth` terms."""

    template = "conv/matrix_stem.wgsl"

    @property
    def granules(self) -> tuple[int, int]:
        return 2 * self.depth, self.columns

    def lane_channels(self, problem: ConvProblem) -> int:
        return 1

    def _can_stage(self, problem: ConvProblem, limits: Limits) -> bool:
        return is_stem(problem.kernel, problem.channels) and self.rows % self.threads == 0
