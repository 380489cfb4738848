"""The pad operator and its function."""

from typing import Any

from numpy.typing import ArrayLike

from ..arrays import as_array
from ..base import Infos, Operand, Operator
from ..checks import speaking_for
from ..device import Device
from ..planning.steps import Plan, Target
from ..status import Status
from ..tensor import Tensor
from .check import PadProblem, check_pad
from .info import Amounts, PadInfo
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
        return check_pad(infos, options)

    @staticmethod
    def _plan(problem: PadProblem, target: Target) -> Plan:
        return plan_pad(problem, target.limits)


def pad(
    src: Tensor | ArrayLike,
    padding: Amounts,
    mode: str = "constant",
    value: float = 0,
    *,
    device: Device | None = None,
) -> Any:
    """Return what `numpy.pad` would, bit for bit. Negative amounts crop.

    Args:
        src: Of any boolean, integer, float or complex type.
        padding: A number, one (before, after) pair, or a pair for each axis.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap".
        value: The constant, as a real number. It is quantised if `src` is.
        device: By default that of `src`, or else `default_device()`.

    Returns:
        A new Tensor if `src` is one, without waiting. Otherwise a new array.
    """
    with speaking_for(Pad.__name__):
        data = src if isinstance(src, Tensor) else as_array("src", src)
    dst = Pad._apply({"src": data}, PadInfo(padding, mode, value), device)
    return dst if isinstance(src, Tensor) else dst.numpy()
