"""The scatter operator."""

from ..core.checks import Status
from ..core.device import Device
from ..core.operator import Operand, Operator
from ..core.tensor import Tensor
from .check import ScatterInfo, check_scatter


class Scatter(Operator):
    """Applies updates to the blocks of a tensor that index tuples select: ACL's `CLScatter`.

    `indices` is (B..., K), or (B,) for K = 1, and `updates` is (B...) + dst.shape[K:], or a scalar.
    The result is that of applying them one after another. Tuples out of range are skipped.
    `dst` may be `src`. See `ScatterInfo`.
    """

    _CHECKER, _READS_DST = check_scatter, True

    @classmethod
    def validate(
        cls,
        src: Operand | None,
        updates: Operand,
        indices: Operand,
        dst: Operand | None = None,
        info: ScatterInfo | None = None,
        *,
        device: Device | None = None,
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        operands = {"src": src, "updates": updates, "indices": indices, "dst": dst}
        return cls._validate(operands, info, device)

    def configure(
        self,
        src: Operand | None,
        updates: Operand,
        indices: Operand,
        dst: Operand | None = None,
        info: ScatterInfo | None = None,
    ) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred from `src`."""
        self._configure({"src": src, "updates": updates, "indices": indices, "dst": dst}, info)

    def run(
        self,
        *,
        src: Tensor | None = None,
        updates: Tensor | None = None,
        indices: Tensor | None = None,
        dst: Tensor | None = None,
    ) -> Tensor:
        """Enqueue the scatter and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "updates": updates, "indices": indices, "dst": dst})
