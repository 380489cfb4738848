"""Splitting of a channels-last convolution into pieces that each fit one dispatch.

A piece is itself a small convolution, so kernels know nothing of splitting.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE, Limits

from ...core.plan import Memory
from ...core.splitting import Shape, ceil_div, dense_strides, largest_block, largest_count, span
from ..families.tile import WORD_BYTES, Tile, halo_of
from ..problem import ConvProblem

# Kernels add up short partial sums for accuracy (see conv/parts/multiply.wgsl). This limit keeps
# the number of partial sums small too.
MAX_TERMS = 2**14
# No kernel takes more loop steps than this for a term, counting the exit tests of nested loops.
LOOP_STEPS_PER_TERM = 4
ONE_OUTPUT = (1, 1, 1, 1)


class Piece(NamedTuple):
    """The size or the starting position of a piece of a convolution."""

    outputs: Shape  # batch, depth, height, width
    reduction: Shape  # the kernel's depth, height and width, and a group's input channels
    filters: Shape  # groups, and a group's output channels


ORIGIN = Piece((0, 0, 0, 0), (0, 0, 0, 0), (0, 0))


@dataclass(frozen=True)
class PieceSplitter:
    """A convolution with its tile and buffers, which works out what pieces fit the limits."""

    problem: ConvProblem
    tile: Tile
    src: Memory
    dst: Memory
    limits: Limits

    @property
    def whole(self) -> Piece:
        """The size of the whole convolution, as one piece."""
        problem = self.problem
        # Without channels there is still a bias to store: take one channel, and no src to read.
        reduction = (*problem.kernel, max(problem.channels, 1))
        return Piece(problem.outputs, reduction, (problem.groups, problem.columns))

    @property
    def src_strides(self) -> Shape:
        """The strides of src along batch, depth, height, width, group and channel."""
        problem = self.problem
        shape = (problem.batch, *problem.src_size, problem.tensor_groups, problem.channels)
        *pixel, group, channel = self.src.band.strides(_strides(shape, problem.src_is_planar))
        return (*pixel, 0 if problem.joined_phases else group, channel)

    @property
    def dst_strides(self) -> Shape:
        """The strides of dst along batch, depth, height, width, group and column."""
        steps = (1, *self.problem.dst_steps, 0 if self.problem.joined_phases else 1, 1)
        return tuple(map(math.prod, zip(self._full_dst_strides, steps, strict=True)))

    @property
    def phase_strides(self) -> Shape:
        """The strides in dst between joined phases, along depth, height and width."""
        return self._full_dst_strides[1:4]

    @property
    def _full_dst_strides(self) -> Shape:
        problem = self.problem
        size = problem.full_dst_size or problem.dst_size
        shape = (problem.batch, *size, problem.tensor_groups, problem.columns)
        return self.dst.band.strides(_strides(shape, problem.dst_is_planar))

    def largest_piece(self) -> Piece:
        """Return the size of the largest piece that fits one dispatch.

        It splits the outputs rather than the reduction, since a split reduction costs an extra pass
        over the sums.
        """
        filters = self._largest_filters()
        reduction = largest_block(
            self.tile.largest_reduction(self.whole.reduction, filters[1]),
            lambda reduction: self._reduction_fits(Piece(ONE_OUTPUT, reduction, filters)),
        )
        outputs = largest_block(
            self.whole.outputs, lambda outputs: self._fits(Piece(outputs, reduction, filters))
        )
        return Piece(outputs, reduction, filters)

    @property
    def is_one_piece(self) -> bool:
        """Whether the whole convolution fits one dispatch."""
        whole = self.whole
        is_whole = self.tile.largest_reduction(whole.reduction, whole.filters[1]) == whole.reduction
        return is_whole and self._reduction_fits(whole) and self._fits(whole)

    def can_bind(self, size: Piece) -> bool:
        """Return whether a piece's ranges of src and dst each fit one binding."""
        src_fits = self._src_span(size) <= self.src.bindable_length
        return src_fits and self.dst_span(size) <= self.dst.bindable_length

    def src_box(self, start: Piece, size: Piece) -> tuple[Shape, Shape, Shape]:
        """Locate the box of src that a piece's windows cover.

        Returns:
            The box's corner, its size (all zeros if the piece reads nothing), and the start of the
            first window relative to the corner.
        """
        problem = self.problem
        corner, box, origin = [], [], []
        for axis, halo in enumerate(self.halo(size)):
            window = problem.window(axis)
            first = window.first(start.outputs[1 + axis]) + start.reduction[axis] * window.dilation
            corner.append(max(first, 0))
            box.append(max(min(first + halo, problem.src_size[axis]) - corner[axis], 0))
            origin.append(first - corner[axis])
        is_empty = 0 in box or problem.channels == 0
        return tuple(corner), (0, 0, 0) if is_empty else tuple(box), tuple(origin)

    def halo(self, size: Piece) -> Shape:
        """Return the depth, height and width that a piece's windows cover, padding included."""
        problem = self.problem
        return halo_of(size.outputs[1:], size.reduction[:3], problem.stride, problem.dilation)

    def packed_shape(self, size: Piece) -> Shape:
        """Return the (terms, groups, columns) of a piece's packed weights."""
        terms = self.tile.terms(self.problem, size.reduction)
        return self.tile.packed_shape(self.problem, terms, size.filters)

    def dst_span(self, size: Piece) -> int:
        """Return the number of elements of dst from a piece's first output to its last."""
        phases = self.problem.joined_phases or (1, 1, 1)
        return span(size.outputs + size.filters + phases, self.dst_strides + self.phase_strides)

    def work(self, size: Piece) -> int:
        """Estimate a piece's work, in the units of `max_work_per_submission`."""
        terms, *columns = self.packed_shape(size)
        products = terms * self.tile.lane_channels(self.problem)
        return math.prod((*size.outputs, *columns)) * (products + WORD_BYTES * WORK_PER_BYTE)

    def _src_span(self, size: Piece) -> int:
        box = map(min, self.halo(size), self.problem.src_size)
        channels = min(size.reduction[3], self.problem.channels)
        return span((size.outputs[0], *box, size.filters[0], channels), self.src_strides)

    def _largest_filters(self) -> Shape:
        """Return the most groups, or tiles of columns, that leave room for a long reduction."""
        most_groups, most_columns = self.tile.largest_filters(self.whole.filters)
        long_reduction = (1, 1, min(math.prod(self.whole.reduction), self._max_terms), 1)
        width = self.tile.granules[1]

        def fits(filters: Shape) -> bool:
            size = Piece(ONE_OUTPUT, long_reduction, filters)
            pixel = Piece(ONE_OUTPUT, (1, 1, 1, 1), filters)
            has_weights = self._weights_fit(size)
            return has_weights and self._dispatch_fits(size) and self._window_fits(pixel)

        tiles = largest_count(
            ceil_div(most_columns, width), lambda tiles: fits((1, min(tiles * width, most_columns)))
        )
        columns = min(tiles * width, most_columns)
        if columns < self.problem.columns:
            return 1, columns
        return largest_count(most_groups, lambda groups: fits((groups, columns))), columns

    @property
    def _max_terms(self) -> int:
        return min(MAX_TERMS, self.limits.max_loop_iterations // LOOP_STEPS_PER_TERM)

    def _reduction_fits(self, size: Piece) -> bool:
        return (
            self.tile.terms(self.problem, size.reduction) <= self._max_terms
            and self._window_fits(size)
            and self._weights_fit(size)
            and self._dispatch_fits(size)
        )

    def _window_fits(self, size: Piece) -> bool:
        # One window may take half a binding, or the pieces would be all halo and few outputs.
        return self.src.fits_one_binding or self._src_span(size) <= self.src.bindable_length // 2

    def _fits(self, size: Piece) -> bool:
        sums_bytes = WORD_BYTES * math.prod(size.outputs + size.filters)
        is_split = size.reduction != self.whole.reduction
        has_room_for_sums = not is_split or sums_bytes <= self.limits.binding_bytes
        return self.can_bind(size) and has_room_for_sums and self._dispatch_fits(size)

    def _weights_fit(self, size: Piece) -> bool:
        terms, *columns = self.packed_shape(size)
        # The scales of a quantised piece are as large as four terms.
        words = max(terms, 4) * math.prod(columns)
        return WORD_BYTES * words <= self.tile.weight_bytes(self.limits)

    def _dispatch_fits(self, size: Piece) -> bool:
        workgroups = self.tile.workgroups(self.problem, size.outputs, size.filters)
        return (
            self.dst_span(size) <= self.dst.bindable_length
            and workgroups <= self.limits.workgroups
            and self.work(size) <= self.limits.max_work_per_submission
        )


def _strides(shape: Shape, is_planar: bool) -> Shape:
    """Return the strides along batch, depth, height, width, group and channel."""
    if not is_planar:
        return dense_strides(shape)
    image, group, channel, *pixel = dense_strides((shape[0], *shape[4:], *shape[1:4]))
    return (image, *pixel, group, channel)
