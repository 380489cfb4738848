"""The implicit GEMM, for GPUs."""

from dataclasses import dataclass

from ...core.splitting import ceil_div
from .tile import WORD_BYTES, StagedTile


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
    def padded_rows_per_load(self) -> int:
        # Workgroup memory has banks for eight vectors, which a stage's quads must share out.
        return self.rows_per_load + ceil_div(8, self.depth // 4)

    @property
    def workgroup_bytes(self) -> int:
        return WORD_BYTES * self.depth * (self.src_loads * self.padded_rows_per_load + self.columns)
