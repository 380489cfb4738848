"""The implicit GEMM, for GPUs."""

from dataclasses import dataclass

from wgpu_backend.limits import VECTOR_BYTES

from .tile import StagedTile


@dataclass(frozen=True)
class GemmTile(StagedTile):
    """conv/gemm.wgsl: a thread has `thread_rows` × `thread_columns` sums."""

    thread_rows: int
    thread_columns: int

    template = "conv/gemm.wgsl"

    @property
    def thread_quads(self) -> int:
        return self.thread_columns // 4

    @property
    def threads_down(self) -> int:
        return self.rows // self.thread_rows

    @property
    def threads_across(self) -> int:
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.threads_down * self.threads_across

    @property
    def padded_bundles(self) -> int:
        # Workgroup memory has banks for eight vectors, which a stage's quads must share out.
        return self.rows // 4 + 8 // (self.depth // 4) % 8

    @property
    def workgroup_bytes(self) -> int:
        weights = self.weight_loads * self.threads
        return VECTOR_BYTES * (self.depth * self.padded_bundles + weights)
