"""The options of a pad."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

Amounts = ArrayLike | Mapping[int, int | Sequence[int]]

MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


@dataclass(frozen=True)
class PadInfo:
    """The options of a pad. They are checked by `validate` and `configure`, not here.

    Attributes:
        padding: As in `numpy.pad`: a number, one (before, after) pair, a pair for each axis, or a
            dict from axes to those. A negative amount crops, after the others have been padded.
        mode: "constant", "reflect", "symmetric", "edge" or "wrap", with NumPy's meanings.
        value: The constant, as a real number: 0 pads a quantised tensor with its zero point.
    """

    padding: Amounts
    mode: str = "constant"
    value: float = 0
