"""The tile of conv/matrix_patch.wgsl, and the layout of its stage for a given layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from wgpu_backend.limits import VECTOR_BYTES, Limits

from ...core.splitting import Shape, ceil_div, round_up
from ..problem import ConvProblem
from .matrices import SubgroupTile
from .tile import BoxTile, halo_of


@dataclass(frozen=True)
class MatrixPatchTile(BoxTile, SubgroupTile):
    """A tile on matrix units that stages a patch of src once for all the taps in a plane.

    Each row of the tile's matrices computes one row of its box of outputs.
    """

    template = "conv/matrix_patch.wgsl"

    # The vectors that a thread can fetch ahead into registers.
    MAX_LOADS: ClassVar[int] = 12

    @property
    def box(self) -> tuple[int, int]:
        """The height and width of a workgroup's outputs. The width is a matrix's row count."""
        return self.rows // self.shape.rows, self.shape.rows

    @property
    def threads_per_channel(self) -> int:
        """The number of threads that load the weights of one input channel."""
        return self.threads // self.stage_channels

    @property
    def workgroup_bytes(self) -> int:
        """The least workgroup memory that the kernel needs, whatever the layer."""
        return self.result_bytes

    def patch(self, kernel: Shape, stride: Shape, dilation: Shape) -> "MatrixPatch":
        """Return the layout of a stage for a layer with this geometry."""
        return MatrixPatch(self, kernel[1:], stride[1:], dilation[1:])

    def _can_stage(self, problem: ConvProblem, limits: Limits) -> bool:
        """Return whether a stage fits the registers and workgroup memory, and divides evenly."""
        patch = self.patch(problem.kernel, problem.stride, problem.dilation)
        return (
            patch.src_loads + patch.weight_loads <= self.MAX_LOADS
            and patch.workgroup_bytes <= limits.max_compute_workgroup_storage_size
            and self.threads % self.stage_channels == 0
        )


@dataclass(frozen=True)
class MatrixPatch:
    """One stage: the pixels that a box reads and the weights of a plane, for a few channels."""

    tile: MatrixPatchTile
    taps: Shape
    stride: Shape
    dilation: Shape

    @property
    def _halo(self) -> Shape:
        return halo_of(self.tile.box, self.taps, self.stride, self.dilation)

    @property
    def height(self) -> int:
        """The number of rows of src in the patch."""
        return self._halo[0]

    @property
    def width(self) -> int:
        """The number of pixels in a row of the patch."""
        return self._halo[1]

    @property
    def lines(self) -> int:
        """The number of pixel columns in the stage: the width, rounded up to the stride."""
        return round_up(self.width, self.stride[1])

    @property
    def src_stride(self) -> int:
        """The number of vectors between pixel columns in the stage, rounded up to odd."""
        return self.height * self.tile.depth // 4 | 1

    @property
    def weight_stride(self) -> int:
        """The number of vectors between input channels' weights, rounded up to odd."""
        return self.taps[0] * self.taps[1] * self.tile.column_vectors | 1

    @property
    def src_loads(self) -> int:
        """The number of vectors of src that each thread loads for a stage."""
        return ceil_div(self.height * self.width, self.tile.rows_per_load)

    @property
    def weight_loads(self) -> int:
        """The number of vectors of weights that each thread loads for a stage."""
        vectors = self.taps[0] * self.taps[1] * self.tile.column_vectors
        return ceil_div(vectors, self.tile.threads_per_channel)

    @property
    def workgroup_bytes(self) -> int:
        """The bytes of workgroup memory for the stage, or for the sums if they need more."""
        vectors = self.lines * self.src_stride + self.tile.stage_channels * self.weight_stride
        return max(VECTOR_BYTES * vectors, self.tile.workgroup_bytes)

    def schedule(self) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        """Yield each row of src that a subgroup reads, with the outputs and taps that it serves."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in range(self.tile.blocks.matrices_down):
            for tap in range(self.taps[0]):
                row = output * self.stride[0] + tap * self.dilation[0]
                uses.setdefault(row, []).append((output, tap))
        yield from sorted(uses.items())
