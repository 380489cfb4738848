"""The tiles of conv/stem.wgsl, whose stage depends on the layer too."""

import math
from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div
from ..problem import ConvProblem
from .tile import BoxTile, halo_of, is_stem

# The most that a thread can hold in registers.
MAX_BUNDLES = 12
# More weights would crowd out other workgroups, and are read through the cache.
MAX_STAGED_TERMS = 32
# Of a thread in one step of its loop. More overflow the cache of instructions.
MAX_PRODUCTS = 1400


@dataclass(frozen=True)
class StemTile(BoxTile):
    """A thread has one quad of columns in `thread_rows` of a box's rows."""

    height: int
    width: int
    columns: int
    thread_rows: int

    template = "conv/stem.wgsl"

    @property
    def box(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def threads(self) -> int:
        return self.height // self.thread_rows * self.width * self.columns // 4

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        return reduction

    def stem(self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int) -> "Stem":
        return Stem(self, kernel, stride, dilation, lanes)

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        lanes = self.lanes(problem, problem.channels)
        stem = self.stem(problem.kernel, problem.stride, problem.dilation, lanes)
        # A piece may get so few of the terms that it stages their weights.
        weights = min(stem.terms, MAX_STAGED_TERMS) * self.columns // 4 * stem.is_dense
        return (
            is_stem(problem.kernel, lanes)
            and max(stem.thread_bundles, ceil_div(stem.bundles, self.threads)) <= MAX_BUNDLES
            and VECTOR_BYTES * (stem.bundles + weights) <= limits.max_compute_workgroup_storage_size
            and super().suits(problem, limits)
        )


@dataclass(frozen=True)
class Stem:
    """The one stage: all the pixels that a box reads, in bundles of four rows."""

    tile: StemTile
    kernel: Shape
    stride: Shape
    dilation: Shape
    lanes: int

    def _halo(self, rows: int) -> Shape:
        return halo_of((1, rows, self.tile.width), self.kernel, self.stride, self.dilation)

    @property
    def terms(self) -> int:
        return math.prod(self.kernel) * self.lanes

    @property
    def width(self) -> int:
        return self._halo(1)[2]

    @property
    def bundles_down(self) -> int:
        return ceil_div(self._halo(self.tile.height)[1], 4)

    @property
    def thread_bundles(self) -> int:
        return ceil_div(self._halo(self.tile.thread_rows)[1], 4)

    @property
    def bundles(self) -> int:
        return self.kernel[0] * self.bundles_down * self.width * self.lanes

    @property
    def is_dense(self) -> bool:
        """A strided layer reads workgroup memory enough without its weights there."""
        return self.stride[1:] == (1, 1)

    @property
    def stages_weights(self) -> bool:
        return self.is_dense and self.terms <= MAX_STAGED_TERMS

    @property
    def unrolled(self) -> int:
        """The columns of taps in one step, whose weights then wait for the cache together."""
        steps, products = self.terms // self.kernel[1], 4 * self.tile.thread_rows * self.kernel[1]
        most = 1 if self.stages_weights else max(MAX_PRODUCTS // products, 1)
        return next(count for count in range(most, 0, -1) if steps % count == 0)
