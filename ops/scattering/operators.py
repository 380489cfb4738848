"""The scatter operator."""

from ..core.checks import check_addressable
from ..core.device import Device
from ..core.operator import Infos, Operand, Operator
from ..core.plan import Plan, Target
from ..core.status import Status
from ..core.tensor import Tensor
from .check import ScatterProblem, check_scatter
from .info import ScatterInfo
from .plan import plan_scatter


class Scatter(Operator[ScatterProblem]):
    """Applies updates to the blocks of a tensor that index tuples select: ACL's `CLScatter`.

    `indices` is (B..., K), or (B,) for K = 1, and `updates` is (B...) + dst.shape[K:], or a scalar.
    The result is that of applying them one after another. Tuples out of range are skipped.
    `dst` may be `src`. See `ScatterInfo`.
    """

    _MAY_OVERWRITE = ("src",)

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

    @classmethod
    def _check(cls, infos: Infos, options: object) -> ScatterProblem:
        problem = check_scatter(infos, options)
        for name, info in infos.items():
            check_addressable(name, info)
        return problem

    @staticmethod
    def _plan(problem: ScatterProblem, target: Target) -> Plan:
        return plan_scatter(problem, target)
