"""The tiles of conv/patch.wgsl, whose stages depend on the layer too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div
from ..problem import ConvProblem
from .tile import StripTile


@dataclass(frozen=True)
class PatchTile(StripTile):
    """At most `depth` lanes a stage, and `thread_columns` of one strip a thread."""

    columns: int
    depth: int
    thread_columns: int

    template = "conv/patch.wgsl"

    # The vectors that a thread can fetch ahead into registers.
    MAX_LOADS: ClassVar[int] = 14

    @property
    def thread_quads(self) -> int:
        return self.thread_columns // 4

    @property
    def threads_across(self) -> int:
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.strips * self.threads_across

    @property
    def granules(self) -> tuple[int, int]:
        return 1, self.columns

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        groups, columns = self.kernel_filters(problem, filters)
        strips = self.count_strips(problem, outputs)
        return ceil_div(strips, self.strips) * groups * ceil_div(columns, self.columns)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        return reduction

    def patch(self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int) -> "Patch":
        """The deepest stage that divides the lanes, and keeps whole quads of them whole."""
        return next(
            patch
            for patch in self._patches(kernel, stride, dilation, lanes)
            if lanes % patch.lanes == 0 and (lanes % 4 or patch.lanes % 4 == 0)
        )

    def _patches(
        self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int
    ) -> Iterator["Patch"]:
        step = self.spacing(stride, dilation) * stride[1] // dilation[1]
        for chunk in range(min(self.depth, lanes), 0, -1):
            if self.threads_across % ceil_div(chunk, 4) == 0:
                yield Patch(self, kernel[1], step, chunk)

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        if problem.dilation[1] > self.MAX_SPACING:
            return False
        # A piece may get any part of the lanes, so the deepest stage must fit.
        lanes = self.lanes(problem, max(problem.channels, 1))
        patch = next(self._patches(problem.kernel, problem.stride, problem.dilation, lanes))
        return (
            patch.src_loads + patch.weight_loads <= self.MAX_LOADS
            and patch.workgroup_bytes <= limits.max_compute_workgroup_storage_size
            and super().suits(problem, limits)
        )


@dataclass(frozen=True)
class Patch:
    """One stage: a chunk of `lanes`, for all the `taps` down the kernel's height."""

    tile: PatchTile
    taps: int
    step: int  # in rows, from one output of a strip to the next
    lanes: int

    @property
    def quads(self) -> int:
        return ceil_div(self.lanes, 4)

    @property
    def rows(self) -> int:
        """Those that a strip spans, one dilation apart."""
        return (self.tile.thread_rows - 1) * self.step + self.taps

    @property
    def bundles(self) -> int:
        return ceil_div(self.rows, 4)

    @property
    def bundles_per_load(self) -> int:
        return self.tile.threads_across // self.quads

    @property
    def padded_bundles(self) -> int:
        # Workgroup memory has banks for eight vectors, which a stage's quads must share out.
        return self.bundles * self.tile.strips + 8 // self.quads % 8

    @property
    def src_loads(self) -> int:
        return 4 * ceil_div(self.bundles, self.bundles_per_load)

    @property
    def weight_vectors(self) -> int:
        return self.taps * self.lanes * self.tile.columns // 4

    @property
    def weight_loads(self) -> int:
        return ceil_div(self.weight_vectors, self.tile.threads)

    @property
    def workgroup_bytes(self) -> int:
        src_vectors = min(self.lanes, 4) * self.quads * self.padded_bundles
        return VECTOR_BYTES * (src_vectors + self.weight_vectors)
