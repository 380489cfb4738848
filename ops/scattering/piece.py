"""A checked scatter, one piece of it, and what the piece's dispatches have in common."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wgpu_backend.limits import Limits

from ..core.op import Op
from ..core.plan import Dispatch, Memory, Param, Params, Range, Shader, fold_grid
from ..core.splitting import Shape, ceil_div, runs, span
from ..core.tensor_info import MAX_RANK

# A large operand is bound as several consecutive ranges, or banks: see scatter/banks.wgsl. A kernel
# that takes banks binds two other buffers at most.
MAX_BANKS = 8
OTHER_BINDINGS = 2


@dataclass(frozen=True)
class ScatterProblem(Op):
    """The sizes and options of a scatter.

    `dst` is treated as a list of blocks of `columns` elements. Each index tuple selects one block.
    """

    indexed_shape: Shape
    tuples: int
    index_dtype: np.dtype[Any]
    has_one_update: bool  # The updates are one scalar, which applies to every element.
    function: str
    starts_from_zero: bool
    wraps_negative: bool
    is_deterministic: bool
    keeps_nan: bool = False  # Max and min propagate NaN, as in ONNX. ACL's ignore it.
    # If nonzero, each run of this many tuples selects blocks that no other run does.
    group_tuples: int = 0

    may_overwrite = ("src",)

    @property
    def blocks(self) -> int:
        """The number of blocks that an index tuple can select from."""
        return math.prod(self.indexed_shape)

    @property
    def columns(self) -> int:
        """The number of elements in a block."""
        return math.prod(self.dst.shape[len(self.indexed_shape) :])


class ScatterPiece(NamedTuple):
    """A chunk of tuples, applied to a window of dst's blocks and a range of their columns."""

    tuples: int
    blocks: int
    columns: int
    first_tuple: int = 0
    first_block: int = 0
    first_column: int = 0


@dataclass(frozen=True)
class Operands:
    """The buffers of a scatter, and the bindings and constants that its kernels need."""

    problem: ScatterProblem
    limits: Limits

    @cached_property
    def dst(self) -> Memory:
        """The memory of dst, whose one binding spans all the banks that it may use."""
        return self._in_banks("dst", "updates")

    @cached_property
    def updates(self) -> Memory:
        """The memory of the updates, whose one binding spans all the banks that they may use."""
        return self._in_banks("updates", "dst")

    @property
    def indices(self) -> Memory:
        """The memory of the index tuples, which get one binding."""
        length = self.problem.tuples * len(self.problem.indexed_shape)
        return Memory("indices", length, self.problem.index_dtype.itemsize, self.limits)

    def can_bind(self, piece: ScatterPiece) -> bool:
        """Return whether a piece's range of every operand fits that operand's bindings."""
        return all(count <= memory.bindable_length for memory, _, count in self._extents(piece))

    def vector_width(self, piece: ScatterPiece) -> int:
        """Return 4 if the piece's rows are whole, aligned vectors of 32-bit elements, else 1."""
        problem = self.problem
        is_aligned = problem.columns % 4 == piece.first_column % 4 == piece.columns % 4 == 0
        return 4 if is_aligned and problem.dst.dtype.itemsize == 4 else 1

    def dispatch(
        self,
        kernel: str,
        piece: ScatterPiece,
        workgroups: int,
        work: int,
        scratch: Mapping[str, Range] = {},
        params: Mapping[str, Param] = {},
        **own_constants: Hashable,
    ) -> Dispatch:
        """Return the dispatch of a scatter kernel on a piece.

        The kernel is offered every operand and the scatter's constants, and uses those it needs.
        """
        problem = self.problem
        ranges = dict(scratch)
        all_params: Params = {
            "indexed_shape": (*problem.indexed_shape, *[0] * MAX_RANK)[:MAX_RANK],
            "row_stride": problem.columns,
            "zero": 0,
            **piece._asdict(),
            **params,
        }
        for memory, first, count in self._extents(piece):
            ranges[memory.name], all_params[f"{memory.name}_base"] = memory.bind(first, count)
        counts = {}
        for name in ("dst", "updates"):
            banks = self._cut_into_banks(ranges.pop(name))
            ranges |= {f"{name}_{number}": bank for number, bank in enumerate(banks)}
            counts[f"{name}_banks"] = len(banks)
        bank_bytes = self._bank_bytes if max(counts.values()) > 1 else None
        constants = self._constants | own_constants | counts
        shader = Shader.of(f"scatter/{kernel}.wgsl", **constants, bank_bytes=bank_bytes)
        return Dispatch(shader, ranges, all_params, fold_grid(workgroups, self.limits), work)

    @property
    def _constants(self) -> dict[str, Hashable]:
        """The template constants with which the kernels read tuples and combine updates."""
        problem = self.problem
        return {
            "tuple_length": len(problem.indexed_shape),
            "index_bits": 8 * problem.index_dtype.itemsize,
            "index_is_signed": problem.index_dtype.kind == "i",
            "wraps_negative": problem.wraps_negative,
            "bits": 8 * problem.dst.dtype.itemsize,
            "has_one_update": problem.has_one_update,
            "has_one_column": problem.columns == 1,
            "kind": problem.dst.dtype.kind,
            "function": problem.function,
            "keeps_nan": problem.keeps_nan,
            "width": 1,
        }

    @property
    def _bank_bytes(self) -> int:
        return self.limits.binding_bytes - self.limits.binding_bytes % self.limits.alignment

    def _elements(self, name: str) -> Memory:
        problem = self.problem
        rows = problem.blocks if name == "dst" else problem.tuples
        length = 1 if name == "updates" and problem.has_one_update else rows * problem.columns
        return Memory(name, length, problem.dst.dtype.itemsize, self.limits)

    def _in_banks(self, name: str, rival: str) -> Memory:
        """Return an operand's Memory, with its binding limit raised to span all its banks.

        The operand gets half of the free bindings, plus those that `rival` does not need.
        """
        half = (self.limits.max_storage_buffers_per_shader_stage - OTHER_BINDINGS) // 2
        spare = max(half - ceil_div(self._elements(rival).nbytes, self._bank_bytes), 0)
        size = min(half + spare, MAX_BANKS) * self._bank_bytes
        limits = replace(self.limits, max_storage_buffer_binding_size=size)
        return replace(self._elements(name), limits=limits)

    def _cut_into_banks(self, whole: Range) -> list[Range]:
        if whole.size <= self.limits.binding_bytes:
            return [whole]
        banks = runs(whole.size, self._bank_bytes)
        return [Range(whole.name, whole.offset + start, size) for start, size in banks]

    def _extents(self, piece: ScatterPiece) -> list[tuple[Memory, int, int]]:
        """Return each operand's Memory, and the start and length of the range a piece needs."""
        stride, length = self.problem.columns, len(self.problem.indexed_shape)

        def rows(first: int, count: int) -> tuple[int, int]:
            return first * stride + piece.first_column, span((count, piece.columns), (stride, 1))

        updates = (0, 1) if self.problem.has_one_update else rows(piece.first_tuple, piece.tuples)
        dst = rows(piece.first_block, piece.blocks)
        indices = piece.first_tuple * length, piece.tuples * length
        return [(self.dst, *dst), (self.updates, *updates), (self.indices, *indices)]
