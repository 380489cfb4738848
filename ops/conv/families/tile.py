"""What the tiles of several families share."""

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
# A stem's kernels are unrolled, and all its weights should stay in the cache.
MAX_STEM_LANES = 4
MAX_STEM_TERMS = 256


def walkable(whole: Shape) -> Shape:
    """As much of a kernel as conv/parts/load.wgsl has bits for."""
    kernel = list(whole)
    while sum(kernel) > MAX_KERNEL_SUM:
        axis = kernel.index(max(kernel))
        kernel[axis] = even_size(whole[axis], kernel[axis] - 1)
    return tuple(kernel)


def halo_of(outputs: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How much of src the windows of so many outputs cover along each axis, padding included."""
    axes = zip(outputs, kernel, stride, dilation, strict=True)
    return tuple((count - 1) * step + (taps - 1) * gap + 1 for count, taps, step, gap in axes)


def is_stem(kernel: Shape, lanes: int) -> bool:
    """Whether a layer has as few channels as a network's first."""
    return 0 < lanes <= MAX_STEM_LANES and math.prod(kernel) * lanes <= MAX_STEM_TERMS


def count_interleaved(length: int, size: int, spacing: int) -> int:
    """How many runs of `size` items, `spacing` apart, it takes to cover `length`."""
    bands, rest = divmod(length, spacing * size)
    return bands * spacing + min(rest, spacing)


class Tile(ABC):
    """Reductions, outputs and filters are shapes as in `Piece`. The planner splits them until a
    tile can take them. Lanes and terms are explained in conv/parts/piece.wgsl."""

    template: ClassVar[str]
    # Whether the kernel treats the columns of all groups as one row, without padding between.
    joins_groups: ClassVar[bool] = False
    # Whether it can read and write channels-first tensors as they are.
    takes_planes: ClassVar[bool] = True

    def __str__(self) -> str:
        """Such as gemm-64-128-16-8-8. Files of tuned choices hold these names."""
        return "-".join([PurePath(self.template).stem, *map(str, vars(self).values())])

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def granules(self) -> tuple[int, int]:
        """The kernel reads whole multiples of so many terms and columns of the packed weights."""

    @abstractmethod
    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int: ...

    @abstractmethod
    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        """As much of `reduction` as the kernel can take in one dispatch."""

    def largest_filters(self, filters: Shape) -> Shape:
        return filters

    def lane_channels(self, problem: ConvProblem) -> int:
        return 4 if problem.requantization and not self.joins_groups else 1

    def lanes(self, problem: ConvProblem, channels: int) -> int:
        return ceil_div(channels, self.lane_channels(problem))

    def terms(self, problem: ConvProblem, reduction: Shape) -> int:
        return math.prod(reduction[:3]) * self.lanes(problem, reduction[3])

    def kernel_filters(self, problem: ConvProblem, filters: Shape) -> Shape:
        """Joined phases read the same src, so they are as good as one group."""
        return (1, math.prod(filters)) if self.joins_groups or problem.joined_phases else filters

    def packed_shape(self, problem: ConvProblem, terms: int, filters: Shape) -> Shape:
        groups, columns = self.kernel_filters(problem, filters)
        return round_up(terms, self.granules[0]), groups, round_up(columns, self.granules[1])

    def weight_bytes(self, limits: Limits) -> int:
        """The most packed weights that the kernel can bind."""
        return limits.binding_bytes

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        smallest_weights = WORD_BYTES * math.prod(self.granules)
        return self.threads <= limits.threads and smallest_weights <= self.weight_bytes(limits)


class BoxTile(Tile):
    """conv/parts/box.wgsl: a workgroup computes a box of one plane, for one tile of columns."""

    columns: int

    @property
    @abstractmethod
    def box(self) -> tuple[int, int]: ...

    @property
    def granules(self) -> tuple[int, int]:
        return 1, self.columns

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        groups, columns = self.kernel_filters(problem, filters)
        boxes = count_blocks(outputs, (1, 1, *self.box))
        return boxes * groups * ceil_div(columns, self.columns)


@dataclass(frozen=True)
class MatrixTile(Tile):
    """A workgroup computes `rows` positions × `columns` output channels of a matrix product."""

    rows: int
    columns: int

    def workgroups(self, problem: ConvProblem, outputs: Shape, filters: Shape) -> int:
        groups, columns = self.kernel_filters(problem, filters)
        return ceil_div(math.prod(outputs), self.rows) * groups * ceil_div(columns, self.columns)

    def largest_reduction(self, reduction: Shape, columns: int) -> Shape:
        return (*walkable(reduction[:3]), reduction[3])


@dataclass(frozen=True)
class StagedTile(MatrixTile):
    """Its threads bring `depth` terms at a time into workgroup memory."""

    depth: int

    @property
    @abstractmethod
    def workgroup_bytes(self) -> int: ...

    @property
    def rows_per_load(self) -> int:
        """The positions that the workgroup covers when each thread loads one quad of terms."""
        return self.threads // (self.depth // 4)

    @property
    def src_loads(self) -> int:
        return self.rows // self.rows_per_load

    @property
    def weight_loads(self) -> int:
        return ceil_div(self.depth * self.columns // 4, self.threads)

    @property
    def granules(self) -> tuple[int, int]:
        return self.depth, self.columns

    def suits(self, problem: ConvProblem, limits: Limits) -> bool:
        has_memory = self.workgroup_bytes <= limits.max_compute_workgroup_storage_size
        return has_memory and super().suits(problem, limits)


@dataclass(frozen=True)
class StripTile(Tile):
    """conv/parts/strip.wgsl: a thread has `thread_rows` outputs down the height."""

    thread_rows: int
    strips: int  # in a workgroup

    MAX_HEIGHT: ClassVar[int] = 32  # of a kernel, which is unrolled
    MAX_SPACING: ClassVar[int] = 2**16

    @property
    def threads(self) -> int:
        return self.strips

    @property
    def granules(self) -> tuple[int, int]:
        return 1, 4

    @classmethod
    def spacing(cls, stride: Shape, dilation: Shape) -> int:
        """The distance between a strip's outputs at which their windows share the most rows."""
        spacing = dilation[1] // math.gcd(stride[1], dilation[1])
        return spacing if spacing <= cls.MAX_SPACING else 1

    def input_row(self, output: int, tap: int, stride: Shape, dilation: Shape) -> int:
        """The row that one of a strip's outputs reads for a tap, counted from the strip's first."""
        return (output * self.spacing(stride, dilation) * stride[1] + tap * dilation[1]) % 2**32

    def input_rows(self, kernel: Shape, stride: Shape, dilation: Shape) -> list[int]:
        reads = itertools.product(range(self.thread_rows), range(kernel[1]))
        return sorted({self.input_row(output, tap, stride, dilation) for output, tap in reads})

    def count_strips(self, problem: ConvProblem, outputs: Shape) -> int:
        batch, depth, height, width = outputs
        spacing = self.spacing(problem.stride, problem.dilation)
        return batch * depth * count_interleaved(height, self.thread_rows, spacing) * width
