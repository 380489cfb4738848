"""The tile of conv/stem.wgsl, and the layout of its stage for a given layer."""

import math
from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div
from ..problem import ConvProblem
from .tile import BoxTile, halo_of, is_stem

# The most bundles of src that a thread can hold in registers.
MAX_BUNDLES = 12
# Staging more weights would crowd out other workgroups, so they are read through the cache instead.
MAX_STAGED_TERMS = 32
# The most products in one step of a thread's loop. More would overflow the instruction cache.
MAX_PRODUCTS = 1400


@dataclass(frozen=True)
class StemTile(BoxTile):
    """A tile for layers with few input channels, which stages all of a box's input at once.

    A thread computes one quad of columns for `thread_rows` outputs down the box.
    """

    height: int
    width: int
    columns: int
    thread_rows: int

    template = "conv/stem.wgsl"

    @property
    def box(self) -> tuple[int, int]:
        """The height and width of a workgroup's box of outputs."""
        return self.height, self.width

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup."""
        return self.height // self.thread_rows * self.width * self.columns // 4

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Take the whole reduction, since `suits` accepts only short ones."""
        return reduction

    def stem(self, kernel: Shape, stride: Shape, dilation: Shape, lanes: int) -> "Stem":
        """Return the layout of the stage for a layer with this geometry."""
        return Stem(self, kernel, stride, dilation, lanes)

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the layer is a stem whose stage fits the registers and memory."""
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
    """The only stage of a StemTile: all the pixels that a box reads, in bundles of four rows."""

    tile: StemTile
    kernel: Shape
    stride: Shape
    dilation: Shape
    lanes: int

    def _halo(self, rows: int) -> Shape:
        return halo_of((1, rows, self.tile.width), self.kernel, self.stride, self.dilation)

    @property
    def terms(self) -> int:
        """The number of terms in each sum: taps times lanes."""
        return math.prod(self.kernel) * self.lanes

    @property
    def width(self) -> int:
        """The number of pixels in a staged row of src."""
        return self._halo(1)[2]

    @property
    def bundles_down(self) -> int:
        """The number of bundles down the height of the staged src."""
        return ceil_div(self._halo(self.tile.height)[1], 4)

    @property
    def thread_bundles(self) -> int:
        """The number of bundles down the height that one thread reads."""
        return ceil_div(self._halo(self.tile.thread_rows)[1], 4)

    @property
    def bundles(self) -> int:
        """The number of bundles in the whole stage."""
        return self.kernel[0] * self.bundles_down * self.width * self.lanes

    @property
    def is_dense(self) -> bool:
        """Whether the stride is 1 along the height and the width."""
        return self.stride[1:] == (1, 1)

    @property
    def stages_weights(self) -> bool:
        """Whether the weights are staged in workgroup memory too.

        A strided layer already reads workgroup memory heavily, so its weights are never staged.
        """
        return self.is_dense and self.terms <= MAX_STAGED_TERMS

    @property
    def unrolled(self) -> int:
        """The number of columns of taps that are unrolled into one step of the loop.

        Their loads of weights then wait for the cache together.
        """
        steps, products = self.terms // self.kernel[1], 4 * self.tile.thread_rows * self.kernel[1]
        most = 1 if self.stages_weights else max(MAX_PRODUCTS // products, 1)
        return next(count for count in range(most, 0, -1) if steps % count == 0)
