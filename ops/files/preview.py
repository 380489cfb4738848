"""Draws a scan with its result, to show at a glance whether the result is right."""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.splitting import ceil_div
from ..streaming.blocks import in_memory, is_lazy
from .geometry import Geometry
from .labels import colour_of
from .orientation import Reorientation
from .stack import Stack

LONGEST_SIDE = 512
GAP = 8
OPACITY = 0.45
# The percentiles that are drawn as black and as white.
PERCENTILES = (0.5, 99.5)
# Slices are drawn with the head up, and the patient's right on the left, as radiologists do.
UPRIGHT = "IPL"
# Objects that come within about so many pixels of each other are neighbours.
NEAR = 6
OBJECT_COLOURS = 8


def preview(scan: Stack, result: Stack, has_objects: bool = False) -> Stack:
    """Draw three orthogonal slices of a scan's first frame, or the only slice of a 2D image.

    Labels are drawn over the slices in colour. Any other result is drawn below them. Numbered
    objects get a few colours, of which neighbours have different ones.
    """
    scan, result = _thinned(scan), _thinned(result)
    own = scan.orientation
    turn = Reorientation.between(own, UPRIGHT) if own else Reorientation()
    below, above = (turn.apply(each.array)[0] for each in (scan, result))
    if scan.is_medical and scan.array.dtype != np.uint8:  # Such channels are not colours.
        below = below[:1]
    spacing = scan.geometry.spacing[[*turn.axes]] if scan.geometry else np.ones(3)
    extent = spacing * below.shape[1:]
    is_labels = above.dtype.kind != "f" and len(above) == 1
    cuts = [axis for axis in range(3) if below.shape[1 + axis] == 1][:1] or [0, 1, 2]
    shown = extent if len(cuts) == 3 else np.delete(extent, cuts)
    pixels = np.maximum(np.rint(extent * LONGEST_SIDE / shown.max()), 1).astype(int)
    # Colouring a small scan's slices before they are enlarged gives the same pixels sooner.
    coloured = np.minimum(pixels, below.shape[1:]) if below.shape[1:] == above.shape[1:] else pixels
    shares, columns = _fullest(above[0]) if is_labels else [0.5] * 3, []
    for axis in cuts:
        grey, cut = (
            _slice(x, axis, shares[axis], np.delete(coloured, axis)) for x in (below, above)
        )
        grey = _as_rgb(grey, below)
        parts = [_overlaid(grey, cut[0], has_objects)] if is_labels else [grey, _as_rgb(cut, above)]
        in_bytes = (np.rint(255 * part.astype(np.float64)).astype(np.uint8) for part in parts)
        columns.append(np.hstack([_resized(part, np.delete(pixels, axis)) for part in in_bytes]))
    height, width = max(x.shape[1] for x in columns), sum(x.shape[2] + GAP for x in columns) - GAP
    sheet, left = np.zeros((3, height, width), np.uint8), 0
    for column in columns:
        top = (height - column.shape[1]) // 2
        sheet[:, top : top + column.shape[1], left : left + column.shape[2]] = column
        left += column.shape[2] + GAP
    return Stack(sheet[np.newaxis, :, np.newaxis], file_axes="YXC", flat_axis=0)


def _thinned(image: Stack) -> Stack:
    """Read a lazy image's first frame, with no more voxels than a picture needs."""
    if not is_lazy(image.array):
        return image
    longest = 2 * LONGEST_SIDE if 1 in image.size else LONGEST_SIDE // 2
    steps = [ceil_div(size, longest) for size in image.size]
    array = in_memory(image.array[:1, :, :: steps[0], :: steps[1], :: steps[2]])
    geometry = (image.geometry or Geometry.of_picture()).regridded(steps, [0] * 3)
    return replace(image, array=array, geometry=geometry)


def _fullest(labels: Array) -> list[float]:
    """Return the position, from 0 to 1 along each axis, of the slice with most labelled voxels.

    Among equal slices the middle one is taken.
    """
    is_labelled, shares = labels != 0, []
    # Two passes in a narrow type, where `count_nonzero` would make three in 64 bits.
    down, across = (is_labelled.sum(a, np.min_scalar_type(labels.shape[a])) for a in (0, 2))
    for counts in across.sum(1), down.sum(1), down.sum(0):
        fullest = np.flatnonzero(counts == counts.max())
        shares.append(float((fullest[len(fullest) // 2] + 0.5) / len(counts)))
    return shares


def _slice(volume: Array, axis: int, share: float, size: Array) -> Array:
    """Cut the slice at the fraction `share` of `axis`, as (channels, rows, columns) of `size`."""
    plane = volume[(slice(None),) * (1 + axis) + (int(share * volume.shape[1 + axis]),)]
    return _resized(plane, size)


def _resized(plane: Array, size: Array) -> Array:
    """Resize (channels, rows, columns) to `size`, by the nearest pixels."""
    rows, columns = (
        ((np.arange(n) + 0.5) * own / n).astype(int)
        for n, own in zip(size, plane.shape[1:], strict=True)
    )
    return np.asarray(plane[:, rows][:, :, columns])


def _as_rgb(plane: Array, volume: Array) -> Array:
    """Scale a slice to RGB from 0 to 1, with one contrast for all slices of `volume`."""
    channels = 3 if len(plane) == 3 else 1
    sparse = volume[(slice(channels), *(slice(None, None, n // 64 + 1) for n in volume.shape[1:]))]
    finite = sparse[np.isfinite(sparse)].astype(np.float32)
    low, high = np.percentile(finite, PERCENTILES) if finite.size else (0, 1)
    shades = np.nan_to_num((plane[:channels].astype(np.float32) - low) / (high - low or 1))
    return np.asarray(np.broadcast_to(shades.clip(0, 1), (3, *plane.shape[1:])))


def _overlaid(picture: Array, labels: Array, has_objects: bool) -> Array:
    present, places = np.unique(labels, return_inverse=True)
    places = places.reshape(labels.shape)
    if has_objects:
        present = _colours_apart(np.where(labels != 0, places, -1), len(present))
    colours = np.array([colour_of(int(label)) for label in present]) / 255
    painted = np.moveaxis(colours[places], -1, 0)
    return np.where(labels != 0, (1 - OPACITY) * picture + OPACITY * painted, picture)


def _colours_apart(objects: Array, count: int) -> Array:
    """Give each of a slice's objects, 0 to before `count`, a colour that its neighbours lack."""
    neighbours, (height, width) = defaultdict(set), objects.shape
    padded = np.pad(objects, NEAR, constant_values=-1)
    for down, across in itertools.product(range(NEAR, 2 * NEAR + 1), range(2 * NEAR + 1)):
        others = padded[down : down + height, across : across + width]
        is_pair = (objects >= 0) & (others >= 0) & (objects != others)
        for pair in np.unique(objects[is_pair] * count + others[is_pair]).tolist():
            earlier, later = sorted(divmod(pair, count))
            neighbours[later].add(earlier)
    colours: list[int] = []
    for number in range(count):
        taken = {colours[other] for other in neighbours[number]}
        choices = [(number + turn) % OBJECT_COLOURS + 1 for turn in range(OBJECT_COLOURS)]
        colours.append(next((each for each in choices if each not in taken), choices[0]))
    return np.array(colours)
