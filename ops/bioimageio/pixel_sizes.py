"""Refuses an image whose pixels have another size than the one that a package states."""

from dataclasses import dataclass

from wgpu_backend.errors import ValidationError

from ..transforms.inverse import Inverse
from ..transforms.sample import Sample, SpatialTransform
from .tensors import Axis

# bioimageio.core resamples an image beyond this relative difference.
TOLERANCE = 0.05
# Beyond this factor it does not, since the image's size is then a default such as 72 dpi.
MAX_FACTOR = 32


@dataclass(frozen=True)
class CheckPixelSizes(SpatialTransform):
    """Refuses an image that would need resampling to the pixel sizes of the axes in `space`."""

    space: tuple[Axis, ...]

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the sample unchanged, or raise ValidationError with the sizes that differ."""
        if not ((geometry := inverse.image.geometry) and geometry.millimetres):
            return sample
        own = geometry.spacing * geometry.millimetres
        differences = [
            f"{1000 * own[at]:.3g} µm along {axis.name}, not {1000 * axis.millimetres:.3g}"
            for axis, at in zip(self.space[::-1], inverse.reorientation.axes[::-1], strict=False)
            if axis.millimetres
            and inverse.image.size[at] > 1
            and (at or geometry.knows_depth)
            and _needs_resampling(own[at] / axis.millimetres)
        ]
        if differences:
            raise ValidationError(
                f"its pixels are not of the size that the package states: {'; '.join(differences)}."
                " Resample the image or, to run it as it is, remove `unit` from the package's axes."
            )
        return sample


def _needs_resampling(factor: float) -> bool:
    return abs(factor - 1) > TOLERANCE and 1 / MAX_FACTOR <= factor <= MAX_FACTOR
