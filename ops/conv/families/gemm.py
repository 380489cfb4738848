"""The tiles of the implicit GEMM: staged for GPUs, and without barriers for software adapters."""

from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES

from .tile import MatrixTile, StagedTile


@dataclass(frozen=True)
class GemmTile(StagedTile):
    """A tile of conv/gemm.wgsl, where a thread holds `thread_rows` × `thread_columns` sums."""

    thread_rows: int
    thread_columns: int

    template = "conv/gemm.wgsl"

    @property
    def thread_quads(self) -> int:
        """The number of quads of columns that each thread computes."""
        return self.thread_columns // 4

    @property
    def threads_down(self) -> int:
        """The number of threads along the tile's rows (output positions)."""
        return self.rows // self.thread_rows

    @property
    def threads_across(self) -> int:
        """The number of threads along the tile's columns (output channels)."""
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup."""
        return self.threads_down * self.threads_across

    @property
    def padded_bundles(self) -> int:
        """The number of vectors that one term of src takes in a stage, padding included."""
        # Workgroup memory has banks for eight vectors. Padding spreads a stage's quads over them.
        return self.rows // 4 + 8 // (self.depth // 4) % 8

    @property
    def workgroup_bytes(self) -> int:
        """The bytes of workgroup memory for one stage of src and weights."""
        weights = self.weight_loads * self.threads
        return VECTOR_BYTES * (self.depth * self.padded_bundles + weights)


@dataclass(frozen=True)
class RegisterTile(MatrixTile):
    """A tile of conv/registers.wgsl: a thread computes all columns of `thread_rows` positions."""

    thread_rows: int

    template = "conv/registers.wgsl"

    @property
    def threads(self) -> int:
        """The number of threads in a workgroup: one for every `thread_rows` positions."""
        return self.rows // self.thread_rows

    @property
    def granules(self) -> tuple[int, int]:
        """Whole quads of terms, and whole tiles of columns."""
        return 4, self.columns
