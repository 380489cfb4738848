"""The pad operator."""

from ..core.operator import Infos, Unary
from ..core.plan import Plan, Target
from .check import PadProblem, check_pad, check_size
from .info import PadInfo
from .plan import plan_pad


class Pad(Unary[PadProblem, PadInfo]):
    """Pads and crops a tensor of any type: ACL's `CLPadLayer`. See `PadInfo`."""

    @classmethod
    def _check(cls, infos: Infos, options: object) -> PadProblem:
        return check_size(check_pad(infos, options))

    @staticmethod
    def _plan(problem: PadProblem, target: Target) -> Plan:
        return plan_pad(problem, target.limits)
