"""The implicit GEMM without barriers, for software adapters."""

from dataclasses import dataclass

from .tile import MatrixTile


@dataclass(frozen=True)
class RegisterTile(MatrixTile):
    """conv/registers.wgsl: a thread has `thread_rows` positions × all the tile's columns."""

    thread_rows: int

    template = "conv/registers.wgsl"

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows

    @property
    def granules(self) -> tuple[int, int]:
        return 4, self.columns
