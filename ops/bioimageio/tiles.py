"""Chooses the tiles for an image from the sizes and the halo that a package states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.splitting import Shape, round_up
from ..core.vocabulary import invalid
from ..scans.windows import Halo
from .tensors import Axis, Tensor

# An image of up to so many voxels runs whole, if the package takes its size.
WHOLE = 2**22
# The side of a tile, by the number of axes, where the package leaves a choice.
SIDES = {2: 1024, 3: 160}
# A network of a fixed size does not say how far it pools. Few go further than this.
POOLING = 32


@dataclass(frozen=True)
class Tiling:
    """The sizes that a network takes.

    Attributes:
        axes: The input's spatial axes, each with the largest halo of any output.
        window: The size that the user chose for the tiles, if any.
    """

    axes: tuple[Axis, ...]
    window: Shape | None = None

    @classmethod
    def of(cls, first: Tensor, outputs: Sequence[Tensor], shape: Sequence[object]) -> Self:
        """Return the tiling for an input. A size that its ONNX `shape` fixes takes precedence."""
        axes = []
        for axis, size in zip(first.space, shape[2:], strict=True):
            halos = [x.halo for each in outputs for x in each.space if x.follows == axis.name]
            axis = axis._replace(halo=max(halos, default=0))
            axes.append(axis._replace(size=size, step=0) if isinstance(size, int) else axis)
        return cls(tuple(axes))

    def with_window(self, given: Any) -> Self:
        """Return the tiling with tiles of one size, or of one for each axis, if those are taken."""
        window = (given,) * len(self.axes) if isinstance(given, int) else tuple(given)
        if len(window) != len(self.axes) or self._at_least(window) != window:
            sizes = (f"{x.size} + {x.step}n" if x.step else str(x.size) for x in self.axes)
            raise invalid("window", given, f"a size that the package takes: {', '.join(sizes)}")
        return replace(self, window=window)

    def tile_for(self, size: Shape) -> Shape:
        """Return the size of the tiles for an image."""
        whole = self._at_least(size)
        # Tiles start at multiples of the step, so their middles must span one.
        least = [2 * axis.halo + max(axis.step, 1) for axis in self.axes]
        sides = (
            max(SIDES[len(size)], 4 * x.halo, n) for x, n in zip(self.axes, least, strict=True)
        )
        is_small = not self.window and math.prod(whole) <= WHOLE
        tile = whole if is_small else self._at_least([*map(min, self.window or sides, size)])
        for axis, side, needed, n in zip(self.axes, tile, least, size, strict=True):
            if side < min(n, needed):
                raise ValidationError(
                    f"tiles of {side} along {axis.name} would leave gaps. The package's halo and "
                    f"step need at least {needed}."
                )
        return tile

    def halo_for(self, tile: Shape) -> Halo:
        """Return the halo, with multiples at which every tile pools the same elements."""
        multiples = []
        for axis, side in zip(self.axes, tile, strict=True):
            most = max(min(side - 2 * axis.halo, side // 2, POOLING), 1)
            multiples.append(axis.step or math.gcd(side, 2 ** int(math.log2(most))))
        return Halo(tuple(axis.halo for axis in self.axes), tuple(multiples))

    def padded_size(self, size: Shape) -> Shape:
        """Return the least size from `size` up at which a last tile ends."""
        tile, sizes = self.tile_for(size), []
        for n, side, halo, multiple in zip(size, tile, *self.halo_for(tile), strict=True):
            advance = max((side - 2 * halo) // multiple, 1) * multiple
            steps, last = divmod(round_up(max(n - side, 0), multiple), advance)
            # A last tile that followed any closer would share the image's edge with a halo.
            last = max(last, min(round_up(halo, multiple), advance)) if last else 0
            sizes.append(side + steps * advance + last)
        return tuple(sizes)

    def _at_least(self, size: Sequence[int]) -> Shape:
        """Return the least size that the network takes from `size` up, or else its fixed one."""
        groups = [axis.follows or axis.name for axis in self.axes]
        wanted = [max(n for n, x in zip(size, groups, strict=True) if x == own) for own in groups]
        return tuple(
            axis.size + (round_up(max(n - axis.size, 0), axis.step) if axis.step else 0)
            for axis, n in zip(self.axes, wanted, strict=True)
        )


def padded(array: Array, size: Shape, padding: Any) -> Array:
    """Extend an array of (N, C, ...), which may be lazy, by NumPy's mode or with a constant."""
    for axis, wanted in enumerate(size, 2):
        if (own := array.shape[axis]) < wanted:
            mode: Any = padding if isinstance(padding, str) else "edge"
            tail = np.take(array, np.pad(np.arange(own), (0, wanted - own), mode)[own:], axis)
            tail = tail if isinstance(padding, str) else np.full_like(tail, padding)
            array = np.concatenate([array, tail], axis)
    return array
