"""The top-k kernel, which finds the positions of each row's largest elements, largest first."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.op import Op
from ..core.plan import Memory, PlanBuilder, Shader
from ..core.splitting import Shape, ceil_div, dense_strides
from .strided import View, pieces_of, strided_piece

# Up to this many elements are found in a few passes over segments, in place of many merges.
FEW, SEGMENT = 8, 64
# So many threads load a sector of memory together, and each has so many loads under way.
LANES, BATCH = 8, 4


@dataclass(frozen=True)
class TopPositionsOp(Op):
    """An Op that finds the positions of the k largest elements of each row, largest first.

    src is int32 of shape (rows, length), and dst has shape (rows, k). Among equal elements, the
    earlier comes first.
    """

    def plan(self, builder: PlanBuilder) -> None:
        """Plan passes that keep the first k of each segment, or of each run of a merge sort."""
        (rows, count), wanted = self.inputs["src"].shape, self.dst.shape[1]
        runs = _Runs(Memory.of("src", self.inputs["src"], builder.limits), "", (rows, count, 1))
        if wanted <= FEW:
            runs = _plan_segments(builder, runs, wanted)
        while runs.shape[1] > 1:
            runs = (_plan_segments if wanted <= FEW else _plan_merge)(builder, runs, wanted)


class _Runs(NamedTuple):
    """Sorted runs, as (rows, runs, length). `positions` names a buffer, or is empty for src."""

    ranks: Memory
    positions: str
    shape: Shape
    turn: int = 0

    def next(self, builder: PlanBuilder, count: int, length: int) -> "_Runs":
        """Return the runs that the next pass writes. The positions of a single run go to dst."""
        shape, turn = (self.shape[0], count, length), 1 - self.turn
        ranks = builder.scratch(f"ranks {turn}", math.prod(shape), 4)
        found = builder.scratch(f"positions {turn}", ranks.length, 4).name if count > 1 else "dst"
        return _Runs(ranks, found, shape, turn)


def _plan_segments(builder: PlanBuilder, src: _Runs, wanted: int) -> _Runs:
    """Plan the pass that makes a run of the largest elements of each segment of src."""
    limits, length = builder.limits, math.prod(src.shape[1:])
    # Where a binding cannot hold the segments of all lanes, there is one lane, of half segments.
    has_room = src.ranks.bindable_length >= min(LANES * SEGMENT, length)
    lanes = LANES if length > SEGMENT and has_room else 1
    groups = ceil_div(length, lanes * SEGMENT if has_room else SEGMENT // 2)
    segment = ceil_div(length, lanes * groups)
    runs = src.next(builder, groups * lanes, wanted)
    shape = src.shape[0], groups, lanes
    views = {
        "ranks": View(src.ranks, (length, lanes * segment, 0), 0, lanes * segment - 1),
        "dst_ranks": View(runs.ranks, dense_strides((*shape, wanted))[:3], 0, wanted - 1),
    }
    work = 4 * WORK_PER_BYTE * (segment + 2 * wanted)
    constants = {"wanted": wanted, "batch": BATCH, "is_first": not src.positions}
    shader = Shader.of("top_of_segments.wgsl", threads=limits.usual_threads, **constants)
    for corner, size in pieces_of(shape, views, limits.most_threads(work)):
        ranges, params = strided_piece(views, corner, size)
        ranges["dst_positions"] = ranges["dst_ranks"]._replace(name=runs.positions)
        if src.positions:
            ranges["positions"] = ranges["ranks"]._replace(name=src.positions)
        params |= {"first_group": corner[1], "first_lane": corner[2]}
        params |= {"lanes": lanes, "segment": segment, "length": length}
        builder.dispatch(shader, ranges, params, math.prod(size), work)
    return runs


def _plan_merge(builder: PlanBuilder, runs: _Runs, wanted: int) -> _Runs:
    """Plan the pass that merges pairs of runs."""
    limits, (_, count, length) = builder.limits, runs.shape
    merged = runs.next(builder, ceil_div(count, 2), min(2 * length, wanted))
    views = {
        "ranks": View(runs.ranks, (count * length, 2 * length, 0), 0, 2 * length - 1),
        "dst_ranks": View(merged.ranks, dense_strides(merged.shape)),
    }
    work = 16 * WORK_PER_BYTE * wanted.bit_length()
    shader = Shader.of("merge.wgsl", is_first=not runs.positions, threads=limits.usual_threads)
    for corner, size in pieces_of(merged.shape, views, limits.most_threads(work)):
        ranges, params = strided_piece(views, corner, size)
        ranges["dst_positions"] = ranges["dst_ranks"]._replace(name=merged.positions)
        if runs.positions:
            ranges["positions"] = ranges["ranks"]._replace(name=runs.positions)
        params |= {"first_pair": corner[1], "first_place": corner[2]}
        params |= {"runs": count, "run_length": length}
        builder.dispatch(shader, ranges, params, math.prod(size), work)
    return merged
