"""Counts the voxels of each label, and measures their volume and the scan's values within them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Shape
from ..files.labels import MAX_LABEL, counts_in
from ..files.stack import Stack
from ..streaming.statistics import extremes
from .moments import Moments, moments_of

MAX_LISTED = 256


class Region(NamedTuple):
    """The voxels that have one label or, for a region of nnU-Net, any of several."""

    labels: Shape
    name: str | None
    voxels: int


@dataclass(frozen=True, eq=False)
class LabelTable:
    """The regions of an image of labels, background included.

    Attributes:
        regions: Those that the model names, found or not, and then any other label that is found.
        counts: The number of voxels of each label.
    """

    image: Stack
    regions: list[Region]
    counts: Array

    @classmethod
    def of(cls, image: Stack, names: Mapping[str, Shape]) -> Self | None:
        """Count the labels, or return None unless the image is one channel of 0 to `MAX_LABEL`."""
        array = image.array
        if array.dtype.kind not in "iub" or image.channels > 1:
            return None
        lowest, highest = map(int, extremes(array)) if array.size else (0, 0)
        if lowest < 0 or highest > MAX_LABEL:
            return None
        named = {label for labels in names.values() for label in labels}
        counts = counts_in(array, max(highest, *named, 0))
        regions = [Region(x, name, int(counts[[*{*x}]].sum())) for name, x in names.items()]
        others = (label for label in np.flatnonzero(counts).tolist() if label not in named)
        regions += [Region((label,), None, int(counts[label])) for label in others]
        return cls(image, regions, counts)

    @property
    def listed(self) -> list[Region]:
        """The regions that are found. Those without names stop at `MAX_LISTED`, to be readable."""
        found = [region for region in self.regions if region.voxels]
        return [each for n, each in enumerate(found) if each.name is not None or n < MAX_LISTED]

    @property
    def unlisted(self) -> int:
        """The number of labels that are found, but left out of `listed`."""
        return sum(region.voxels > 0 for region in self.regions) - len(self.listed)

    def rows(self, scan: Stack, device: Device) -> list[dict[str, Any]]:
        """Return a row for each region but the background, as `Result.table` documents it."""
        size = self.image.voxel_size("mm") if self.image.flat_axis is None else None
        moments = Moments(*np.zeros((3, len(self.counts))))
        if scan.size == self.image.size and self.counts[1:].any():
            moments = moments_of(scan.array[:, :1], self.image.array, len(self.counts), device)
        rows = []
        for labels, name, voxels in (each for each in self.regions if any(each.labels)):
            count, centre, squares = Moments(*(each[[*{*labels}]] for each in moments)).pooled()
            mean, std = (float(centre), float(np.sqrt(squares / count))) if count else (None, None)
            row = {"label": labels if len(labels) > 1 else labels[0], "name": name}
            volume = None if size is None else voxels * size / 1000
            rows.append(row | {"voxels": voxels, "volume_ml": volume, "mean": mean, "std": std})
        return rows

    def format_count(self, voxels: int) -> str:
        """Format a number of voxels, or of pixels in 2D."""
        return f"{voxels:,} {'voxels' if self.image.flat_axis is None else 'pixels'}"

    def size_of(self, voxels: int) -> tuple[float, str] | None:
        """Return the volume of some voxels, or their area in 2D, and its unit, if that is known."""
        geometry, is_volume = self.image.geometry, self.image.flat_axis is None
        unit = "µm" if geometry and (geometry.millimetres or 1) < 1 else "mm"
        if (size := self.image.voxel_size(unit)) is None:
            return None
        if is_volume and unit == "mm":
            return voxels * size / 1000, "ml"
        return voxels * size, f"{unit}{'³' if is_volume else '²'}"

    def format_size(self, voxels: int) -> str | None:
        """Format the volume of some voxels, or their area in 2D. None if the spacing is unknown."""
        if (found := self.size_of(voxels)) is None:
            return None
        size, unit = found
        return f"{size:,.{6 if unit == 'ml' else 7}g} {unit}"
