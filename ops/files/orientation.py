"""Reorients a scan by permuting and flipping its axes."""

from typing import NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Shape
from ..core.vocabulary import invalid

OPPOSITES = dict(zip("RLAPSI", "LRPAIS", strict=True))


class Reorientation(NamedTuple):
    """A permutation of the three spatial axes, followed by flips.

    Axis i of the result is the scan's axis `axes[i]`, reversed if i is in `flipped`.
    """

    axes: Shape = (0, 1, 2)
    flipped: Shape = ()

    @classmethod
    def between(cls, own: str, wanted: str) -> Self:
        """Return the reorientation from the axis codes `own` to `wanted`, such as LPS to RAS."""
        axes = tuple(max(own.find(letter), own.find(OPPOSITES[letter])) for letter in wanted)
        return cls(axes, tuple(i for i, axis in enumerate(axes) if own[axis] != wanted[i]))

    def then(self, other: Self) -> Self:
        """Return the one reorientation that does this one and then `other`."""
        pairs = enumerate(other.axes)
        flipped = tuple(i for i, axis in pairs if (axis in self.flipped) != (i in other.flipped))
        return type(self)(tuple(self.axes[axis] for axis in other.axes), flipped)

    def apply(self, array: Array) -> Array:
        """Return a reoriented view of an array of (time, channels, depth, height, width)."""
        turned = array.transpose(0, 1, *(2 + axis for axis in self.axes))
        return np.flip(turned, tuple(2 + axis for axis in self.flipped))

    def undo(self, array: Array) -> Array:
        """Return a view of a reoriented array in its original orientation."""
        unflipped = np.flip(array, tuple(2 + axis for axis in self.flipped))
        return unflipped.transpose(0, 1, *(2 + self.axes.index(axis) for axis in range(3)))


def check_orientation(given: object) -> str:
    """Return the option `orient` in upper case, after checking that it names three axes."""
    letters = given.upper() if isinstance(given, str) else ""
    pairs = {frozenset((letter, OPPOSITES[letter])) for letter in letters if letter in OPPOSITES}
    if len(letters) != 3 or len(pairs) != 3:
        expected = "where each axis points: R or L, A or P, and S or I, such as RAS"
        raise invalid("orient", given, expected)
    return letters
