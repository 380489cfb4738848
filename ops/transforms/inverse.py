"""The way from a network's grid back to a scan's, composed of the inverses of its transforms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.splitting import Box, Shape, shape_of
from ..files.descriptions import two_spacings
from ..files.orientation import Reorientation
from ..files.stack import Stack
from ..scans.outputs import Grid, linear_grid
from ..scans.windows import Scale


class OutputGrid(NamedTuple):
    """How one output of the network comes back to the scan. Sizes cover the network's axes.

    Attributes:
        size: The output's size once it is cropped and resampled.
        scales: How its size follows the input's along each axis, if that is known.
        samplings: The grid to which the device resamples its scores, if it does.
    """

    size: Shape
    scales: Sequence[Scale] | None = None
    samplings: Grid | None = None


@dataclass(frozen=True, eq=False)
class Inverse:
    """What the spatial transforms have done to an image, in a form that can be undone.

    Padding and resampling are undone on the device, a tile at a time, before scores become labels.
    The rest is undone by views of the result.

    Attributes:
        image: The image as it was read.
        reorientation: The permutation and flips of its axes. The other fields count axes after it.
        sliced: The axis across which a 2D network gets slices, or None for a 3D network.
        crop: The box that was kept, if the image was cropped.
        resampled: The size along the network's axes before padding, if resampled or padded.
        samplings: The grid that undoes the resampling, if that is not linear interpolation.
    """

    image: Stack
    reorientation: Reorientation = Reorientation()  # noqa: RUF009 (it is immutable)
    sliced: int | None = None
    crop: Box | None = None
    resampled: Shape | None = None
    samplings: Grid | None = None

    @property
    def axes(self) -> list[int]:
        """The spatial axes that the network gets."""
        return [axis for axis in range(3) if axis != self.sliced]

    @property
    def size(self) -> Shape:
        """The size along the network's axes, after any crop and before any resampling."""
        size = shape_of(self.crop) if self.crop else self._whole_size
        return tuple(size[axis] for axis in self.axes)

    def as_batch(self, array: Array) -> Array:
        """Turn an array of (time, channels, depth, height, width) into (samples, channels, ...)."""
        if self.sliced is None:
            return array
        slices = np.moveaxis(array, 2 + self.sliced, 1)
        return slices.reshape(-1, *slices.shape[2:])

    def from_batch(self, batch: Array) -> Array:
        """Return a view that undoes `as_batch`."""
        if self.sliced is None:
            return batch
        slices = batch.reshape(self.image.frames, -1, *batch.shape[1:])
        return np.moveaxis(slices, 1, 2 + self.sliced)

    def grid_for(
        self, name: str, shape: Shape, src: Shape, scales_of: Callable[[], Sequence[Scale] | None]
    ) -> OutputGrid | None:
        """Return how the output `name` comes back, or None if it is no image of the scan.

        Args:
            name: The output's name.
            shape: The shape in which the network gives it.
            src: The shape of the batch that the network gets.
            scales_of: A function that says how the output's size follows the input's, if it can.
        """
        own, padded, rank = self.size, src[2:], len(self.axes)
        if shape[:1] != src[:1] or len(shape) - rank not in (1, 2):
            return None
        size, resampled = shape[-rank:], self.resampled or own
        scales = [Scale()] * rank if size == padded else scales_of()
        if scales is None:
            is_unturned = self.reorientation == Reorientation(self.image.axis_order)
            is_as_read = is_unturned and not self.crop and padded == resampled == own
            return OutputGrid(size) if is_as_read and src[0] == 1 else None
        if self.samplings and size == padded:
            return OutputGrid(own, scales, self.samplings)
        kept = size if padded == resampled else tuple(map(Scale.of, scales, resampled))
        must_fill = resampled != own or self.crop
        if min(kept) < 1 or (must_fill and any(each.margin > 0 for each in scales)):
            raise ValidationError(
                f"the network drops a margin of the scan, so {name!r} cannot fill the scan's grid."
            )
        if not must_fill:
            return OutputGrid(kept, scales)
        spanned = [float(n * each.factor) for n, each in zip(resampled, scales, strict=True)]
        return OutputGrid(own, scales, linear_grid(kept, own, spanned))

    def uncropped_shape(self, channels: int) -> Shape:
        """Return the shape of a result on the whole reoriented image."""
        return (self.image.frames, channels, *self._whole_size)

    def placed(self, array: Array, scales: Sequence[Scale] | None) -> Stack:
        """Turn a result of (time, channels, ...) into an image with the scan's axes and geometry.

        If the result has another size than the scan, its geometry is derived from `scales`.
        """
        turn, geometry = self.reorientation, self.image.geometry
        image = replace(self.image, array=turn.undo(array))
        if image.size == self.image.size:
            return image
        if image.has_two_spacings:  # The result needs a header of its own.
            raise ValidationError(two_spacings(self.image))
        if geometry is None or scales is None:
            return image.with_geometry(None)
        steps, firsts = [1.0] * 3, [0.0] * 3
        for axis, (factor, margin) in zip(self.axes, scales, strict=True):
            own, step = turn.axes[axis], float(1 / factor)
            steps[own], firsts[own] = step, (margin / 2 + 0.5) * step - 0.5
            if axis in turn.flipped:
                firsts[own] = self.image.size[own] - 1 - firsts[own] - (image.size[own] - 1) * step
        return image.with_geometry(geometry.regridded(steps, firsts))

    @property
    def _whole_size(self) -> Shape:
        return tuple(self.image.size[axis] for axis in self.reorientation.axes)
