"""Cuts a channels-last convolution into pieces that each fit one dispatch.

A piece is itself a small convolution, so kernels know nothing of splitting.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ..planning.splitting import (
    Memory,
    Shape,
    ceil_div,
    dense_strides,
    largest_block,
    largest_count,
    span,
)
from .problem import ConvProblem
from .tiles import FLOAT_BYTES, Tile

# Kernels add up short sums (see conv/multiply.wgsl), and this keeps their number small too.
MAX_TERMS = 2**14
# No kernel makes more loop steps than this for a term, with the exit tests of nested loops.
LOOP_STEPS_PER_TERM = 4


class Piece(NamedTuple):
    """The size of a piece, or where one starts."""

    outputs: Shape  # batch, depth, height, width
    reduction: Shape  # the kernel's depth, height and width, and input channels
    columns: int


@dataclass(frozen=True)
class Cutter:
    problem: ConvProblem
    tile: Tile
    src: Memory
    dst: Memory
    limits: Limits

    @property
    def whole(self) -> Piece:
        problem = self.problem
        # Without channels there is still a bias to store: take one channel, and no src to read.
        reduction = (*problem.kernel, max(problem.channels, 1))
        return Piece((problem.batch, *problem.dst_size), reduction, problem.columns)

    @property
    def src_strides(self) -> Shape:
        return dense_strides((self.problem.batch, *self.problem.src_size, self.problem.channels))

    def largest_piece(self) -> Piece:
        """Cut outputs rather than the reduction, since that costs a pass over the sums."""
        columns = self._largest_columns()
        reduction = largest_block(
            self.tile.largest_reduction(self.whole.reduction, columns),
            lambda reduction: self._reduction_fits(Piece((1, 1, 1, 1), reduction, columns)),
        )
        outputs = largest_block(
            self.whole.outputs, lambda outputs: self._fits(Piece(outputs, reduction, columns))
        )
        return Piece(outputs, reduction, columns)

    def halo(self, size: Piece) -> Shape:
        """The depth, height and width that the windows of a piece cover, padding included."""
        return tuple(
            (size.outputs[1 + axis] - 1) * self.problem.stride[axis]
            + (size.reduction[axis] - 1) * self.problem.dilation[axis]
            + 1
            for axis in range(3)
        )

    def dst_span(self, size: Piece) -> int:
        return span((math.prod(size.outputs), size.columns), (self.problem.columns, 1))

    def work(self, size: Piece) -> int:
        terms, columns = self.tile.packed_shape(math.prod(size.reduction), size.columns)
        return math.prod(size.outputs) * columns * (terms + self.dst.itemsize * WORK_PER_BYTE)

    def _src_span(self, size: Piece) -> int:
        box = map(min, self.halo(size), self.problem.src_size)
        channels = min(size.reduction[3], self.problem.channels)
        return span((size.outputs[0], *box, channels), self.src_strides)

    def _largest_columns(self) -> int:
        """Whole tiles of columns: as many as leave room for the weights of a long reduction."""
        most = self.tile.largest_columns(self.problem.columns)
        terms = min(math.prod(self.whole.reduction), self._max_terms)
        _, width = self.tile.packed_shape(terms, 1)

        def fits(tiles: int) -> bool:
            size = Piece((1, 1, 1, 1), (1, 1, 1, terms), min(tiles * width, most))
            return self._weights_fit(size) and self._dispatch_fits(size)

        return min(largest_count(ceil_div(most, width), fits) * width, most)

    @property
    def _max_terms(self) -> int:
        return min(MAX_TERMS, self.limits.max_loop_iterations // LOOP_STEPS_PER_TERM)

    def _reduction_fits(self, size: Piece) -> bool:
        # One window may take half a binding, or the pieces would be all halo and few outputs.
        reach = self.src.reach if self.src.fits_one_binding else self.src.reach // 2
        return (
            math.prod(size.reduction) <= self._max_terms
            and self._src_span(size) <= reach
            and self._weights_fit(size)
            and self._dispatch_fits(size)
        )

    def _fits(self, size: Piece) -> bool:
        return self._src_span(size) <= self.src.reach and self._dispatch_fits(size)

    def _weights_fit(self, size: Piece) -> bool:
        packed = self.tile.packed_shape(math.prod(size.reduction), size.columns)
        return FLOAT_BYTES * math.prod(packed) <= self.tile.weight_bytes(self.limits)

    def _dispatch_fits(self, size: Piece) -> bool:
        workgroups = self.tile.workgroups(self.problem, size.outputs, size.columns)
        return (
            self.dst_span(size) <= self.dst.reach
            and workgroups <= self.limits.workgroups
            and self.work(size) <= self.limits.max_work_per_submission
        )
