"""Measures and selects the connected components of a mask, for the steps that clean labels."""

from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.device import Device, default_device
from ..files.labels import counts_in
from ..host.sources import upload
from ..labelling.interface import label
from ..labelling.stream import slab_voxels


def component_sizes(labels: Array, connectivity: int, device: Device) -> tuple[Array, Array]:
    """Return the numbered components of a mask or label map, and the voxels of each number.

    Index 0 of the sizes counts the background.
    """
    components, count = label(labels, connectivity, device=device)
    return components, counts_in(components, count)


def largest_component(mask: Array, connectivity: int, device: Device) -> Array:
    """Return the mask of the largest component, or of the first in C order among equals.

    It is all False if the mask is.
    """
    components, sizes = component_sizes(np.asarray(mask, bool), connectivity, device)
    if len(sizes) == 1:
        return np.zeros(mask.shape, bool)
    return np.asarray(components == 1 + int(sizes[1:].argmax()))


def with_holes_filled(mask: Array, device: Device | None) -> Array:
    """Return a mask with its holes filled: the background not face-connected to the border."""
    device, inside = device or default_device(), (slice(1, -1),) * mask.ndim
    # In a frame of background, the first component is all that connects to the border.
    background = np.ones([size + 2 for size in mask.shape], bool)
    np.logical_not(mask, out=background[inside])
    # On the device, the comparison leaves a quarter of the bytes to download.
    fits = background.size <= slab_voxels(background.dtype, device)
    source: Any = upload(background, device) if fits else background
    return np.asarray(label(source, device=device)[0] != 1)[inside]
