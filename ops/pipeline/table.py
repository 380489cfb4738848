"""Counts the voxels of each label, and measures their volume and the scan's values within them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.arrays import Array, copy_into
from ..core.splitting import Shape
from ..files.stack import Stack

MAX_LABEL = 2**16 - 1
# Counting takes eight bytes for each voxel, and is fastest if those stay in the cache.
VOXELS_AT_ONCE = 2**16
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
        if array.dtype.kind not in "iub" or image.channels > 1 or array.min(initial=0) < 0:
            return None
        if (highest := int(array.max(initial=0))) > MAX_LABEL:
            return None
        named = {label for labels in names.values() for label in labels}
        counts = np.zeros(max(highest, *named, 0) + 1, np.int64)
        for part in _in_parts([array], [np.intp]):
            counts += np.bincount(part, minlength=len(counts))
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

    def rows(self, scan: Stack) -> list[dict[str, Any]]:
        """Return a row for each region but the background, as `Result.table` documents it."""
        size = self._voxel_size("mm") if self.image.flat_axis is None else None
        moments = self._moments(scan.array[:, :1]) if scan.size == self.image.size else None
        rows = []
        for labels, name, voxels in (each for each in self.regions if any(each.labels)):
            mean = std = None
            if moments and moments[0][own := [*{*labels}]].any():
                counts, means, squares = (each[own] for each in moments)
                mean = float(counts @ means / counts.sum())
                std = float(np.sqrt((squares.sum() + counts @ (means - mean) ** 2) / counts.sum()))
            row = {"label": labels if len(labels) > 1 else labels[0], "name": name}
            volume = None if size is None else voxels * size / 1000
            rows.append(row | {"voxels": voxels, "volume_ml": volume, "mean": mean, "std": std})
        return rows

    def format_count(self, voxels: int) -> str:
        """Format a number of voxels, or of pixels in 2D."""
        return f"{voxels:,} {'voxels' if self.image.flat_axis is None else 'pixels'}"

    def format_size(self, voxels: int) -> str | None:
        """Format the volume of some voxels, or their area in 2D. None if the spacing is unknown."""
        geometry, is_volume = self.image.geometry, self.image.flat_axis is None
        unit = "µm" if geometry and (geometry.millimetres or 1) < 1 else "mm"
        if (size := self._voxel_size(unit)) is None:
            return None
        if is_volume and unit == "mm":
            return f"{voxels * size / 1000:,.6g} ml"
        return f"{voxels * size:,.7g} {unit}{'³' if is_volume else '²'}"

    def _voxel_size(self, unit: str) -> float | None:
        """Return a voxel's volume or a pixel's area, or None if the spacing is not known."""
        image, geometry = self.image, self.image.geometry
        if not (geometry and geometry.millimetres) or image.has_two_spacings:
            return None
        if image.flat_axis is None and not geometry.knows_depth:
            return None
        edges = geometry.in_unit(unit).affine[:3, image.spatial_axes]
        return float(np.sqrt(np.linalg.det(edges.T @ edges)))  # The axes may be oblique.

    def _moments(self, values: Array) -> tuple[Array, Array, Array]:
        """Return for each label the count of its values, their mean, and their squared deviations.

        NaN is left out, by giving it a label past the last.
        """
        # In the values' order in memory, the two are several times as fast to go through.
        labels = np.empty_like(values, np.min_scalar_type(len(self.counts)))
        copy_into(labels, self.image.array)
        counts, size = np.append(self.counts, 0), len(self.counts) + 1
        if values.dtype.kind == "f":
            counts -= np.bincount(labels[is_nan := np.isnan(values)], minlength=size)
            labels[is_nan] = size - 1
        sums, squares = np.zeros((2, size))
        for own, part in _in_parts([labels, values], [np.intp, np.float64]):
            sums += np.bincount(own, part, size)
        means = sums / np.maximum(counts, 1)
        for own, part in _in_parts([labels, values], [np.intp, np.float64]):
            squares += np.bincount(own, np.square(part - means[own]), size)
        return counts, means, squares


def _in_parts(arrays: list[Array], types: list[Any]) -> Iterator[Any]:
    """Iterate over matching flat parts of arrays, converted to `types`, in any order."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    return np.nditer(arrays, flags, op_dtypes=types, casting="unsafe", buffersize=VOXELS_AT_ONCE)
