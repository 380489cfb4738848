"""A scan on its way to a network, and the base class of the transforms that take it there."""

import abc
import functools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Shape
from ..files.claims import DEFAULT_MAX_GIB
from ..files.geometry import Geometry
from ..files.orientation import Reorientation
from ..files.stack import Header, Stack
from .inverse import Inverse


class Scan(NamedTuple):
    """One input of a model, with its files joined as channels, and its values as they were read.

    Attributes:
        data: The image, or a plain array if the input is no image.
        headers: The header of each file.
        channels: The number of channels in each file.
        added_axes: How many of the model's leading axes the file lacks.
        is_batch: Whether the frames are the batch of a plain array, and so run together.
        measuring_geometry: The geometry by which volumes are measured, if it is not the image's.
        archive_axes: The reorientation to the axes of nnU-Net's `.npz` of probabilities.
        all_channels: The image with every channel, if the user chose some.
        max_gib: The most that a result of a lazy scan may take in memory, as most formats need it.
    """

    data: Stack | Array
    headers: tuple[Header, ...] = ()
    channels: Shape = ()
    added_axes: int = 0
    is_batch: bool = False
    measuring_geometry: Geometry | None = None
    archive_axes: Reorientation = Reorientation()
    all_channels: Stack | None = None
    max_gib: float = DEFAULT_MAX_GIB

    @property
    def image(self) -> Stack | None:
        """The image, or None for a plain array."""
        return self.data if isinstance(self.data, Stack) else None

    @property
    def array(self) -> Array:
        """The values."""
        return self.data.array if isinstance(self.data, Stack) else self.data

    @property
    def name(self) -> str:
        """What messages call the scan."""
        return ", ".join(dict.fromkeys(header.name for header in self.headers))

    def in_memory(self) -> "Scan":
        """Return the scan with a copy of its values if they are mapped from a `.npy` file.

        That file may change or shrink while a result still needs them.
        """
        if not any(header.format == "npy" and header.path for header in self.headers):
            return self
        array = np.array(self.array)
        return self._replace(data=replace(self.image, array=array) if self.image else array)


@dataclass(frozen=True, eq=False)
class Sample:
    """A scan after some transforms.

    Attributes:
        scan: The scan as it was read.
        array: The present values. An image's axes are (time, channels, depth, height, width).
        inverse: The way back to the scan's grid, or None if the scan is no image.
        spacing: The spacing along the spatial axes, if the reader gives one in the model's unit.
        black_and_white: The present values of black and of white, for each channel or for all.
        notes: Lines to log, with their levels. They wait until the scan runs, since another may be
            running while it is read.
        device: The device for the transforms that need one.
    """

    scan: Scan
    array: Array
    inverse: Inverse | None
    spacing: tuple[float, ...] = ()
    black_and_white: Array | None = None
    notes: tuple[tuple[int, str], ...] = ()
    device: Device | None = None

    @classmethod
    def of(cls, scan: Scan, spacing: tuple[float, ...] = ()) -> Self:
        """Return the sample that no transform has changed yet."""
        return cls(scan, scan.array, Inverse(scan.image) if scan.image else None, spacing)

    @property
    def batch(self) -> Array:
        """The values as the network takes them: (batch, channels, ...)."""
        return self.inverse.as_batch(self.array) if self.inverse else self.array

    def after(self, transforms: Iterable["Transform"]) -> "Sample":
        """Return the sample after each of the transforms in turn."""
        return functools.reduce(lambda sample, each: each.apply(sample), transforms, self)

    def with_note(self, text: str, level: int = logging.WARNING) -> Self:
        """Return the sample with one more line to log."""
        return replace(self, notes=(*self.notes, (level, text)))


class Transform(abc.ABC):
    """A step that prepares a sample for a network.

    Attributes:
        needs_device: Whether it runs on the GPU. The transforms before the first such one run while
            the scan is read, which may overlap the run of another scan.
    """

    needs_device: ClassVar[bool] = False

    @abc.abstractmethod
    def apply(self, sample: Sample) -> Sample:
        """Return the transformed sample. The given one, and its array, are left unchanged."""


class SpatialTransform(Transform):
    """A transform that changes the grid of an image, and passes over any other array.

    Their inverses compose in this order, which they assert: reorienting, slicing, one crop, one
    resampling, padding. To resample twice, feed one pipeline's result to another.
    """

    def apply(self, sample: Sample) -> Sample:
        """Return the sample on the new grid, with the way back added to its inverse."""
        return self.regrid(sample, sample.inverse) if sample.inverse else sample

    @abc.abstractmethod
    def regrid(self, sample: Sample, inverse: Inverse) -> Sample:
        """Transform a sample that is an image, and whose inverse so far is `inverse`."""
