"""Compares the size of an image's pixels with the one that a package states."""

from dataclasses import dataclass

from ..transforms.inverse import Inverse
from ..transforms.sample import Sample, SpatialTransform
from .tensors import Axis

# Beyond this relative difference, bioimageio.core resamples an image.
TOLERANCE = 0.05


@dataclass(frozen=True)
class NotePixelSizes(SpatialTransform):
    """Warns if an image, whose last axes are those of `space`, has pixels of another size."""

    space: tuple[Axis, ...]

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the sample with a note, if the image and the package state sizes that differ."""
        if not ((geometry := inverse.image.geometry) and geometry.millimetres):
            return sample
        own = geometry.spacing * geometry.millimetres
        differences = [
            f"{1000 * own[at]:.3g} µm along {axis.name}, not {1000 * axis.millimetres:.3g}"
            for axis, at in zip(self.space[::-1], inverse.reorientation.axes[::-1], strict=False)
            if axis.millimetres
            and inverse.image.size[at] > 1
            and (at or geometry.knows_depth)
            and abs(own[at] / axis.millimetres - 1) > TOLERANCE
        ]
        if not differences:
            return sample
        return sample.with_note(
            f"Its pixels are not of the size that the package states: {'; '.join(differences)}. "
            "They are taken as they are, so resample the image if the result is poor."
        )
