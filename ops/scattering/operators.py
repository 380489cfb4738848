"""The scatter operator."""

from ..core.operator import Operand, Operator
from .check import ScatterInfo, check_scatter


class Scatter(Operator, checker=check_scatter):
    """Applies updates to the blocks of a tensor that index tuples select: ACL's `CLScatter`.

    `indices` is (B..., K), or (B,) for K = 1, and `updates` is (B...) + dst.shape[K:], or a scalar.
    The result is that of applying them one after another. Tuples out of range are skipped.
    `dst` may be `src`. See `ScatterInfo`.
    """

    _reads_dst = True

    def configure(
        self,
        src: Operand | None,
        updates: Operand,
        indices: Operand,
        dst: Operand | None = None,
        info: ScatterInfo | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred from `src`."""
        self._configure(locals())
