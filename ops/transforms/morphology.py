"""Grows and shrinks masks on the GPU, and finds their bounding boxes."""

import numpy as np

from ..conv.correlate import correlate
from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Box, Shape


def bounding_box(mask: Array, margins: Shape) -> Box | None:
    """Return the box around a 3D mask with a margin along each axis, or None if it is empty."""
    if not (rows := np.asarray(mask.any(2))).any():
        return None
    box, along = [], map(np.asarray, (rows.any(1), rows.any(0), mask.any((0, 1))))
    for occupied, margin in zip(along, margins, strict=True):
        first, last = np.flatnonzero(occupied)[[0, -1]].tolist()
        box.append(slice(max(first - margin, 0), min(last + 1 + margin, len(occupied))))
    return tuple(box)


def diamond(radius: int) -> Array:
    """Return the structure of the voxels within `radius` steps of its centre, across faces."""
    return np.asarray(np.abs(np.indices([2 * radius + 1] * 3) - radius).sum(0) <= radius)


def dilated(mask: Array, structure: Array, device: Device) -> Array:
    """Return a mask with `structure` laid on each of its voxels, centred on index `size // 2`."""
    odd = np.pad(structure, [(0, 1 - size % 2) for size in structure.shape])  # to keep its centre
    return _covered(mask, np.flip(odd), device) > 0.5


def eroded(mask: Array, structure: Array, device: Device) -> Array:
    """Return the voxels at which all of `structure` lies within the mask and the volume."""
    return _covered(mask, structure, device) > np.count_nonzero(structure) - 0.5


def _covered(mask: Array, structure: Array, device: Device) -> Array:
    """Count the mask's voxels under the structure at each place."""
    return np.asarray(correlate(mask.view(np.uint8), structure, "constant", device=device))
