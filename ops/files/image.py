"""The one model of a file: an array with named axes, and its geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Shape
from .geometry import Geometry

# Time, channels, depth, height and width.
AXES = "TCZYX"
# An axis that the file does not name.
UNNAMED = "Q"


@dataclass(frozen=True, eq=False)
class Image:
    """A reader gives the file's own axes. All else works on `AXES`.

    Attributes:
        axes: A letter for each of the array's.
        is_scan: It comes from a medical format. Its depth, height and width are then the file's
            first, second and third axes, and its slices lie across the last of them.
        guesses_axes: Its writer may have guessed which axis holds colours, as tifffile does.
        has_alpha: The last channel is opacity.
        flat_axis: For a 2D image, which of depth, height and width it lacks.
        axis_order: Which of those three a network takes first, second and third.
        has_channel_axis: False for a result that a model gave without one, which a .npy keeps.
        spacing: A scan's, for each axis that it has, to the last bit as its header states it.
        header: What a writer of the same format takes over.
    """

    array: Array
    axes: str = AXES
    geometry: Geometry | None = None
    is_scan: bool = False
    guesses_axes: bool = False
    has_alpha: bool = False
    flat_axis: int | None = None
    axis_order: Shape = (0, 1, 2)
    has_channel_axis: bool = True
    spacing: tuple[float, ...] = ()
    header: Any = None

    @property
    def frames(self) -> int:
        return len(self.array)

    @property
    def channels(self) -> int:
        return int(self.array.shape[1])

    @property
    def size(self) -> Shape:
        return self.array.shape[2:]

    @property
    def long_axes(self) -> list[int]:
        """Those of depth, height and width that it has."""
        return [axis for axis in range(3) if axis != self.flat_axis]

    @property
    def has_two_spacings(self) -> bool:
        """Whether its header's `spacing` contradicts its affine, as a NIfTI's pixdim can."""
        if not (self.geometry and self.geometry.unit):
            return False
        axes = [axis for axis in self.long_axes if axis < len(self.spacing)]
        stated = [self.spacing[axis] for axis in axes]
        return not np.allclose(stated, self.geometry.spacing[axes], rtol=0.01, atol=0)

    def with_spacing(self, spacing: Sequence[float], unit: str | None) -> Self:
        """Return it with a spacing for depth, height and width, in place of what its file says."""
        geometry = (self.geometry or Geometry.of_picture()).with_spacing(spacing, unit)
        # A NIfTI's header is kept, so that results lie over it, unless that has no spacing at all.
        header = (
            None if self.is_scan and not (self.geometry and self.geometry.unit) else self.header
        )
        own = tuple(spacing[: len(self.spacing)])
        return replace(self, geometry=geometry, spacing=own, header=header)

    def read_as(self, axes: str) -> Self:
        """Return it with all of `AXES`, if its own have these names."""
        lacking = [name for name in AXES if name not in axes]
        array = self.array.reshape(self.array.shape + (1,) * len(lacking))
        order = [(*axes, *lacking).index(name) for name in AXES]
        return replace(self, array=array.transpose(order), axes=AXES)

    def with_flat_axis(self, place: int) -> Self:
        """Move the axis that a 2D image lacks."""
        if self.flat_axis is None:
            return self
        order = self.long_axes
        order.insert(place, self.flat_axis)
        return replace(
            self,
            array=np.transpose(self.array, (0, 1, *(2 + axis for axis in order))),
            geometry=self.geometry and self.geometry.transposed(order),
            flat_axis=place,
        )

    def as_scan(self) -> Self:
        """Return it as a medical format holds it: a picture is one slice, across the last axis."""
        return self if self.is_scan else self.with_flat_axis(2)

    def as_picture(self) -> Self:
        """Return it as a stack of pictures holds it: a lone slice is the only page."""
        return self.with_flat_axis(0)
