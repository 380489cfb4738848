"""Packing of a piece's weights, and of its per-column constants, into the kernel's layout."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wgpu_backend.limits import WORK_PER_BYTE

from ...core.plan import Clear, Dispatch, Memory, PlanBuilder, Range, Ranges, Shader, fold_grid
from ...core.splitting import Shape, box_at, ceil_div, dense_strides, dot, round_up
from ...kernels.strided import View, pieces_of, plan_copy, strided_piece
from ..families.matrices import SubgroupTile
from ..families.patch import POINTS, PatchTile
from ..families.tile import WORD_BYTES
from ..requantization import Requantization
from .pieces import Piece, PieceSplitter

MAX_THREADS = 64


def pack(builder: PlanBuilder, splitter: PieceSplitter, start: Piece, size: Piece) -> Ranges:
    """Add the steps that pack a piece's weights, and return their bindings by name.

    The bindings serve every piece with the same reduction and filters, whatever its outputs.
    """
    problem, tile, height = splitter.problem, splitter.tile, size.reduction[1]
    packed = builder.packed(math.prod(splitter.packed_shape(size)), WORD_BYTES)
    ranges = {"weights": packed.everything}
    weights = Memory.of("weights", problem.weights, splitter.limits)
    first = problem.weight_start + dot(start.reduction + start.filters, problem.weight_strides)
    packer = _Packer(builder, splitter, size, View(weights, problem.weight_strides, first), packed)
    if problem.requantization and tile.lane_channels(problem) == 4:
        packer.pack_bytes(problem.requantization)
        ranges["offsets"] = packer.offsets(problem.requantization)
    elif isinstance(tile, SubgroupTile) and tile.shape.operands == "f16":
        packer.pack_halves()
    elif isinstance(tile, PatchTile) and tile.weight_rows(height) != height:
        packer.pack_points()
    else:
        packer.pack_words()
    if problem.requantization:
        ranges["scales"] = packer.scales(start, problem.requantization)
    return ranges


@dataclass(frozen=True)
class _Packer:
    """The planner of the steps that pack the weights of a piece, from `source` into `packed`."""

    builder: PlanBuilder
    splitter: PieceSplitter
    size: Piece
    source: View
    packed: Memory

    def pack_words(self) -> None:
        """Pack one weight into each 32-bit word, widening narrower types."""
        if math.prod(self._shape) < self.packed.length:
            self.builder.add(Clear(self.packed.everything))
        dtype = self.splitter.problem.weights.dtype
        self._copy_rows(self.packed, widen=None if dtype == np.float32 else dtype.name)

    def pack_points(self) -> None:
        """Pack the values at Winograd's six points, in place of the three taps down the height."""
        builder, limits = self.builder, self.packed.limits
        depth, _, width, channels = self.size.reduction
        term_stride, group_stride = self._matrix_strides
        terms = (term_stride * each for each in dense_strides((depth, POINTS, width, channels)))
        tensors = {"weights": self.source, "packed": View(self.packed, (*terms, group_stride, 1))}
        # A thread takes all of the height, so the box leaves that axis out.
        shape = (depth, *self._shape[2:])
        views = {
            name: view._replace(strides=(view.strides[0], *view.strides[2:]))
            for name, view in tensors.items()
        }
        work = 2 * POINTS * WORD_BYTES * WORK_PER_BYTE
        shader = Shader.of(
            "conv/winograd/patch_weights.wgsl",
            dtype=self.splitter.problem.weights.dtype.name,
            threads=limits.usual_threads,
        )
        builder.add(Clear(self.packed.everything))
        for corner, size in pieces_of(shape, {}, limits.most_threads(work)):
            ranges, params = strided_piece(views, corner, size)
            # The height reaches beyond the box, so bind both whole. Each fits one binding.
            for name, view in views.items():
                ranges[name] = view.memory.everything
                params[f"{name}_base"] = view.start + dot(corner, view.strides)
                params[f"{name}_step"] = tensors[name].strides[1]
            builder.dispatch(shader, ranges, params, math.prod(size), work)

    def pack_halves(self) -> None:
        """Pack float16 weights without widening, with a row for each channel of a lane."""
        halves = replace(self.packed, length=2 * self.packed.length, itemsize=WORD_BYTES // 2)
        self.builder.add(Clear(self.packed.everything))
        self._copy_rows(halves)

    def pack_bytes(self, requantization: Requantization) -> None:
        """Pack 8-bit weights, four input channels to a word.

        All padding holds the zero point, so it adds nothing to the sums.
        """
        builder, source, packed, limits = self.builder, self.source, self.packed, self.packed.limits
        zeros = builder.constant(bytes([requantization.weights_zero % 256]) * 16)
        repeated = View(Memory(zeros.name, 4, WORD_BYTES, limits), (0,))
        builder.add(*plan_copy((packed.length,), repeated, View(packed, (1,)), limits))

        *taps, channels = self.size.reduction
        term_stride, group_stride = (WORD_BYTES * each for each in self._matrix_strides)
        terms = [term_stride * each for each in dense_strides((*taps, ceil_div(channels, 4)))]
        as_bytes = Memory(packed.name, packed.nbytes, 1, limits)
        *tap_strides, channel_stride = source.strides[:4]
        strides = (*tap_strides, 4 * channel_stride, channel_stride, *source.strides[4:])
        whole, rest = divmod(self._shape[3], 4)
        for first_lane, lanes, count in ((0, whole, 4), (whole, 1, rest)):
            src = View(source.memory, strides, source.start + first_lane * 4 * channel_stride)
            dst = View(as_bytes, (*terms, 1, group_stride, WORD_BYTES), first_lane * term_stride)
            builder.add(*plan_copy((*taps, lanes, count, *self.size.filters), src, dst, limits))

    def offsets(self, requantization: Requantization) -> Range:
        """Add the dispatch that computes each column's zero-point correction. Return its range."""
        terms, limits = self.splitter.packed_shape(self.size)[0], self.splitter.limits
        offsets = self.builder.packed(self.packed.length // terms, WORD_BYTES)
        threads, dtype = min(MAX_THREADS, limits.threads), self.splitter.problem.weights.dtype
        function = "dot4U8Packed" if dtype == np.uint8 else "dot4I8Packed"
        shader = Shader.of("conv/zero_point_offsets.wgsl", dot=function, threads=threads)
        ranges = {"weights": self.packed.everything, "offsets": offsets.everything}
        params = {"terms": terms, "columns": offsets.length}
        params |= {"src_zero": requantization.src_zero, "weights_zero": requantization.weights_zero}
        grid = fold_grid(min(ceil_div(offsets.length, threads), limits.workgroups), limits)
        self.builder.add(Dispatch(shader, ranges, params, grid, WORD_BYTES * self.packed.length))
        return offsets.everything

    def scales(self, start: Piece, requantization: Requantization) -> Range:
        """Return the piece's requantisation scales, with columns as in the packed weights."""
        splitter, size = self.splitter, self.size
        table = requantization.scales.reshape(*splitter.whole.filters, -1)
        own = table[box_at(start.filters, size.filters)]
        own = own.reshape(*splitter.tile.kernel_filters(splitter.problem, size.filters), -1)
        spare = splitter.packed_shape(size)[-1] - own.shape[1]
        padded = np.pad(np.moveaxis(own, -1, 0), [(0, 0), (0, 0), (0, spare)])
        return self.builder.constant(padded.tobytes())

    def _copy_rows(self, packed: Memory, widen: str | None = None) -> None:
        """Copy the weights to a matrix with a row for each tap and each channel of its lanes."""
        (*taps, channels), (row_stride, group_stride) = self.size.reduction, self._matrix_strides
        lane = self.splitter.tile.lane_channels(self.splitter.problem)
        rows = dense_strides((*taps, round_up(channels, lane)))
        dst = View(packed, (*(row_stride * each for each in rows), group_stride, 1))
        self.builder.add(*plan_copy(self._shape, self.source, dst, packed.limits, widen=widen))

    @property
    def _shape(self) -> Shape:
        """The size of the piece's weights: taps, channels, groups and columns."""
        *taps, channels = self.size.reduction
        return (*taps, min(channels, self.splitter.problem.channels), *self.size.filters)

    @property
    def _matrix_strides(self) -> tuple[int, int]:
        """The strides, in words, between terms and between groups of the packed weights."""
        _, groups, width = self.splitter.packed_shape(self.size)
        return groups * width, width if groups > 1 else self.size.filters[1]
