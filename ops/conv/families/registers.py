"""The tile of the implicit GEMM without barriers, for software adapters."""

from dataclasses import dataclass

from .tile import MatrixTile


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
