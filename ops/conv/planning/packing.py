"""Packing of a piece's weights, and of its per-column constants, into the kernel's layout."""

import math

import numpy as np

from ...core.builder import PlanBuilder
from ...core.plan import Clear, Dispatch, Range, Shader
from ...core.splitting import Memory, ceil_div, dense_strides, dot, fold_grid, round_up
from ...kernels.strided import View, plan_copy
from ..families.matrices import SubgroupTile
from ..families.tile import WORD_BYTES
from ..requantization import Requantization
from .pieces import Piece, PieceSplitter

MAX_THREADS = 64


def pack(
    builder: PlanBuilder, splitter: PieceSplitter, start: Piece, size: Piece
) -> dict[str, Range]:
    """Add the steps that pack a piece's weights, and return their bindings by name.

    The bindings serve every piece with the same reduction and filters, whatever its outputs.
    """
    problem, limits = splitter.problem, splitter.limits
    packed = builder.packed(math.prod(splitter.packed_shape(size)), WORD_BYTES)
    ranges = {"weights": packed.everything}
    weights = Memory(
        "weights", math.prod(problem.weights.shape), problem.weights.dtype.itemsize, limits
    )
    first = problem.weight_start + dot(start.reduction + start.filters, problem.weight_strides)
    source = View(weights, problem.weight_strides, first)
    if problem.requantization and splitter.tile.lane_channels(problem) == 4:
        _pack_bytes(builder, splitter, size, source, packed, problem.requantization)
        ranges["offsets"] = _offsets(builder, splitter, size, packed, problem.requantization)
    elif isinstance(splitter.tile, SubgroupTile):
        _pack_halves(builder, splitter, size, source, packed)
    else:
        _pack_words(builder, splitter, size, source, packed)
    if problem.requantization:
        ranges["scales"] = _scales(builder, splitter, start, size, problem.requantization)
    return ranges


def _pack_words(
    builder: PlanBuilder, splitter: PieceSplitter, size: Piece, source: View, packed: Memory
) -> None:
    """Pack one weight into each 32-bit word, widening narrower types."""
    problem = splitter.problem
    shape = (*size.reduction[:3], min(size.reduction[3], problem.channels), *size.filters)
    if math.prod(shape) < packed.length:
        builder.add(Clear(packed.everything))
    term_stride, group_stride = _matrix_strides(splitter, size)
    strides = (*(term_stride * each for each in dense_strides(size.reduction)), group_stride, 1)
    widen = None if problem.weights.dtype == np.float32 else problem.weights.dtype.name
    builder.add(*plan_copy(shape, source, View(packed, strides), splitter.limits, widen=widen))


def _pack_halves(
    builder: PlanBuilder, splitter: PieceSplitter, size: Piece, source: View, packed: Memory
) -> None:
    """Pack float16 weights without widening, with a row for each channel of a lane."""
    *taps, channels = size.reduction
    shape = (*taps, min(channels, splitter.problem.channels), *size.filters)
    halves = Memory(packed.name, 2 * packed.length, WORD_BYTES // 2, splitter.limits)
    row_stride, group_stride = _matrix_strides(splitter, size)
    rows = dense_strides((*taps, round_up(channels, splitter.tile.lane_channels(splitter.problem))))
    strides = (*(row_stride * each for each in rows), group_stride, 1)
    builder.add(Clear(packed.everything))
    builder.add(*plan_copy(shape, source, View(halves, strides), splitter.limits))


def _pack_bytes(
    builder: PlanBuilder,
    splitter: PieceSplitter,
    size: Piece,
    source: View,
    packed: Memory,
    requantization: Requantization,
) -> None:
    """Pack 8-bit weights, four input channels to a word.

    All padding holds the zero point, so it adds nothing to the sums.
    """
    limits = splitter.limits
    zeros = builder.constant(bytes([requantization.weights_zero % 256]) * 16)
    repeated = View(Memory(zeros.name, 4, WORD_BYTES, limits), (0,))
    builder.add(*plan_copy((packed.length,), repeated, View(packed, (1,)), limits))

    *taps, channels = size.reduction
    term_stride, group_stride = (WORD_BYTES * each for each in _matrix_strides(splitter, size))
    term_strides = [term_stride * each for each in dense_strides((*taps, ceil_div(channels, 4)))]
    as_bytes = Memory(packed.name, packed.nbytes, 1, limits)
    *tap_strides, channel_stride = source.strides[:4]
    strides = (*tap_strides, 4 * channel_stride, channel_stride, *source.strides[4:])
    whole, rest = divmod(min(channels, splitter.problem.channels), 4)
    for first_lane, lanes, count in ((0, whole, 4), (whole, 1, rest)):
        steps = plan_copy(
            (*taps, lanes, count, *size.filters),
            View(source.memory, strides, source.start + first_lane * 4 * channel_stride),
            View(as_bytes, (*term_strides, 1, group_stride, WORD_BYTES), first_lane * term_stride),
            limits,
        )
        builder.add(*steps)


def _offsets(
    builder: PlanBuilder,
    splitter: PieceSplitter,
    size: Piece,
    packed: Memory,
    requantization: Requantization,
) -> Range:
    """Add the dispatch that computes each column's zero-point correction, and return its range."""
    terms, limits = splitter.packed_shape(size)[0], splitter.limits
    offsets = builder.packed(packed.length // terms, WORD_BYTES)
    threads = min(MAX_THREADS, limits.threads)
    function = "dot4U8Packed" if splitter.problem.weights.dtype == np.uint8 else "dot4I8Packed"
    dispatch = Dispatch(
        Shader.of("conv/zero_point_offsets.wgsl", dot=function, threads=threads),
        {"weights": packed.everything, "offsets": offsets.everything},
        {
            "terms": terms,
            "columns": offsets.length,
            "src_zero": requantization.src_zero,
            "weights_zero": requantization.weights_zero,
        },
        fold_grid(min(ceil_div(offsets.length, threads), limits.workgroups), limits),
        work=WORD_BYTES * packed.length,
    )
    builder.add(dispatch)
    return offsets.everything


def _scales(
    builder: PlanBuilder,
    splitter: PieceSplitter,
    start: Piece,
    size: Piece,
    requantization: Requantization,
) -> Range:
    """Return the piece's requantisation scales, with columns laid out as in the packed weights."""
    table = requantization.scales.reshape(*splitter.whole.filters, -1)
    (first_group, first_column), (groups, columns) = start.filters, size.filters
    own = table[first_group : first_group + groups, first_column : first_column + columns]
    own = own.reshape(*splitter.tile.kernel_filters(splitter.problem, size.filters), -1)
    spare = splitter.packed_shape(size)[-1] - own.shape[1]
    return builder.constant(np.pad(np.moveaxis(own, -1, 0), [(0, 0), (0, 0), (0, spare)]).tobytes())


def _matrix_strides(splitter: PieceSplitter, size: Piece) -> tuple[int, int]:
    """Return the strides, in words, between terms and between groups of the packed weights."""
    _, groups, width = splitter.packed_shape(size)
    return groups * width, width if groups > 1 else size.filters[1]
