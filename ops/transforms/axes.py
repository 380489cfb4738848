"""The transforms that reorder an image's axes, and cut it into slices for a 2D network."""

from dataclasses import dataclass, replace

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import setting
from ..files.orientation import Reorientation
from .inverse import Inverse
from .sample import Sample, SpatialTransform


@dataclass(frozen=True)
class Transpose(SpatialTransform):
    """Permutes and flips the spatial axes, whatever their anatomical directions."""

    reorientation: Reorientation

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return a view of the sample with its axes permuted and flipped."""
        assert (inverse.sliced, inverse.crop, inverse.resampled) == (None, None, None)
        turn = self.reorientation
        inverse = replace(inverse, reorientation=inverse.reorientation.then(turn))
        spacing = sample.spacing and tuple(sample.spacing[axis] for axis in turn.axes)
        return replace(sample, array=turn.apply(sample.array), inverse=inverse, spacing=spacing)


@dataclass(frozen=True)
class Reorient(SpatialTransform):
    """Turns an image as it was read so that its axes point as nearly as they can in `orientation`.

    With None, the axes are put in the order in which the user named them, if the user did.
    """

    orientation: str | None

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return a reoriented view of the sample, or refuse if its orientation is not known."""
        if self.orientation is None:
            return Transpose(Reorientation(inverse.image.axis_order)).apply(sample)
        if not (own := inverse.image.orientation):
            raise ValidationError(
                f"it does not say how it is oriented, so {setting('orient')} cannot be used."
            )
        return Transpose(Reorientation.between(own, self.orientation)).apply(sample)


@dataclass(frozen=True)
class CutIntoSlices(SpatialTransform):
    """Makes the slices of an image the batch of a 2D network.

    Attributes:
        across: The axis to cut across. By default it is the one that a 2D image lacks, a scan's
            last, or a stack's first.
        keeps_volumes: Whether only 2D images are cut, for a network that takes 2D or 3D.
    """

    across: int | None = None
    keeps_volumes: bool = False

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return the sample with the axis of its slices noted in its inverse."""
        image, across = inverse.image, self.across
        if across is None and image.flat_axis is not None:
            across = inverse.reorientation.axes.index(image.flat_axis)
        if across is None and not self.keeps_volumes:
            across = 2 if image.is_medical else 0
        return replace(sample, inverse=replace(inverse, sliced=across))


@dataclass(frozen=True)
class ByAxisNames(SpatialTransform):
    """Gives a network of `rank` spatial axes an image's z, y and x. A scan stores x first."""

    rank: int

    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Return a view of the sample with those axes, and in slices across z for a 2D network."""
        image = inverse.image
        turn = Transpose(Reorientation((2, 1, 0) if image.is_medical else image.axis_order))
        slicing = [CutIntoSlices(0 if image.flat_axis is None else None)] if self.rank == 2 else []
        return sample.after([turn, *slicing])
