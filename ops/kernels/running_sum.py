"""The kernel for cumulative sums along an axis, as a scan over segments of that axis."""

import math
from dataclasses import dataclass

from wgpu_backend.limits import WORK_PER_BYTE

from ..core.op import Op
from ..core.plan import Dispatch, Memory, PlanBuilder, Shader, fold_grid
from ..core.splitting import ceil_div
from ..core.tensor_info import TensorInfo
from .reduction import FIELD_BYTES, Pass, Plane, plan_pass, runs_of
from .strided import Placement, View, pieces_of, plan_move, strided_piece
from .teams import Team

# The most elements that one thread takes.
MAX_SHARE = 16
# The same for a row, whose sums pass through workgroup memory.
ROW_SHARE = 8


@dataclass(frozen=True)
class RunningSumOp(Op):
    """An Op that adds up src along the middle axis of (outer, length, inner).

    It adds in int32 if dst is int32, and otherwise in float32.

    Attributes:
        is_exclusive: Whether each sum leaves out its own element.
    """

    is_exclusive: bool = False

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the sums of the segments and their running sums, and then each segment's own."""
        (outer, length, inner), limits = self.dst.shape, builder.limits
        memories = {name: Memory.of(name, info, limits) for name, info in self.tensors.items()}
        bindable = [each.bindable_length for each in memories.values() if not each.fits_one_binding]
        longest = min([length, *(count // inner for count in bindable)])
        if longest < min(length, 2):
            self._plan_transposed(builder)
            return
        team = Team.of(longest, inner, 1, FIELD_BYTES, builder.target)
        staged_bytes = team.threads * (ROW_SHARE + 2) * FIELD_BYTES
        has_room = staged_bytes <= limits.max_compute_workgroup_storage_size
        if is_staged := inner == 1 and team.size > 1 and longest == length and has_room:
            team = Team.for_row(length, ROW_SHARE, team.threads)
        # A segment may overhang the end of the axis, but not what a binding holds.
        most_each = longest // team.size if longest < length else ceil_div(length, team.size)
        share = min(ROW_SHARE if is_staged else MAX_SHARE, most_each)
        segment = team.size * share
        shape = outer, ceil_div(length, segment), inner
        strides = length * inner, segment * inner, 1
        views = {n: View(each, strides, 0, (segment - 1) * inner) for n, each in memories.items()}
        if shape[1] > 1:
            views["before"] = View(
                self._plan_before(builder, segment), (shape[1] * inner, inner, 1)
            )
        shader = Shader.of(
            "running_sum.wgsl",
            src_dtype=self.inputs["src"].dtype.name,
            dst_dtype=self.dst.dtype.name,
            has_segments=shape[1] > 1,
            is_exclusive=self.is_exclusive,
            team=team,
            share=share,
            is_staged=is_staged,
        )
        work = 2 * FIELD_BYTES * segment * WORK_PER_BYTE
        most = min(team.outputs * limits.workgroups, limits.max_work_per_submission // work)
        for corner, size in pieces_of(shape, views, most):
            ranges, params = strided_piece(views, corner, size)
            count = math.prod(size)
            params.update(count=count, step=inner, length=length - corner[1] * segment)
            grid = fold_grid(ceil_div(count, team.outputs), limits)
            builder.add(Dispatch(shader, ranges, params, grid, count * work))

    def _plan_before(self, builder: PlanBuilder, segment: int) -> Memory:
        """Plan the sum of all that comes before each segment, and return its buffer."""
        (outer, length, inner), is_integer = self.dst.shape, self.dst.dtype.kind != "f"
        dtype = "int32" if is_integer else "float32"
        info = TensorInfo((outer, ceil_div(length, segment), inner), dtype)
        sums, before = (
            builder.scratch(n, math.prod(info.shape), FIELD_BYTES) for n in ("sums", "before")
        )
        src, dst = Plane("src", self.inputs["src"].dtype.name), Plane(sums.name, dtype)
        windows = runs_of(length, segment)
        plan_pass(
            builder,
            Pass("sum", outer, windows, inner, {"src": src}, {"dst": dst}, is_integer=is_integer),
        )
        builder.run(RunningSumOp({"src": info}, info, True), src=sums.name, dst=before.name)
        return before

    def _plan_transposed(self, builder: PlanBuilder) -> None:
        """Plan the sums on a transposed copy, for an axis whose stride exceeds a binding."""
        outer, length, inner = shape = self.dst.shape
        plain, transposed = (length * inner, inner, 1), (length * inner, 1, length)
        rows = {n: TensorInfo((outer * inner, length, 1), i.dtype) for n, i in self.tensors.items()}
        buffers = {name: builder.scratch(name, info.nbytes).name for name, info in rows.items()}
        src, dst = (Placement(name, self.tensors[name], plain) for name in ("src", "dst"))
        copy, sums = (Placement(buffers[name], rows[name], transposed) for name in ("src", "dst"))
        builder.add(*plan_move(shape, src, copy, builder.limits))
        builder.run(RunningSumOp({"src": rows["src"]}, rows["dst"], self.is_exclusive), **buffers)
        builder.add(*plan_move(shape, sums, dst, builder.limits))
