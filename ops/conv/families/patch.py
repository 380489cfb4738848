"""The tiles of conv/patch.wgsl, whose stages depend on the layer too."""

from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div
from ..problem import ConvProblem
from .tile import StripTile, walkable

# The vectors that a thread can fetch ahead into registers.
MAX_LOADS = 14
# Of a stage. NVIDIA's Vulkan driver gives all the workgroups of a core twice that.
MAX_BYTES = 24 * 2**10


@dataclass(frozen=True)
class PatchTile(StripTile):
    """At most `depth` terms a stage, and `thread_columns` of one strip a thread."""

    columns: int
    depth: int
    thread_columns: int

    template = "conv/patch.wgsl"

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
        depth, _, width = walkable((reduction[0], 1, reduction[2]))
        return depth, reduction[1], width, reduction[3]

    def patch(
        self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int, room: int = MAX_BYTES
    ) -> "Patch":
        """The deepest stage that fits, divides the terms, and keeps whole quads of lanes whole."""
        terms = kernel[0] * kernel[2] * lanes
        patches = (self._patch_of(kernel, stride, dilation, n) for n in range(self.depth, 0, -1))
        return next(
            patch
            for patch in patches
            if terms % patch.terms == 0 and (lanes % 4 or patch.terms % 4 == 0) and patch.fits(room)
        )

    def _patch_of(self, kernel: Shape, stride: Shape, dilation: Shape, terms: int) -> "Patch":
        step = self.spacing(stride, dilation) * stride[1] // dilation[1]
        return Patch(self, kernel[1], step, terms)

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        if problem.dilation[1] > self.MAX_SPACING:
            return False
        # A piece may get any part of the lanes, and a stage cannot split a quad of them.
        lanes = min(self.lanes(problem, max(problem.channels, 1)), 4)
        patch = self._patch_of(problem.kernel, problem.stride, problem.dilation, lanes)
        room = limits.max_compute_workgroup_storage_size
        return patch.fits(room) and super().suits(problem, limits)


@dataclass(frozen=True)
class Patch:
    """One stage: a chunk of `terms`, for all the `taps` down the kernel's height."""

    tile: PatchTile
    taps: int
    step: int  # in rows, from one output of a strip to the next
    terms: int

    @property
    def quads(self) -> int:
        return ceil_div(self.terms, 4)

    @property
    def loaders(self) -> int:
        """The threads that share out the quads of a pixel."""
        across = self.tile.threads_across
        return next(count for count in range(self.quads, across + 1) if across % count == 0)

    @property
    def rows(self) -> int:
        """Those that a strip spans, one dilation apart."""
        return (self.tile.thread_rows - 1) * self.step + self.taps

    @property
    def bundles(self) -> int:
        return ceil_div(self.rows, 4)

    @property
    def bundles_per_load(self) -> int:
        return self.tile.threads_across // self.loaders

    @property
    def padded_bundles(self) -> int:
        # Workgroup memory has banks for eight vectors, which a stage's quads must share out.
        return self.bundles * self.tile.strips + 8 // self.loaders % 8

    @property
    def src_loads(self) -> int:
        return 4 * ceil_div(self.bundles, self.bundles_per_load)

    @property
    def weight_vectors(self) -> int:
        return self.taps * self.terms * self.tile.columns // 4

    @property
    def weight_loads(self) -> int:
        return ceil_div(self.weight_vectors, self.tile.threads)

    @property
    def workgroup_bytes(self) -> int:
        src_vectors = min(self.terms, 4) * self.quads * self.padded_bundles
        return VECTOR_BYTES * (src_vectors + self.weight_vectors)

    def fits(self, room: int) -> bool:
        has_registers = self.src_loads + self.weight_loads <= MAX_LOADS
        return has_registers and self.workgroup_bytes <= min(room, MAX_BYTES)
