"""Ops that can do further elementwise work on their result before they store it."""

from dataclasses import dataclass, field

from ..core.arrays import Array
from ..core.op import Op
from .activation import NO_ACTIVATION, CheckedActivation


@dataclass(frozen=True)
class Fusable(Op):
    epilogue: CheckedActivation = field(default=NO_ACTIVATION, kw_only=True)

    @property
    def takes_residual(self) -> bool:
        return False

    def weight_factors(self, scale: Array) -> tuple[str, Array] | None:
        """Return an input, and the factors for it that multiply dst's last axis by `scale`.

        The input "bias" is scaled apart. None means that there is no such input.
        """
        return None
