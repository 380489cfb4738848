"""The base classes and helpers that the tiles of several kernels share.

A quad is a vector of four columns, lanes or terms. A stage is the data that a workgroup holds in
workgroup memory between two barriers. A bundle is one term of four output positions.
"""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar

from wgpu_backend.limits import Limits

from ...core.splitting import Shape, ceil_div, count_blocks, even_size, round_up
from ..problem import ConvProblem

# Packed weights, lanes and sums are all 32 bits.
WORD_BYTES = 4
MAX_KERNEL_SUM = 31
# A stem (a network's first layer) has its loops unrolled, and all its weights should stay in the
# cache.
MAX_STEM_LANES = 4
MAX_STEM_TERMS = 256


def limit_kernel_to_mask(whole: Shape) -> Shape:
    """Return as much of a kernel's (depth, height, width) as one dispatch can iterate over.

    conv/parts/load.wgsl needs a mask bit for each plane, row and column of the kernel.
    """
    kernel = list(whole)
    while sum(kernel) > MAX_KERNEL_SUM:
        axis = kernel.index(max(kernel))
        kernel[axis] = even_size(whole[axis], kernel[axis] - 1)
    return tuple(kernel)


def halo_of(outputs: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Shape:
    """Return the size of src that a box of outputs reads along each axis, padding included."""
    axes = zip(outputs, kernel, stride, dilation, strict=True)
    return tuple((count - 1) * step + (taps - 1) * gap + 1 for count, taps, step, gap in axes)


def is_stem(kernel: Shape, lanes: int) -> bool:
    """Return whether a layer has as few input lanes and terms as a network's first layer."""
    return 0 < lanes <= MAX_STEM_LANES and math.prod(kernel) * lanes <= MAX_STEM_TERMS


def count_interleaved(length: int, size: int, spacing: int) -> int:
    """Return how many runs of `size` items, `spacing` apart, it takes to cover `length`."""
    bands, rest = divmod(length, spacing * size)
    return bands * spacing + min(rest, spacing)


class Tile(ABC):
    """The way in which a convolution kernel divides its work among workgroups and threads.

    The arguments `reduction`, `outputs` and `filters` are shapes as in `Piece`. The planner splits
    them until the tile can take them. Lanes and terms are explained in conv/parts/piece.wgsl.
    """

    template: ClassVar[str]
    # Whether the kernel treats the columns of all groups as one row, without padding between.
    joins_groups: ClassVar[bool] = False
    # Whether the kernel can read a channels-first src without a transposition. All can write one.
    reads_planes: ClassVar[bool] = True

    def __str__(self) -> str:
        """Return the tile's name in tuning files, such as gemm-64-128-16-8-8."""
        return "-".join([PurePath(self.template).stem, *map(str, vars(self).values())])

    @property
    @abstractmethod
    def threads(self) -> int:
        """The number of threads in a workgroup."""

    @property
    @abstractmethod
    def granules(self) -> tuple[int, int]:
        """The multiples of (terms, columns) in which the kernel reads the packed weights."""

    @abstractmethod
    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Return the number of workgroups that compute these outputs and filters."""

    @abstractmethod
    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Return as much of `reduction` as the kernel can take in one dispatch."""

    def largest_filters(self, filters: Shape) -> Shape:
        """Return as many of the (groups, columns) as the kernel can take in one dispatch."""
        return filters

    def lane_channels(self, problem: ConvProblem) -> int:
        """Return the number of input channels in a lane: 4 for 8-bit dot products, else 1."""
        return 4 if problem.requantization and not self.joins_groups else 1

    def lanes(self, problem: ConvProblem, channels: int) -> int:
        """Return the number of lanes that hold `channels` input channels."""
        return ceil_div(channels, self.lane_channels(problem))

    def terms(self, problem: ConvProblem, reduction: Shape) -> int:
        """Return the number of terms in a reduction: its taps times its lanes."""
        return math.prod(reduction[:3]) * self.lanes(problem, reduction[3])

    def short_sum(self, problem: ConvProblem) -> int | None:
        """Return the most terms that the kernel may add up at once, or None for any number."""
        return problem.short_sum

    def kernel_filters(self, problem: ConvProblem, filters: Shape) -> Shape:
        """Return the (groups, columns) as the kernel sees them, which may be as one group.

        Joined phases all read the same src, so they can be treated as one group.
        """
        return (1, math.prod(filters)) if self.joins_groups or problem.joined_phases else filters

    def packed_shape(self, problem: ConvProblem, terms: int, filters: Shape) -> Shape:
        """Return the (terms, groups, columns) of the packed weights, padded to granules."""
        groups, columns = self.kernel_filters(problem, filters)
        return round_up(terms, self.granules[0]), groups, round_up(columns, self.granules[1])

    def weight_bytes(self, limits: Limits) -> int:
        """Return the most bytes of packed weights that the kernel can bind."""
        return limits.binding_bytes

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the kernel can run this convolution within the device's limits."""
        smallest_weights = WORD_BYTES * math.prod(self.granules)
        return self.threads <= limits.threads and smallest_weights <= self.weight_bytes(limits)


class BoxTile(Tile):
    """A tile whose workgroup computes a box of one output plane, for `columns` channels.

    See conv/parts/box.wgsl.
    """

    columns: int

    @property
    @abstractmethod
    def box(self) -> tuple[int, int]:
        """The height and width of a workgroup's box of outputs."""

    @property
    def granules(self) -> tuple[int, int]:
        """Single terms, and whole tiles of columns."""
        return 1, self.columns

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Count one workgroup for each box, group and tile of columns."""
        groups, columns = self.kernel_filters(problem, filters)
        boxes = count_blocks(outputs, (1, 1, *self.box))
        return boxes * groups * ceil_div(columns, self.columns)


@dataclass(frozen=True)
class MatrixTile(Tile):
    """A tile of a matrix product: `rows` positions × `columns` output channels per workgroup."""

    rows: int
    columns: int

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        """Count one workgroup for each tile of rows, group and tile of columns."""
        groups, columns = self.kernel_filters(problem, filters)
        return ceil_div(math.prod(outputs), self.rows) * groups * ceil_div(columns, self.columns)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """Limit the taps to what the padding masks can hold, and keep all the channels."""
        return (*limit_kernel_to_mask(reduction[:3]), reduction[3])


@dataclass(frozen=True)
class StagedTile(MatrixTile):
    """A matrix tile whose threads load `depth` terms at a time into workgroup memory."""

    depth: int

    @property
    @abstractmethod
    def workgroup_bytes(self) -> int:
        """The bytes of workgroup memory that the kernel needs."""

    @property
    def rows_per_load(self) -> int:
        """The positions that the workgroup covers when each thread loads one quad of terms."""
        return self.threads // (self.depth // 4)

    @property
    def src_loads(self) -> int:
        """The number of quads of src that each thread loads for a stage."""
        return self.rows // self.rows_per_load

    @property
    def weight_loads(self) -> int:
        """The number of vectors of weights that each thread loads for a stage."""
        return ceil_div(self.depth * self.columns // 4, self.threads)

    @property
    def granules(self) -> tuple[int, int]:
        """Whole stages of terms, and whole tiles of columns."""
        return self.depth, self.columns

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether the tile fits the limits, including that on workgroup memory."""
        has_memory = self.workgroup_bytes <= limits.max_compute_workgroup_storage_size
        return has_memory and super().suits(problem, limits)


@dataclass(frozen=True)
class StripTile(Tile):
    """A tile whose threads each compute a strip: `thread_rows` outputs down the height.

    See conv/parts/strip.wgsl.
    """

    thread_rows: int
    strips: int  # in a workgroup

    MAX_HEIGHT: ClassVar[int] = 32  # The loop over the kernel's height is unrolled.
    MAX_SPACING: ClassVar[int] = 2**16

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup: one for each strip."""
        return self.strips

    @property
    def granules(self) -> tuple[int, int]:
        """Single terms, and whole quads of columns."""
        return 1, 4

    @classmethod
    def spacing(cls, stride: Shape, dilation: Shape) -> int:
        """Return the distance between a strip's outputs at which they share the most rows."""
        spacing = dilation[1] // math.gcd(stride[1], dilation[1])
        return spacing if spacing <= cls.MAX_SPACING else 1

    def input_row(self, output: int, tap: int, stride: Shape, dilation: Shape) -> int:
        """Return the row of src that an output reads for a tap, from the strip's first row."""
        return (output * self.spacing(stride, dilation) * stride[1] + tap * dilation[1]) % 2**32

    def input_rows(self, kernel: Shape, stride: Shape, dilation: Shape) -> list[int]:
        """Return the distinct rows of src that a strip reads, in ascending order."""
        reads = itertools.product(range(self.thread_rows), range(kernel[1]))
        return sorted({self.input_row(output, tap, stride, dilation) for output, tap in reads})

    def count_strips(self, problem: ConvProblem, outputs: Shape) -> int:
        """Return the number of strips that cover a box of outputs."""
        batch, depth, height, width = outputs
        spacing = self.spacing(problem.stride, problem.dilation)
        return batch * depth * count_interleaved(height, self.thread_rows, spacing) * width
