"""Prepares a segmentation for the page: the labels to draw over the scan, and a table of them."""

import numpy as np

from wgpu_ops.files.geometry import Geometry
from wgpu_ops.files.labels import COLOURS, colour_of
from wgpu_ops.files.stack import Stored
from wgpu_ops.pipeline.prediction import Prediction
from wgpu_ops.pipeline.table import LabelTable, Region

from .replies import Array, PlainError, Reply, view_of


def shown(output: Prediction, table: LabelTable | None) -> Reply:
    """Return the overlay, colours, table rows and notes that show a segmentation."""
    image, scan = output.image, output.scan.image
    notes, reply = [], dict[str, Reply | None](labels=None)
    if table and table.image.frames > 1:
        notes.append(f"These are sums over all {table.image.frames} frames.")
    if table and table.unlisted:
        notes.append(f"{table.unlisted:,} more labels are not listed.")
    if not output.array.any():
        notes.append("It found nothing but background.")
    elif not table:
        notes.append("Nothing is measured: that takes one channel of labels from 0 to 65,535.")

    numbers, number_of = _colour_numbers(image.array[0, 0] if image else output.array)
    if image and image.is_medical and image.geometry:
        reply["labels"] = view_in_place(numbers, image.geometry)
    elif image and scan and image.size == scan.size:
        # Only the model has told which axes of a plain array are those of space.
        reply |= {"labels": view_of(numbers), "scan": view_of(scan.array[0, 0])}
    else:
        notes.append("The labels have another shape than the scan, so they are not drawn.")
    regions = [each for each in table.listed if any(each.labels)] if table else []
    label_of = {number: label for label, number in number_of.items()}
    return reply | {
        "colours": [colour_of(int(label_of.get(n, n))) for n in range(1, COLOURS + 1)],
        "repeatsColours": len(number_of) > COLOURS,
        "rows": [_row(each, table, number_of) for each in regions],
        "notes": notes,
    }


def first_volume(image: Stored) -> Array:
    """Return the first frame and channel of an image, as a 3D array.

    A scan has its frames and channels last, and a .npy has them first.
    """
    array: Array = image.array
    if array.ndim < 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise PlainError(
            f"{image.header.name} is no image: it holds {array.dtype} of shape {array.shape}."
        )
    first = (0,) * (array.ndim - 3)
    if image.header.is_medical:
        return np.atleast_3d(array.T[first].T)
    return array[first] if array.ndim > 2 else array[np.newaxis]


def view_in_place(volume: Array, geometry: Geometry | None) -> Reply:
    """Return a volume for the viewer, placed by its geometry if it has one."""
    return view_of(volume, geometry.affine, geometry.is_anatomical) if geometry else view_of(volume)


def _colour_numbers(labels: Array) -> tuple[Array, dict[int, int]]:
    """Return each voxel's colour number, with 0 for background, and each label's number."""
    if labels.dtype == np.uint8:
        return labels, {label: label for label in range(1, COLOURS + 1)}
    present = np.unique(labels[labels != 0])
    if len(present) > COLOURS:  # Then labels share a number if they share a colour.
        numbers = np.where(labels == 0, 0, (labels - 1) % COLOURS + 1).astype(np.uint8)
        return numbers, {x: int(x - 1) % COLOURS + 1 for x in present[: COLOURS + 1].tolist()}
    numbers = np.where(labels == 0, 0, np.searchsorted(present, labels) + 1)
    return numbers.astype(np.uint8), {label: n for n, label in enumerate(present.tolist(), 1)}


def _row(region: Region, table: LabelTable, number_of: dict[int, int]) -> Reply:
    return {
        "labels": region.labels,
        "numbers": [number_of[label] for label in region.labels if label in number_of],
        "name": region.name,
        "count": table.format_count(region.voxels),
        "size": table.format_size(region.voxels),
    }
