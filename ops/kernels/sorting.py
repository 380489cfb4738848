"""The top-k kernel, which finds the positions of each row's largest elements, largest first."""

import math
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.op import Op
from ..core.plan import Clear, Memory, PlanBuilder, Shader
from ..core.splitting import ceil_div, dense_strides
from .strided import View, pieces_of, strided_piece


@dataclass(frozen=True)
class TopPositionsOp(Op):
    """An Op that finds the positions of the k largest elements of each row, largest first.

    src is int32 of shape (rows, length), and dst has shape (rows, k). Among equal elements, the
    earlier comes first.
    """

    def plan(self, builder: PlanBuilder) -> None:
        """Plan a merge sort whose passes keep only the first k elements of each sorted run."""
        limits, wanted = builder.limits, self.dst.shape[1]
        rows, count = self.inputs["src"].shape
        if count == 1:
            builder.add(*map(Clear, Memory.of("dst", self.dst, limits).in_short_ranges()))
        work = 16 * WORK_PER_BYTE * wanted.bit_length()
        ranks, positions, length, turn = Memory.of("src", self.inputs["src"], limits), "", 1, 0
        while count > 1:
            shape = rows, ceil_div(count, 2), min(2 * length, wanted)
            merged = builder.scratch(f"ranks {turn % 2}", math.prod(shape), 4)
            found = "dst"
            if shape[1] > 1:  # Another pass follows.
                found = builder.scratch(f"positions {turn % 2}", merged.length, 4).name
            views = {
                "ranks": View(ranks, (count * length, 2 * length, 0), 0, 2 * length - 1),
                "dst_ranks": View(merged, dense_strides(shape)),
            }
            shader = Shader.of("merge.wgsl", is_first=not positions, threads=limits.usual_threads)
            for corner, size in pieces_of(shape, views, limits.most_threads(work)):
                ranges, params = strided_piece(views, corner, size)
                ranges["dst_positions"] = ranges["dst_ranks"]._replace(name=found)
                if positions:
                    ranges["positions"] = ranges["ranks"]._replace(name=positions)
                params |= {"first_pair": corner[1], "first_place": corner[2]}
                params |= {"runs": count, "run_length": length}
                builder.dispatch(shader, ranges, params, math.prod(size), work)
            ranks, positions, (_, count, length), turn = merged, found, shape, turn + 1
