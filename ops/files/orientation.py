"""Turns a scan's axes to point another way, and back."""

from typing import NamedTuple, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.splitting import Shape

OPPOSITES = dict(zip("RLAPSI", "LRPAIS", strict=True))


class Reorientation(NamedTuple):
    """Axis i of the turned scan is its own axis `axes[i]`, backwards if i is in `flipped`."""

    axes: Shape = (0, 1, 2)
    flipped: Shape = ()

    @classmethod
    def between(cls, own: str, wanted: str) -> Self:
        axes = tuple(max(own.find(letter), own.find(OPPOSITES[letter])) for letter in wanted)
        return cls(axes, tuple(i for i, axis in enumerate(axes) if own[axis] != wanted[i]))

    def apply(self, array: Array) -> Array:
        """Return a view of (time, channels, depth, height, width)."""
        turned = array.transpose(0, 1, *(2 + axis for axis in self.axes))
        return np.flip(turned, tuple(2 + axis for axis in self.flipped))

    def undo(self, array: Array) -> Array:
        unflipped = np.flip(array, tuple(2 + axis for axis in self.flipped))
        return unflipped.transpose(0, 1, *(2 + self.axes.index(axis) for axis in range(3)))


def check_orientation(given: str) -> str:
    letters = given.upper()
    pairs = {frozenset((letter, OPPOSITES[letter])) for letter in letters if letter in OPPOSITES}
    if len(letters) != 3 or len(pairs) != 3:
        raise ValidationError(
            f"--orient is {given}; expected where each axis points: R or L, A or P, "
            "and S or I, such as RAS."
        )
    return letters
