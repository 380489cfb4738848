"""Measures each class as TotalSegmentator's `statistics.json` gives it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..files.labels import labels_in
from ..files.masks import Masks
from ..files.stack import Stack
from ..pipeline.moments import moments_of

# A class within so many voxels of a face is taken to be cut off.
BORDER = 3
DECIMALS = 5
NOTHING = {"volume": 0.0, "intensity": 0.0}
NO_EXTRAS = {
    "n_voxels": 0,
    **dict.fromkeys(("intensity_std", "intensity_min", "intensity_max"), 0.0),
    **dict.fromkeys(("centroid_vox", "bbox_vox")),
}


@dataclass(frozen=True)
class Statistics:
    """What to measure.

    Attributes:
        include_incomplete: Whether classes that the scan cuts off are measured too.
        aggregation: "mean" or "median", for the intensity.
        extra: Whether to add the spread of the values, and the centre and box of the voxels.
    """

    include_incomplete: bool = False
    aggregation: str = "mean"
    extra: bool = False

    def of(
        self, scan: Stack, labels: Stack, names: Mapping[int, str], device: Device
    ) -> dict[str, dict[str, Any]]:
        """Return each class's volume in mm³ and intensity, of the scan's values cut to integers."""
        assert labels.geometry is not None
        values = np.trunc(scan.array) if scan.array.dtype.kind == "f" else scan.array
        counts, means, squares = moments_of(values, labels.array, max(names) + 1, device)
        voxel = abs(np.linalg.det(labels.geometry.in_unit("mm").affine))
        cut_off = set() if self.include_incomplete else _at_the_border(labels.array[0, 0])
        masks = Masks(labels) if self.extra or self.aggregation == "median" else None
        measures = {}
        for label, name in names.items():
            own = measures[name] = NOTHING | (NO_EXTRAS if self.extra else {})
            if label in cut_off or not (count := int(counts[label])):
                continue
            own["volume"], own["intensity"] = float(count * voxel), _rounded(means[label])
            if masks:
                inside = values[0, 0][voxels := masks.voxels_of(label)]
            if self.aggregation == "median":
                own["intensity"] = _rounded(np.median(inside))
            if self.extra:
                own["n_voxels"] = count
                own["intensity_std"] = _rounded(np.sqrt(squares[label] / count))
                own["intensity_min"], own["intensity_max"] = map(
                    float, (inside.min(), inside.max())
                )
                own["centroid_vox"] = [round(float(each.mean()), 2) for each in voxels]
                own["bbox_vox"] = [[int(each.min()), int(each.max())] for each in voxels]
        return measures


def _at_the_border(labels: Array) -> set[int]:
    sides = (np.moveaxis(labels, axis, 0) for axis in range(3))
    return {label for x in sides for face in (x[:BORDER], x[-BORDER:]) for label in labels_in(face)}


def _rounded(number: Any) -> float:
    return round(float(number), DECIMALS)
