"""The pad operator."""

from ..base import Infos, Operand, Operator
from ..device import Device
from ..planning.steps import Plan, Target
from ..status import Status
from ..tensor import Tensor
from .check import PadProblem, check_pad, check_size
from .info import PadInfo
from .plan import plan_pad


class Pad(Operator[PadProblem]):
    """Pads and crops a tensor of any type: ACL's `CLPadLayer`. See `PadInfo`."""

    @classmethod
    def validate(
        cls, src: Operand, dst: Operand | None, info: PadInfo, *, device: Device | None = None
    ) -> Status:
        """Say whether `configure` would accept these arguments. Never raises for bad ones."""
        return cls._validate({"src": src, "dst": dst}, info, device)

    def configure(self, src: Operand, dst: Operand | None, info: PadInfo) -> None:
        """Plan and compile once, and bind the Tensors. A `dst` of None is inferred."""
        self._configure({"src": src, "dst": dst}, info)

    def run(self, *, src: Tensor | None = None, dst: Tensor | None = None) -> Tensor:
        """Enqueue the pad and return `dst`. A tensor given here is used for this call only."""
        return self._run({"src": src, "dst": dst})

    @classmethod
    def _check(cls, infos: Infos, options: object) -> PadProblem:
        return check_size(check_pad(infos, options))

    @staticmethod
    def _plan(problem: PadProblem, target: Target) -> Plan:
        return plan_pad(problem, target.limits)
