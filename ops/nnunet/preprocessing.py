"""Prepares an image for the network by cropping, normalising and resampling it."""

import math

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, copy_into, is_dense
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.splitting import Box, shape_of
from ..kernels.expression import Expression
from ..layers.resampling import TYPES
from ..scans.network import format_shape
from ..scans.outputs import Grid
from .configuration import Configuration
from .holes import with_holes_filled
from .resampling import Spacing
from .volumes import Volume

# Limits on the resampled image, over all channels. A larger one suggests a spacing's unit is wrong.
MAX_VALUES = 2**32
MAX_SIDE = 2**20


class Preprocessing:
    """The cropping, normalisation and resampling of one image.

    Boxes and sizes are in the network's order of axes.

    Attributes:
        crop: The bounding box of the voxels that are nonzero in any channel.
        size: The size of the crop at the network's spacing.
    """

    def __init__(
        self, image: Array, spacing: Spacing, configuration: Configuration, device: Device
    ) -> None:
        self._configuration, self._device = configuration, device
        self._spacing = [spacing[axis] for axis in configuration.axes]
        # A 2D network takes the slices as they are.
        self._target = [*self._spacing[: 3 - len(configuration.spacing)], *configuration.spacing]
        image = _for_device(image.transpose(0, *(1 + axis for axis in configuration.axes)))
        self.crop = _nonzero_box(image, device)
        self._cropped = image[(slice(None), *self.crop)]
        resampler = configuration.image_resampler
        self.size = resampler.size_for(shape_of(self.crop), self._spacing, self._target)
        is_huge = len(image) * math.prod(self.size) > MAX_VALUES or max(self.size) > MAX_SIDE
        if is_huge or 0 in self.size:
            raise ValidationError(
                f"{format_shape(shape_of(self.crop))} voxels of {_format_spacing(self._spacing)} "
                f"would be {format_shape(self.size)} at the model's spacing of "
                f"{_format_spacing(self._target)}; expected 1 "
                f"to {MAX_SIDE:,} along each axis, and {MAX_VALUES:,} values at most. Are both "
                "spacings in one unit?"
            )

    @property
    def inverse_grid(self) -> Grid:
        """The grid that resamples the network's scores back to the voxels of the crop."""
        resampler = self._configuration.score_resampler
        separate = resampler.separate_axis(self._target, self._spacing)
        return resampler.samplings(self.size, shape_of(self.crop), separate)

    def for_network(self) -> Array:
        """Return the cropped, normalised and resampled image, as float32 of shape (C, *size)."""
        normalizations = self._configuration.normalizations
        mask = self._mask() if any(each.is_masked for each in normalizations) else None
        result = np.empty((len(self._cropped), *self.size), np.float32)
        for number, (array, own) in enumerate(zip(self._cropped, normalizations, strict=True)):
            channel = Volume(array, self._device, mask if own.is_masked else None)
            with error_prefix(f"channel {number}"):
                self._resample(channel, own.of(channel), result[number])
        return result

    def _mask(self) -> Array:
        """Return the mask of the voxels that are nonzero in any channel, with its holes filled."""
        mask = None
        for array in self._cropped:
            mask = Volume(array, self._device, mask).nonzero()
        assert mask is not None
        return with_holes_filled(mask)

    def _resample(self, channel: Volume, value: Expression, out: Array) -> None:
        """Resample `value`, an Expression of the channel's voxels, into `out`."""
        resampler, own = self._configuration.image_resampler, shape_of(self.crop)
        separate = resampler.separate_axis(self._spacing, self._target)
        samplings = resampler.samplings(own, self.size, separate)
        # A spline overshoots. It is clipped to the range of the volume or, with a separate axis, to
        # that of each slice, before the slices are resampled in turn.
        sliced = tuple(own[axis] if axis == separate else n for axis, n in enumerate(self.size))
        if resampler.order < 3 or sliced == own:
            channel.resampled(value, samplings, (), out)
            return
        slices = out if sliced == self.size else np.empty(sliced, np.float32)
        in_plane = resampler.samplings(own, sliced, separate)
        channel.resampled(value, in_plane, channel.extremes(value, separate), slices)
        if slices is not out:
            volume = Volume(slices, self._device)
            volume.resampled(
                volume.value, resampler.samplings(sliced, self.size, separate), (), out
            )


def _for_device(image: Array) -> Array:
    """Return the image as a dense array of a type that the device reads.

    The image is read several times, so any reordering or conversion is done once, here.
    """
    dtype = image.dtype.name if image.dtype.name in TYPES else "float32"
    if is_dense(image) and image.dtype == dtype:
        return image
    copy_into(dense := np.empty(image.shape, dtype), image)
    return dense


def _nonzero_box(image: Array, device: Device) -> Box:
    """Return the bounding box of the nonzero voxels, or the whole image if there are none.

    Raise ValidationError if the image holds NaN or infinity.
    """
    occupied = [np.zeros(size, bool) for size in image.shape[1:]]
    for number, array in enumerate(image):
        channel = Volume(array, device)
        rows, columns = (channel.projection("max", abs(channel.value), a) for a in (2, 1))
        if not np.isfinite(rows).all():
            raise ValidationError(
                f"channel {number} holds NaN or infinity, which would spread to the labels around. "
                "Replace them, as numpy.nan_to_num does."
            )
        occupied[0] |= rows.any((1, 2))
        occupied[1] |= rows.any((0, 2))
        occupied[2] |= columns.any((0, 1))
    return tuple(slice(int(x.argmax()), len(x) - int(x[::-1].argmax())) for x in occupied)


def _format_spacing(spacing: Spacing) -> str:
    return " × ".join(f"{step:.4g}" for step in spacing)
