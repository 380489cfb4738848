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
from ..transforms.votes import Vote
from .configuration import Configuration
from .resampling import WITH_SKIMAGE, Spacing

# Limits on the resampled image, over all channels. A larger one suggests a spacing's unit is wrong.
MAX_VALUES = 2**32
MAX_SIDE = 2**20


def transforms_for(configuration: Configuration, earlier: Array | None = None) -> list[Transform]:
    """Return the transforms that prepare a sample on nnU-Net's (z, y, x), with its spacing.

    A cascade's later stage also needs the `earlier` stage's labels, on the image's own grid.
    """
    return [*cropping_for(configuration), NormalizeAndResample(configuration, earlier)]


def cropping_for(configuration: Configuration) -> list[Transform]:
    """Return nnU-Net's preprocessing transforms up to and including the crop to nonzero voxels."""
    return [
        Transpose(Reorientation(configuration.axes)),
        *([CutIntoSlices(across=0)] if len(configuration.patch) == 2 else []),
        CropToNonzero(),
    ]


@dataclass(frozen=True, eq=False)
class NormalizeAndResample(SpatialTransform):
    """Normalises each channel and resamples it to the network's spacing, both at once.

    Attributes:
        earlier: In a cascade, the previous stage's labels, on the grid of the image as it was
            read. They become one more channel.
    """

    configuration: Configuration
    earlier: Array | None = None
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
        earlier = self._earlier_labels(inverse)
        needs_mask = earlier is not None or any(x.is_masked for x in normalizations)
        mask = _mask(image, sample.device) if needs_mask else None
        separate = configuration.image_resampler.separate_axis(spacing, target)
        result = np.empty((1, len(image) + (earlier is not None), *size), np.float32)
        if earlier is not None:
            # nnU-Net adds these labels to the mask, and gives what is outside a label of its own.
            mask, way = (
                Volume(earlier, sample.device, mask).nonzero(),
                configuration.label_resampler,
            )
            assert way is not None
            samplings = way.samplings(earlier.shape, size, way.separate_axis(spacing, target))
            vote = Vote(earlier, mask, samplings, prefers_nearest=way.function == WITH_SKIMAGE)
            vote.fill(result[0, -1], sample.device)
        for number, (array, own) in enumerate(zip(image, normalizations, strict=True)):
            channel = Volume(array, sample.device, mask if own.is_masked else None)
            with error_prefix(f"channel {number}"):
                self._resample(channel, own.of(channel), separate, result[0, number])

        back, rank = configuration.score_resampler, len(inverse.axes)
        samplings = back.samplings(size, image.shape[1:], back.separate_axis(target, spacing))
        inverse = replace(inverse, resampled=size[-rank:], samplings=samplings[-rank:])
        return replace(sample, array=result, inverse=inverse, spacing=tuple(target))

    def _earlier_labels(self, inverse: Inverse) -> Array | None:
        """Return any labels of the previous stage, turned and cropped as the image has been."""
        assert (self.earlier is None) == (self.configuration.previous_stage is None)
        if self.earlier is None:
            return None
        turned = inverse.reorientation.apply(self.earlier[np.newaxis, np.newaxis])[0, 0]
        return np.ascontiguousarray(turned[inverse.crop])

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
