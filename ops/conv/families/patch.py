"""The tile of conv/patch.wgsl, and the layout of its stage for a given layer."""

from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div
from ..problem import SHORT_SUM, ConvProblem
from .tile import StripTile, limit_kernel_to_mask

# The vectors that a thread can fetch ahead into registers.
MAX_LOADS = 14
# The largest stage. NVIDIA's Vulkan driver gives a core's workgroups twice this much in total.
MAX_BYTES = 24 * 2**10
# Winograd's F(4, 3) evaluates at six points.
POINTS = 6


@dataclass(frozen=True)
class PatchTile(StripTile):
    """A tile that loads each row of src once for all the taps down the kernel's height.

    A stage has at most `depth` terms, and a thread computes `thread_columns` columns of one strip.
    """

    columns: int
    depth: int
    thread_columns: int

    template = "conv/patch.wgsl"

    def weight_rows(self, taps: int) -> int:
        """Return the number of rows of packed weights for a kernel that is `taps` high."""
        return taps

    @property
    def thread_quads(self) -> int:
        """The number of quads of columns that each thread computes."""
        return self.thread_columns // 4

    @property
    def threads_across(self) -> int:
        """The number of threads that share the columns of one strip."""
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup."""
        return self.strips * self.threads_across

    @property
    def granules(self) -> tuple[int, int]:
        """Single terms, and whole tiles of columns."""
        return 1, self.columns

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Count one workgroup for each set of `strips` strips, group and tile of columns."""
        groups, columns = self.kernel_filters(problem, filters)
        strips = self.count_strips(problem, outputs)
        return ceil_div(strips, self.strips) * groups * ceil_div(columns, self.columns)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Limit the kernel's depth and width to what the padding masks can hold."""
        depth, _, width = limit_kernel_to_mask((reduction[0], 1, reduction[2]))
        return depth, reduction[1], width, reduction[3]

    def patch(
        self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int, room: int = MAX_BYTES
    ) -> "Patch":
        """Return the deepest stage that fits in `room` bytes and divides the terms evenly.

        If the lanes come in whole quads, so do the stage's terms.
        """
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
        """Return whether the dilation is small enough, and a stage of up to four lanes fits."""
        if problem.dilation[1] > self.MAX_SPACING:
            return False
        # A piece may get any part of the lanes, and a stage cannot split a quad of them.
        lanes = min(self.lanes(problem, max(problem.channels, 1)), 4)
        patch = self._patch_of(problem.kernel, problem.stride, problem.dilation, lanes)
        room = limits.max_compute_workgroup_storage_size
        return patch.fits(room) and super().suits(problem, limits)


@dataclass(frozen=True)
class WinogradPatchTile(PatchTile):
    """A patch that halves its multiplications by Winograd's F(4, 3) down each strip.

    Unlike the `Winograd` scheme it needs no passes over memory, which a thin layer cannot repay.
    Its `thread_rows` must be a multiple of four.
    """

    def __str__(self) -> str:
        """Return the tile's name in tuning files."""
        return f"winograd_{super().__str__()}"

    def weight_rows(self, taps: int) -> int:
        """Return six points for three taps. A piece with fewer taps is summed as usual."""
        return POINTS if taps == 3 else taps

    def terms(self, problem: ConvProblem, reduction: Shape) -> int:
        """Return the number of terms, with the points in place of the taps down the height."""
        depth, height, *rest = reduction
        return super().terms(problem, (depth, self.weight_rows(height), *rest))

    def short_sum(self, problem: ConvProblem) -> None:
        """Return None, since `suits` allows no more than `SHORT_SUM` terms at each point."""
        return

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether a float layer with `fast_math` has 3 × 3 taps, and few terms."""
        depth, height, width = problem.kernel
        return (
            problem.fast_math
            and not problem.requantization
            and (height, width, problem.stride[1]) == (3, 3, 1)
            and 0 < depth * width * problem.channels <= SHORT_SUM
            and problem.weights.nbytes <= limits.binding_bytes
            and super().suits(problem, limits)
        )


@dataclass(frozen=True)
class Patch:
    """One stage of a PatchTile: a chunk of `terms`, for all `taps` down the kernel's height."""

    tile: PatchTile
    taps: int
    step: int  # in rows, from one output of a strip to the next
    terms: int

    @property
    def weight_rows(self) -> int:
        """The number of taps, or of Winograd's points, for which the stage has weights."""
        return self.tile.weight_rows(self.taps)

    @property
    def is_winograd(self) -> bool:
        """Whether the strips are computed by Winograd's method."""
        return self.weight_rows != self.taps

    @property
    def sum_rows(self) -> int:
        """The number of sums that a thread holds for each of its columns."""
        rows = self.tile.thread_rows
        return rows // 4 * POINTS if self.is_winograd else rows

    @property
    def quads(self) -> int:
        """The number of quads that hold the stage's terms."""
        return ceil_div(self.terms, 4)

    @property
    def loaders(self) -> int:
        """The number of threads that share the loading of one pixel's quads."""
        across = self.tile.threads_across
        return next(count for count in range(self.quads, across + 1) if across % count == 0)

    @property
    def rows(self) -> int:
        """The number of rows of src that a strip spans, one dilation apart."""
        return (self.tile.thread_rows - 1) * self.step + self.taps

    @property
    def bundles(self) -> int:
        """The number of bundles of four rows that hold a strip's rows."""
        return ceil_div(self.rows, 4)

    @property
    def bundles_per_load(self) -> int:
        """The number of bundles that the threads of a strip load side by side."""
        return self.tile.threads_across // self.loaders

    @property
    def padded_bundles(self) -> int:
        """The number of vectors that one term of src takes in the stage, padding included."""
        # Workgroup memory has banks for eight vectors. Padding spreads a stage's quads over them.
        return self.bundles * self.tile.strips + 8 // self.loaders % 8

    @property
    def src_loads(self) -> int:
        """The number of quads of src that each thread loads for the stage."""
        return 4 * ceil_div(self.bundles, self.bundles_per_load)

    @property
    def weight_vectors(self) -> int:
        """The number of vectors of weights in the stage."""
        return self.weight_rows * self.terms * self.tile.columns // 4

    @property
    def weight_loads(self) -> int:
        """The number of vectors of weights that each thread loads for the stage."""
        return ceil_div(self.weight_vectors, self.tile.threads)

    @property
    def workgroup_bytes(self) -> int:
        """The bytes of workgroup memory for the stage's src and weights."""
        src_vectors = min(self.terms, 4) * self.quads * self.padded_bundles
        return VECTOR_BYTES * (src_vectors + self.weight_vectors)

    def fits(self, room: int) -> bool:
        """Return whether the stage fits a thread's registers and `room` bytes of memory."""
        has_registers = self.src_loads + self.weight_loads <= MAX_LOADS
        return has_registers and self.workgroup_bytes <= min(room, MAX_BYTES)
