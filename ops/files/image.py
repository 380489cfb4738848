"""The form that every file takes in memory: an array with named axes, and its geometry."""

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
    """An array with named axes, and the metadata of the file that it came from.

    A reader returns the axes that the file has. Most other code needs all five of `AXES`, which
    `with_axes` provides.

    Attributes:
        array: The voxels or pixels.
        axes: A letter for each axis of the array: one of `AXES`, or `UNNAMED`.
        geometry: Where the voxels lie in the world, if the file says.
        is_scan: Whether the image comes from a medical format. Its depth, height and width are then
            the file's first, second and third axes, and its slices lie across the last of them.
        guesses_axes: Whether the file's writer may have guessed which axis holds colours, as
            tifffile does.
        has_alpha: Whether the last channel is opacity.
        flat_axis: For a 2D image, the spatial axis that it lacks: 0 depth, 1 height or 2 width.
        axis_order: The spatial axes in the order in which a network takes them.
        has_channel_axis: False for a result that the model gave without a channel axis, so that a
            .npy is written without one too.
        spacing: A scan's spacing along each axis that it has, exactly as its header states it.
        header: Metadata of the file's format, which a writer of the same format carries over.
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
        """The number of time points."""
        return len(self.array)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return int(self.array.shape[1])

    @property
    def size(self) -> Shape:
        """The depth, height and width."""
        return self.array.shape[2:]

    @property
    def spatial_axes(self) -> list[int]:
        """The indices of the spatial axes other than `flat_axis`."""
        return [axis for axis in range(3) if axis != self.flat_axis]

    @property
    def has_two_spacings(self) -> bool:
        """Whether its header's `spacing` contradicts its affine, as a NIfTI's pixdim can."""
        if not (self.geometry and self.geometry.unit):
            return False
        axes = [axis for axis in self.spatial_axes if axis < len(self.spacing)]
        stated = [self.spacing[axis] for axis in axes]
        return not np.allclose(stated, self.geometry.spacing[axes], rtol=0.01, atol=0)

    def with_spacing(self, spacing: Sequence[float], unit: str | None) -> Self:
        """Return the image with a new spacing for depth, height and width."""
        geometry = (self.geometry or Geometry.of_picture()).with_spacing(spacing, unit)
        # A NIfTI's header is kept, so that results lie over it, unless that has no spacing at all.
        header = (
            None if self.is_scan and not (self.geometry and self.geometry.unit) else self.header
        )
        own = tuple(spacing[: len(self.spacing)])
        return replace(self, geometry=geometry, spacing=own, header=header)

    def with_axes(self, axes: str) -> Self:
        """Name the array's axes `axes`, and return the image expanded and transposed to `AXES`."""
        lacking = [name for name in AXES if name not in axes]
        array = self.array.reshape(self.array.shape + (1,) * len(lacking))
        order = [(*axes, *lacking).index(name) for name in AXES]
        return replace(self, array=array.transpose(order), axes=AXES)

    def with_flat_axis(self, place: int) -> Self:
        """Move a 2D image's `flat_axis` to the position `place`. A 3D image is unchanged."""
        if self.flat_axis is None:
            return self
        order = self.spatial_axes
        order.insert(place, self.flat_axis)
        return replace(
            self,
            array=np.transpose(self.array, (0, 1, *(2 + axis for axis in order))),
            geometry=self.geometry and self.geometry.transposed(order),
            flat_axis=place,
        )

    def as_scan(self) -> Self:
        """Return the image as medical formats hold it: a picture is a slice of the last axis."""
        return self if self.is_scan else self.with_flat_axis(2)

    def as_picture(self) -> Self:
        """Return the image as picture formats hold it: a single slice is a stack of one page."""
        return self.with_flat_axis(0)
