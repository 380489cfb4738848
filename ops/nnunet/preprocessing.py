"""nnU-Net's preprocessing, as transforms: it crops, normalises and resamples an image."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.splitting import Shape
from ..files.orientation import Reorientation
from ..kernels.expression import Expression
from ..scans.network import format_shape
from ..transforms.axes import CutIntoSlices, Transpose
from ..transforms.components import with_holes_filled
from ..transforms.grids import CropToNonzero
from ..transforms.inverse import Inverse
from ..transforms.sample import Sample, SpatialTransform, Transform
from ..transforms.volumes import Volume
from .configuration import Configuration
from .resampling import Spacing

# Limits on the resampled image, over all channels. A larger one suggests a spacing's unit is wrong.
MAX_VALUES = 2**32
MAX_SIDE = 2**20


def transforms_for(configuration: Configuration) -> list[Transform]:
    """Return the transforms that prepare a sample on nnU-Net's (z, y, x), with its spacing."""
    return [
        Transpose(Reorientation(configuration.axes)),
        *([CutIntoSlices(across=0)] if len(configuration.patch) == 2 else []),
        CropToNonzero(),
        NormalizeAndResample(configuration),
    ]


@dataclass(frozen=True)
class NormalizeAndResample(SpatialTransform):
    """Normalises each channel and resamples it to the network's spacing, both at once."""

    configuration: Configuration
    needs_device = True

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the sample in float32 at the network's spacing."""
        configuration, image, spacing = self.configuration, sample.array[0], sample.spacing
        # A 2D network takes the slices as they are.
        target = [*spacing[: 3 - len(configuration.spacing)], *configuration.spacing]
        size = configuration.image_resampler.size_for(image.shape[1:], spacing, target)
        if len(image) * math.prod(size) > MAX_VALUES or max(size) > MAX_SIDE or 0 in size:
            raise ValidationError(
                f"{format_shape(image.shape[1:])} voxels of {_format_spacing(spacing)} would be "
                f"{format_shape(size)} at the model's spacing of {_format_spacing(target)}; "
                f"expected 1 to {MAX_SIDE:,} along each axis, and {MAX_VALUES:,} values at most. "
                "Are both spacings in one unit?"
            )
        normalizations = configuration.normalizations
        mask = _mask(image, sample.device) if any(x.is_masked for x in normalizations) else None
        separate = configuration.image_resampler.separate_axis(spacing, target)
        result = np.empty((1, len(image), *size), np.float32)
        for number, (array, own) in enumerate(zip(image, normalizations, strict=True)):
            channel = Volume(array, sample.device, mask if own.is_masked else None)
            with error_prefix(f"channel {number}"):
                self._resample(channel, own.of(channel), separate, result[0, number])

        back, rank = configuration.score_resampler, len(inverse.axes)
        samplings = back.samplings(size, image.shape[1:], back.separate_axis(target, spacing))
        inverse = replace(inverse, resampled=size[-rank:], samplings=samplings[-rank:])
        return replace(sample, array=result, inverse=inverse, spacing=tuple(target))

    def _resample(
        self, channel: Volume, value: Expression, separate: int | None, out: Array
    ) -> None:
        """Resample `value`, an Expression of the channel's voxels, into `out`."""
        resampler, own, size = self.configuration.image_resampler, channel.array.shape, out.shape
        # A spline overshoots. It is clipped to the range of the volume or, with a separate axis, to
        # that of each slice, before the slices are resampled in turn.
        sliced: Shape = tuple(own[axis] if axis == separate else n for axis, n in enumerate(size))
        if resampler.order < 3 or sliced == own:
            channel.resampled(value, resampler.samplings(own, size, separate), (), out)
            return
        slices = out if sliced == size else np.empty(sliced, np.float32)
        in_plane = resampler.samplings(own, sliced, separate)
        channel.resampled(value, in_plane, channel.extremes(value, separate), slices)
        if slices is not out:
            volume = Volume(slices, channel.device)
            volume.resampled(volume.value, resampler.samplings(sliced, size, separate), (), out)


def _mask(image: Array, device: Device | None) -> Array:
    """Return the mask of the voxels that are nonzero in any channel, with its holes filled."""
    mask = None
    for array in image:
        mask = Volume(array, device, mask).nonzero()
    assert mask is not None
    return with_holes_filled(mask, device)


def _format_spacing(spacing: Spacing) -> str:
    return " × ".join(f"{step:.4g}" for step in spacing)
