"""The tiles of conv/matrices.wgsl, which are counted in the adapter's own matrices."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import VECTOR_BYTES, Limits

from ..planning.splitting import ceil_div
from .problem import ConvProblem
from .tiles import MatrixTile


class Blocks(NamedTuple):
    """Each subgroup has a block of matrices, and a stage is `steps` matrices deep."""

    subgroups_down: int
    subgroups_across: int
    matrices_down: int
    matrices_across: int
    steps: int


@dataclass(frozen=True)
class SubgroupTile(MatrixTile):
    blocks: Blocks
    shape: MatrixShape

    template = "conv/matrices.wgsl"
    takes_planes = False

    @classmethod
    def of(cls, blocks: Blocks, shape: MatrixShape) -> Self:
        rows = blocks.subgroups_down * blocks.matrices_down * shape.rows
        columns = blocks.subgroups_across * blocks.matrices_across * shape.columns
        return cls(rows, columns, blocks, shape)

    def __str__(self) -> str:
        return "-".join(["matrices", *map(str, self.blocks)])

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
    def depth(self) -> int:
        """In lanes of two channels."""
        return self.blocks.steps * self.shape.depth // 2

    @property
    def rows_per_load(self) -> int:
        return self.threads // (self.depth // 4)

    @property
    def src_loads(self) -> int:
        return self.rows // self.rows_per_load

    @property
    def weight_loads(self) -> int:
        return ceil_div(self.depth * self.columns // 4, self.threads)

    @property
    def stage_vectors(self) -> int:
        return self.rows * (self.depth // 4 + 1) + 2 * self.depth * (self.columns // 8 + 1)

    @property
    def workgroup_bytes(self) -> int:
        sums = self.subgroups * self.shape.rows * (self.block_quads + 1)
        return VECTOR_BYTES * max(self.stage_vectors, sums)

    @property
    def granules(self) -> tuple[int, int]:
        return self.depth, self.columns

    def lane_channels(self, problem: ConvProblem) -> int:
        return 2

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        threads = self.shape.threads
        # Its threads must share out a stage, and a subgroup's a row of matrices, evenly.
        is_even = (
            self.rows % self.rows_per_load == 0
            and threads % self.block_quads == 0
            and self.shape.rows * self.block_quads % threads == 0
        )
        return (
            problem.src.dtype == np.float16
            and not problem.src_is_planar
            and is_even
            and self.workgroup_bytes <= limits.max_compute_workgroup_storage_size
            and super().suits(problem, limits)
        )
