"""Prepares a segmentation for the page: the labels to draw over the scan, and a table of them."""

import re
from pathlib import Path

import numpy as np

from wgpu_ops.files import formats
from wgpu_ops.files.image import Image
from wgpu_ops.files.preview import colour_of

from .replies import Array, PlainError, Reply, view_of

# A label's line in the commands' output: "  label 1+2, tumour: 1,200 voxels, 4.05 ml".
LABEL = re.compile(r"^  label ([\d+]+)(?:, (.*))?: ([\d,]+ (?:voxels|pixels))(?:, (.*))?\n", re.M)
# The commands' other lines about the labels, and the page's wording of each.
NOTES = {
    re.compile(r"^  in all (\d+) frames:\n", re.M): "These are sums over all {} frames.",
    re.compile(r"^  and ([\d,]+) more labels\n", re.M): "{} more labels are not listed.",
}
COLOURS = 255


def shown(path: Path, scan: Path, printed: str) -> Reply:
    """Return the overlay, colours, table rows and notes that show a segmentation.

    `path` is the file of labels, and `printed` is the command's output, from which the table comes.
    """
    image = formats.read(path)
    volume, reply = first_volume(path, image), {}
    reported, printed = LABEL.findall(printed), LABEL.sub("", printed)
    notes = [text.format(n) for line, text in NOTES.items() for n in line.findall(printed)]
    for line in NOTES:
        printed = line.sub("", printed)
    if not image.array.any():
        notes.append("It found nothing but background.")
    elif not reported:
        notes.append("Nothing is measured: that takes one channel of labels from 0 to 65,535.")

    is_drawn = image.is_scan and formats.kind_of(scan) != "npy"
    if not is_drawn and (pair := _alike(formats.read(scan).array, image.array)):
        below, volume = (first_volume(path, Image(each)) for each in pair)
        is_drawn, image, reply = True, Image(volume), {"scan": view_of(below)}
    if not is_drawn:
        notes.append("The labels have another shape than the scan, so they are not drawn.")

    numbers, number_of = _colour_numbers(volume)
    return reply | {
        "labels": view_in_place(numbers, image) if is_drawn else None,
        "colours": [[round(255 * x) for x in colour_of(n + 1)] for n in range(COLOURS)],
        "repeatsColours": len(number_of) > COLOURS,
        "rows": [_row(each, number_of) for each in reported if each[0] != "0"],
        "notes": notes,
        "printed": printed,
    }


def first_volume(path: Path, image: Image) -> Array:
    """Return the first frame and channel of an image, as a 3D array.

    A scan has its frames and channels last, and a .npy has them first.
    """
    array = image.array
    if array.ndim < 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise PlainError(f"{path} is no image: it holds {array.dtype} of shape {array.shape}.")
    first = (0,) * (array.ndim - 3)
    volume: Array = array[(..., *first)] if image.is_scan else array[first]
    return volume[np.newaxis] if volume.ndim == 2 else volume


def view_in_place(volume: Array, image: Image) -> Reply:
    """Return a volume for the viewer, placed by the geometry of `image` if it has one."""
    if image.geometry is None:
        return view_of(volume)
    return view_of(volume, image.geometry.affine, image.geometry.is_anatomical)


def _alike(scan: Array, labels: Array) -> tuple[Array, Array] | None:
    """Return the scan, or its first channel, and the labels in one shape, or None if none fits.

    Only the labels' shape tells which axis of a plain array holds channels.
    """
    if scan.shape != labels.shape:
        scan, labels = scan.squeeze(), labels.squeeze()
    channels = (np.moveaxis(scan, axis, 0)[0] for axis in range(scan.ndim))
    fitting = (each for each in (scan, *channels) if each.shape == labels.shape and each.ndim > 1)
    return next(((each, labels) for each in fitting), None)


def _colour_numbers(labels: Array) -> tuple[Array, dict[int, int]]:
    """Return each voxel's colour number, with 0 for background, and each label's number."""
    if labels.dtype == np.uint8:
        return labels, {label: label for label in range(1, COLOURS + 1)}
    present = np.unique(labels[labels != 0])
    numbers = np.where(labels == 0, 0, np.searchsorted(present, labels) % COLOURS + 1)
    first = enumerate(present[: COLOURS + 1].tolist())
    return numbers.astype(np.uint8), {label: rank % COLOURS + 1 for rank, label in first}


def _row(reported: tuple[str, ...], number_of: dict[int, int]) -> Reply:
    listed, name, count, size = reported
    labels = [*map(int, listed.split("+"))]
    numbers = [number_of[label] for label in labels if label in number_of]
    return {"labels": labels, "numbers": numbers, "name": name, "count": count, "size": size}
