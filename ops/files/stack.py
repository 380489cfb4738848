"""The two forms of an image inside the library: with its file's axes, and with all five axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Shape
from .geometry import Geometry

# Time, channels, depth, height and width.
AXES = "TCZYX"
# An axis that the file does not name.
UNNAMED = "Q"


class Header(NamedTuple):
    """What a reader found out about a file, apart from its voxels and their geometry.

    Attributes:
        format: "dicom", or the name of the reader's module. An array in memory counts as "npy" or,
            if it is a scan, as "nifti".
        name: What messages call the image.
        path: The absolute path of its file, or None for an image in memory.
        spacing: A scan's spacing along each axis that it has, exactly as the file states it.
        guesses_axes: Whether the file's writer may have guessed which axis holds colours, as
            tifffile does.
        knows_frames: Whether an axis that is named as time surely is, as in OME's formats.
        has_alpha: Whether the last channel is opacity.
        native: The format's own metadata, which a writer of the same format carries over.
        labels: For a result of labels, the name of each but 0, which some writers store.
        channel_names: A microscope's name for each channel, which may be "". Colours have none.
    """

    format: str = "npy"
    name: str = "the image"
    path: Path | None = None
    spacing: tuple[float, ...] = ()
    guesses_axes: bool = False
    knows_frames: bool = False
    has_alpha: bool = False
    native: Any = None
    labels: Mapping[int, str] | None = None
    channel_names: tuple[str, ...] = ()

    @property
    def is_medical(self) -> bool:
        """Whether the format is a medical one, whose first three axes are those of space."""
        return self.format in ("nifti", "itk", "dicom")


@dataclass(frozen=True, eq=False)
class Stored:
    """An image with the axes that its file has.

    Attributes:
        axes: A letter for each axis of the array: one of `AXES`, or `UNNAMED`.
        geometry: Where the voxels lie in the world, if the file says.
    """

    array: Array
    axes: str
    geometry: Geometry | None
    header: Header

    def stacked(self, axes: str) -> "Stack":
        """Name the array's axes `axes`, and return the image expanded and transposed to `AXES`."""
        lacking = [name for name in AXES if name not in axes]
        array = self.array.reshape(self.array.shape + (1,) * len(lacking))
        order = [(*axes, *lacking).index(name) for name in AXES]
        return Stack(array.transpose(order), self.geometry, self.header, axes)


@dataclass(frozen=True, eq=False)
class Stack:
    """An image with all five of `AXES`, as transforms and writers take it.

    A scan's depth, height and width are its file's first, second and third axes, and its slices lie
    across the last of them.

    Attributes:
        geometry: Where the voxels lie in the world, if that is known.
        file_axes: The axes that the file has, in its order.
        flat_axis: For a 2D image, the spatial axis that it lacks: 0 depth, 1 height or 2 width.
        axis_order: The spatial axes in the order in which a network takes them.
    """

    array: Array
    geometry: Geometry | None = None
    header: Header = Header()  # noqa: RUF009 (it is immutable)
    file_axes: str = AXES
    flat_axis: int | None = None
    axis_order: Shape = (0, 1, 2)

    @property
    def frames(self) -> int:
        """The number of time points."""
        return len(self.array)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return int(self.array.shape[1])

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The name of each channel, or "" where it has none."""
        names = self.header.channel_names
        return names if len(names) == self.channels else ("",) * self.channels

    @property
    def size(self) -> Shape:
        """The depth, height and width."""
        return self.array.shape[2:]

    @property
    def spatial_axes(self) -> list[int]:
        """The indices of the spatial axes other than `flat_axis`."""
        return [axis for axis in range(3) if axis != self.flat_axis]

    @property
    def is_medical(self) -> bool:
        """Whether the image comes from a medical format."""
        return self.header.is_medical

    @property
    def orientation(self) -> str | None:
        """Where the spatial axes point, such as "RAS", or None if that is not known."""
        return self.geometry.orientation if self.geometry else None

    @property
    def has_two_spacings(self) -> bool:
        """Whether its header's `spacing` contradicts its affine, as a NIfTI's pixdim can."""
        if not (self.geometry and self.geometry.unit):
            return False
        axes = [axis for axis in self.spatial_axes if axis < len(self.header.spacing)]
        stated = [self.header.spacing[axis] for axis in axes]
        return not np.allclose(stated, self.geometry.spacing[axes], rtol=0.01, atol=0)

    def voxel_size(self, unit: str) -> float | None:
        """Return a voxel's volume or a pixel's area in a unit, or None if that is not known."""
        geometry = self.geometry
        if (
            not (geometry and (geometry.millimetres or geometry.unit == unit))
            or self.has_two_spacings
        ):
            return None
        lacks_depth = not geometry.knows_depth or len(self.header.spacing) == 2
        if self.flat_axis is None and lacks_depth:
            return None
        own = geometry.in_unit(unit) if geometry.millimetres else geometry
        edges = own.affine[:3, self.spatial_axes]
        return float(np.sqrt(np.linalg.det(edges.T @ edges)))  # The axes may be oblique.

    def with_geometry(self, geometry: Geometry | None) -> Self:
        """Return the image on another grid. The file's metadata is for the old one, so it goes."""
        steps = geometry.spacing.tolist() if geometry else self.header.spacing
        spacing = tuple(steps[: len(self.header.spacing)])
        header = self.header._replace(spacing=spacing, native=None)
        return replace(self, geometry=geometry, header=header)

    def with_spacing(self, spacing: Sequence[float], unit: str | None) -> Self:
        """Return the image with a new spacing for depth, height and width."""
        geometry = (self.geometry or Geometry.of_picture()).with_spacing(spacing, unit)
        header = self.header._replace(spacing=tuple(spacing[: len(self.header.spacing)]))
        # A NIfTI's header is kept, so that results lie over it, unless that has no spacing at all.
        if self.is_medical and not (self.geometry and self.geometry.unit):
            header = header._replace(native=None)
        return replace(self, geometry=geometry, header=header)

    def with_channels(self, numbers: Sequence[int]) -> Self:
        """Return the image with only these channels, in this order."""
        names = tuple(self.channel_names[number] for number in numbers)
        parts = [self.array[:, number : number + 1] for number in numbers]
        array = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        header = self.header._replace(channel_names=names, has_alpha=False)
        return replace(self, array=array, header=header)

    def as_scan(self) -> Self:
        """Return the image as medical formats hold it: a picture is a slice of the last axis."""
        return self if self.is_medical else self._with_flat_axis(2)

    def as_picture(self) -> Self:
        """Return the image as picture formats hold it: a single slice is a stack of one page."""
        return self._with_flat_axis(0)

    def unstacked(self) -> Stored:
        """Return the image with its file's order of axes, and without a single frame or channel."""
        order = "".join(name for name in AXES if name not in self.file_axes) + self.file_axes
        spatial = {*self.file_axes} & {*"ZYX"}
        if self.is_medical:
            order = "".join(dict.fromkeys(self.file_axes + "TC"))
            spatial = {*"ZYX"[: len(self.header.spacing)]}
        array = self.array.transpose([*map(AXES.index, order)])
        sizes = zip(order, array.shape, strict=True)
        kept = {name: n for name, n in sizes if n > 1 or name in spatial}
        axes = "".join(kept).translate(str.maketrans("ZX", "XZ") if self.is_medical else {})
        header = self.header._replace(guesses_axes=False, has_alpha=False)
        return Stored(array.reshape([*kept.values()]), axes, self.geometry, header)

    def _with_flat_axis(self, place: int) -> Self:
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
