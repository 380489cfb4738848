"""Postprocesses labels as TotalSegmentator does. Axes are S, A and R, and spacings are in mm."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..files.labels import labels_in
from ..transforms.components import component_sizes, largest_component
from ..transforms.morphology import bounding_box, diamond, dilated, eroded
from .tasks import task_named

Spacing = Sequence[float]
# A step that returns cleaned labels, given them and their spacing.
Cleaning = Callable[[Array, Spacing, Device], Array]

# Voxels are connected across their faces.
FACES = 1
TRUNK, EXTREMITIES = 1, 2
# In cubic millimetres.
SMALL_EXTREMITY, LEAST_VERTEBRA = 50_000, 100
# The vertebrae that the model was trained on had been shrunk by this many millimetres.
SHRINKAGE = 3
# The skin is the outermost layers of the body with these Hounsfield units, without its crumbs.
SKIN_LAYERS, SKIN_DENSITY, CRUMB_VOXELS = 3, (-200, 250), 5
# A larger structure takes longer than several small ones in turn.
MAX_RADIUS = 2


def remove_small_blobs(volume: float, labels: Array, spacing: Spacing, device: Device) -> Array:
    """Drop each label's components of at most `volume` cubic millimetres."""
    components, sizes = component_sizes(labels, FACES, device)
    return np.asarray(labels * (sizes > volume / math.prod(spacing))[components])


def clean_body(labels: Array, spacing: Spacing, device: Device) -> Array:
    """Keep the largest trunk, and drop the small components of the extremities."""
    limbs = remove_small_blobs(SMALL_EXTREMITY, labels == EXTREMITIES, spacing, device)
    trunk = largest_component(labels == TRUNK, FACES, device)
    return np.asarray(labels * (trunk | limbs))


def clean_vertebrae(labels: Array, spacing: Spacing, device: Device) -> Array:
    """Renumber the vertebral bodies if any has several labels, and give them their full size."""
    if any(_touch(labels, axis) for axis in range(3)):
        labels = _renumbered(labels, spacing, device)
    return grown(labels, SHRINKAGE, spacing, device)


def grown(labels: Array, millimetres: float, spacing: Spacing, device: Device) -> Array:
    """Grow each label into the background by a ball. Where two meet, the lower wins."""
    radii = [np.float32(millimetres) / np.float32(step) for step in spacing]
    # Where a radius is a fraction, TotalSegmentator's ball is off its centre, and so is this.
    offsets = np.ix_(*(np.arange(math.ceil(2 * radius + 1)) - float(radius) for radius in radii))
    ball = np.asarray(sum(x**2 / float(r) ** 2 for x, r in zip(offsets, radii, strict=True)) <= 1)
    result = labels.copy()
    for label in filter(None, labels_in(labels)):
        box = bounding_box(mask := labels == label, ball.shape) or ()
        np.copyto(result[box], label, where=dilated(mask[box], ball, device) & (result[box] == 0))
    return result


def widened(mask: Array, steps: int, device: Device) -> Array:
    """Return a mask with all voxels that are within so many steps of it, across faces."""
    result = mask.copy()
    if box := bounding_box(mask, (steps,) * 3):
        for done in range(0, steps, MAX_RADIUS):
            result[box] = dilated(result[box], diamond(min(steps - done, MAX_RADIUS)), device)
    return result


def skin_of(body: Array, scan: Array, device: Device) -> Array:
    """Return the mask of the skin, given that of the body and a CT."""
    outer, (lowest, highest) = widened(body, 1, device), SKIN_DENSITY
    shell = outer & ~eroded(outer, diamond(SKIN_LAYERS), device)
    skin = shell & (scan > lowest) & (scan < highest)
    return remove_small_blobs(CRUMB_VOXELS, skin, (1, 1, 1), device)


def _touch(labels: Array, axis: int) -> bool:
    """Return whether two different labels are neighbours along an axis."""
    along = np.moveaxis(labels, axis, 0)
    return bool(np.any((along[1:] != along[:-1]) & (along[1:] > 0) & (along[:-1] > 0)))


def _renumbered(labels: Array, spacing: Spacing, device: Device) -> Array:
    """Relabel the vertebral bodies so that each has one label, in anatomical order.

    Counting starts at the lowest body, or at the top if the scan shows C1 but not L5.
    """
    task = task_named("vertebrae_pp")
    first, last = task.labels_of(["vertebrae_C1", "vertebrae_L5"])
    # Along R, A and S, TotalSegmentator's order of the bodies decides between equal heights.
    components, sizes = component_sizes((labels > 0).T, FACES, device)
    places = np.nonzero(components)
    bodies = np.flatnonzero(sizes[1:] * math.prod(spacing) >= LEAST_VERTEBRA) + 1
    heights = np.bincount(components[places], places[2])[bodies] / sizes[bodies]
    present = labels.T[places][np.isin(components[places], bodies)]
    if first in present and last not in present:
        order, numbers = np.argsort(-heights, kind="stable"), range(first, last + 1)
    else:
        order, numbers = np.argsort(heights, kind="stable"), range(present.max(initial=0), 0, -1)
    table = np.zeros(len(sizes), np.uint8)
    table[bodies[order][: len(numbers)]] = numbers[: len(bodies)]
    return np.ascontiguousarray(table[components].T)
