"""Brings the volumes that a `Segmenter` returns back to the scan's axes and geometry."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..files.stack import Stack
from ..transforms.inverse import Inverse
from ..transforms.sample import Sample
from .segmenter import Coarse

# A scan and its labels, on one grid.
Pair = tuple[Stack, Stack]


def on_both_grids(sample: Sample, labels: Array, coarse: Coarse) -> tuple[Pair, Pair]:
    """Return the scan and its labels as images: on the scan's grid, and on the models'."""
    inverse, steps = sample.inverse, np.divide(coarse.spacing, sample.spacing)
    assert inverse is not None
    on_coarse_grid = _placed(inverse, coarse.scan, steps), _placed(inverse, coarse.labels, steps)
    return (inverse.image, _placed(inverse, labels)), on_coarse_grid


def _placed(inverse: Inverse, volume: Array, steps: Array | None = None) -> Stack:
    """Return a volume along S, A and R as an image with the scan's axes.

    With `steps`, its voxels are so many times as long as the scan's, and it starts where that does.
    """
    turn, scan = inverse.reorientation, inverse.image
    image = replace(scan, array=turn.undo(volume[np.newaxis, np.newaxis]))
    if steps is None or scan.geometry is None:
        return image
    own, firsts = [1.0] * 3, [0.0] * 3
    for turned, axis in enumerate(turn.axes):
        own[axis] = steps[turned]
        if turned in turn.flipped:
            firsts[axis] = scan.size[axis] - 1 - (image.size[axis] - 1) * own[axis]
    return image.with_geometry(scan.geometry.regridded(own, firsts))
