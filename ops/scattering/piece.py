"""One piece of a scatter, and what its dispatches have in common."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.limits import Limits

from ..planning.splitting import Memory, fold_grid, span
from ..planning.steps import Dispatch, Param, Range, Shader
from ..tensor_info import MAX_RANK
from .check import ScatterProblem


class Piece(NamedTuple):
    """A chunk of tuples, applied to a window of dst's blocks and a range of their columns."""

    tuples: int
    blocks: int
    columns: int
    first_tuple: int = 0
    first_block: int = 0
    first_column: int = 0


@dataclass(frozen=True)
class Operands:
    problem: ScatterProblem
    limits: Limits

    @property
    def dst(self) -> Memory:
        return self._elements("dst", self.problem.blocks * self.problem.columns)

    @property
    def updates(self) -> Memory:
        problem = self.problem
        length = 1 if problem.has_one_update else problem.tuples * problem.columns
        return self._elements("updates", length)

    @property
    def indices(self) -> Memory:
        length = self.problem.tuples * len(self.problem.indexed_shape)
        return Memory("indices", length, self.problem.index_dtype.itemsize, self.limits)

    def can_bind(self, piece: Piece) -> bool:
        return all(count <= memory.reach for memory, _, count in self._extents(piece))

    def vector_width(self, piece: Piece) -> int:
        """4 if the piece's rows are whole, aligned vectors of 32-bit elements, or else 1."""
        problem = self.problem
        is_aligned = problem.columns % 4 == piece.first_column % 4 == piece.columns % 4 == 0
        return 4 if is_aligned and problem.dst.dtype.itemsize == 4 else 1

    def dispatch(
        self,
        kernel: str,
        piece: Piece,
        workgroups: int,
        work: int,
        *,
        constants: Mapping[str, Hashable],
        scratch: Mapping[str, Range] = {},
        params: Mapping[str, Param] = {},
    ) -> Dispatch:
        """Offer a kernel every operand. It binds those that it declares."""
        problem = self.problem
        ranges = dict(scratch)
        all_params: dict[str, Param] = {
            "indexed_shape": (*problem.indexed_shape, *[0] * MAX_RANK)[:MAX_RANK],
            "row_stride": problem.columns,
            "zero": 0,
            **piece._asdict(),
            **params,
        }
        for memory, first, count in self._extents(piece):
            ranges[memory.name], all_params[f"{memory.name}_base"] = memory.bind(first, count)
        shader = Shader.of(f"scatter/{kernel}.wgsl", **constants)
        return Dispatch(shader, ranges, all_params, fold_grid(workgroups, self.limits), work)

    @property
    def key_constants(self) -> dict[str, Hashable]:
        """What scatter/keys.wgsl needs."""
        problem = self.problem
        return {
            "tuple_length": len(problem.indexed_shape),
            "index_bits": 8 * problem.index_dtype.itemsize,
            "index_is_signed": problem.index_dtype.kind == "i",
            "wraps_negative": problem.wraps_negative,
        }

    @property
    def value_constants(self) -> dict[str, Hashable]:
        """What scatter/updates.wgsl and scatter/dst.wgsl need."""
        problem = self.problem
        return {
            "bits": 8 * problem.dst.dtype.itemsize,
            "has_one_update": problem.has_one_update,
            "has_one_column": problem.columns == 1,
        }

    def _elements(self, name: str, length: int) -> Memory:
        return Memory(name, length, self.problem.dst.dtype.itemsize, self.limits)

    def _extents(self, piece: Piece) -> list[tuple[Memory, int, int]]:
        """The first element and the number of elements that a piece needs of each operand."""
        stride, length = self.problem.columns, len(self.problem.indexed_shape)

        def rows(first: int, count: int) -> tuple[int, int]:
            return first * stride + piece.first_column, span((count, piece.columns), (stride, 1))

        updates = (0, 1) if self.problem.has_one_update else rows(piece.first_tuple, piece.tuples)
        return [
            (self.dst, *rows(piece.first_block, piece.blocks)),
            (self.updates, *updates),
            (self.indices, piece.first_tuple * length, piece.tuples * length),
        ]
