"""The transforms that crop, resample and pad an image."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array, converted, copy_into, dense
from ..core.device import Device
from ..core.splitting import Shape, round_up, whole_box
from ..core.vocabulary import option, setting
from ..files.descriptions import two_spacings
from ..layers.resampling import TYPES, resample
from .inverse import Inverse
from .sample import Sample, SpatialTransform
from .volumes import Volume


@dataclass(frozen=True)
class CropToNonzero(SpatialTransform):
    """Crops an image to the bounding box of the voxels that are nonzero in any channel.

    Results are background outside the box. An image of zeros is kept whole.
    """

    needs_device = True

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the cropped sample, or refuse it if it holds NaN or infinity."""
        assert (inverse.crop, inverse.resampled) == (None, None)
        if len(sample.array) > 1:
            raise ValidationError(f"it holds {len(sample.array)} volumes, and the model takes one.")
        channels = for_device(sample.array[0])
        occupied = [np.zeros(size, bool) for size in channels.shape[1:]]
        for number, array in enumerate(channels):
            channel = Volume(array, sample.device)
            rows, columns = (channel.projection("max", abs(channel.value), a) for a in (2, 1))
            if not np.isfinite(rows).all():
                raise ValidationError(
                    f"channel {number} holds NaN or infinity, which would spread to the labels "
                    "around. Replace them, as numpy.nan_to_num does."
                )
            occupied[0] |= rows.any((1, 2))
            occupied[1] |= rows.any((0, 2))
            occupied[2] |= columns.any((0, 1))
        crop = tuple(slice(int(x.argmax()), len(x) - int(x[::-1].argmax())) for x in occupied)
        array = channels[np.newaxis, :, *crop]
        return replace(sample, array=array, inverse=replace(inverse, crop=crop))


@dataclass(frozen=True)
class Resample(SpatialTransform):
    """Resamples an image linearly to a spacing, without antialiasing.

    Attributes:
        spacing: In millimetres: one number, one for each of the network's axes, or three.
        max_gib: The most that the result may take in float32.
    """

    spacing: tuple[float, ...]
    max_gib: float
    needs_device = True

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the resampled sample, or refuse it if its own spacing is not known."""
        spacing, geometry, axes = self.spacing, inverse.image.geometry, inverse.axes
        own_axes = [inverse.reorientation.axes[axis] for axis in axes]
        if not (geometry and geometry.millimetres and (geometry.knows_depth or 0 not in own_axes)):
            raise ValidationError(
                f"it does not give its spacing, which {setting('spacing')} needs. Give it with "
                f"{setting('scan_spacing')}."
            )
        if inverse.image.has_two_spacings:
            raise ValidationError(two_spacings(inverse.image))
        if len(spacing) not in (1, 3, len(axes)):
            raise ValidationError(
                f"{option('spacing')} has {len(spacing)} numbers, for {len(axes)} axes."
            )
        wanted = np.take(spacing, axes) if len(spacing) == 3 else np.array(spacing)
        lengths = inverse.size * geometry.in_unit("mm").spacing[own_axes]
        size = tuple(max(round(n), 1) for n in (lengths / wanted).tolist())
        return _resampled(sample, inverse, size, self.max_gib, antialiases=False)


@dataclass(frozen=True)
class Resize(SpatialTransform):
    """Resamples an image linearly to a size, whatever its proportions. In 2D it antialiases.

    Attributes:
        size: One number, or one for each of the network's axes.
        max_gib: The most that the result may take in float32.
    """

    size: Shape
    max_gib: float
    needs_device = True

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the resized sample."""
        rank = len(inverse.axes)
        if len(self.size) not in (1, rank):
            raise ValidationError(
                f"{setting('resize')} needs {rank} sizes, unless the model fixes them."
            )
        size = self.size * (rank // len(self.size))
        return _resampled(sample, inverse, size, self.max_gib, antialiases=rank == 2)


@dataclass(frozen=True)
class PadToMultiple(SpatialTransform):
    """Adds zeros at the end of each of the network's axes, up to a multiple of `multiple`.

    Attributes:
        max_gib: The most that the result may take in float32.
    """

    multiple: int
    max_gib: float

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the padded sample."""
        batch = sample.batch
        size = batch.shape[2:]
        if (padded := tuple(round_up(n, self.multiple) for n in size)) == size:
            return sample
        result = _zeros_like(batch, padded, self.max_gib)
        copy_into(result[whole_box(batch.shape)], batch)
        inverse = replace(inverse, resampled=inverse.resampled or size)
        return replace(sample, array=inverse.from_batch(result), inverse=inverse)


def for_device(image: Array) -> Array:
    """Return the image as a dense array of a type that the device reads.

    The image is read several times, so any reordering or conversion is done once, here.
    """
    return dense(image, image.dtype if image.dtype.name in TYPES else np.float32)


def _zeros_like(batch: Array, size: Shape, max_gib: float) -> Array:
    """Allocate a batch with another spatial size, unless that is over the limit."""
    if 4 * math.prod(batch.shape[:2] + size) > max_gib * 2**30:
        raise ValidationError(
            f"on the network's grid it would have the size {size}, which is over the limit of "
            f"{max_gib:g} GiB. If that is right, raise {setting('max_gib')}."
        )
    return np.zeros(batch.shape[:2] + size, batch.dtype)


def _resampled(
    sample: Sample, inverse: Inverse, size: Shape, max_gib: float, antialiases: bool
) -> Sample:
    assert inverse.resampled is None
    if size == inverse.size:
        return sample
    batch = sample.batch
    result = _zeros_like(batch, size, max_gib)
    for index in np.ndindex(batch.shape[:2]):
        part = _interpolated(batch[index], size, antialiases, sample.device)
        part = part if batch.dtype.kind == "f" else np.rint(part)
        result[index] = part if part.dtype == batch.dtype else converted("it", part, batch.dtype)
    inverse = replace(inverse, resampled=size)
    return replace(sample, array=inverse.from_batch(result), inverse=inverse, spacing=())


def _interpolated(array: Array, size: Shape, antialiases: bool, device: Device | None) -> Array:
    if not antialiases:
        return np.asarray(resample(array, size, device=device))
    import PIL.Image

    # Photographs shrink a lot, and were shrunk for training with Pillow's antialiasing.
    picture = PIL.Image.fromarray(np.ascontiguousarray(array, np.float32))
    return np.asarray(picture.resize((size[1], size[0]), PIL.Image.Resampling.BILINEAR))
