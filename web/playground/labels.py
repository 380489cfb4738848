"""Prepares a segmentation for the page: the labels to draw over the scan, and a table of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgpu_ops.files.labels import COLOURS, colour_of, default_name
from wgpu_ops.pipeline.prediction import Prediction
from wgpu_ops.pipeline.table import LabelTable, Region

from .replies import MAX_CHANNELS_SHOWN, Array, Reply, view_in_place, view_of


def overlay(output: Prediction) -> Reply | None:
    """Return the labels as numbers of colours, with each number's colour, label and place.

    The result is None if they cannot be drawn over the scan.
    """
    image, scan = output.image, output.scan.image
    if not (image and scan and (image.size == scan.size or (image.is_medical and image.geometry))):
        return None
    numbers, labels = _colour_numbers(image.array[0, 0])
    own: Reply = {
        "view": view_in_place(numbers, image.geometry if image.is_medical else None),
        "labels": labels,
        "colours": [colour_of(label) for label in labels or range(1, COLOURS + 1)],
        "places": _places(numbers),
    }
    if not image.is_medical:  # Only the model has told which of the array's axes are of space.
        own["channels"] = [view_of(each) for each in scan.array[0, :MAX_CHANNELS_SHOWN]]
    return own


def listed(output: Prediction, rows: Sequence[dict[str, Any]]) -> Reply:
    """Return a row for each label that is found, and notes. `rows` are `Result.table`'s."""
    table, notes = output.count_labels(), []
    if not output.array.any():
        notes.append("It found nothing but background.")
    elif output.objects:
        notes.append(f"It found {sum(output.objects.counts):,} objects, which the table lists.")
    elif not table:
        notes.append("Nothing is measured: that takes one channel of labels from 0 to 65,535.")
    if not table:
        return {"rows": [], "notes": notes}
    if table.image.frames > 1:
        notes.append(f"These are sums over all {table.image.frames} frames.")
    if table.unlisted:
        notes.append(f"{table.unlisted:,} more labels are not listed.")
    measures = {row["label"]: row for row in rows if "frame" not in row}
    regions = (each for each in table.listed if any(each.labels))
    return {"rows": [_row(each, table, measures) for each in regions], "notes": notes}


def _row(region: Region, table: LabelTable, measures: dict[object, dict[str, Any]]) -> Reply:
    labels = region.labels
    own = measures.get(labels if len(labels) > 1 else labels[0], {})
    size, unit = table.size_of(region.voxels) or (None, None)
    return {
        "labels": labels,
        "name": region.name or default_name(labels[0]),
        "count": table.format_count(region.voxels),
        "size": size,
        "unit": unit,
        "mean": own.get("mean"),
        "std": own.get("std"),
    }


def _colour_numbers(labels: Array) -> tuple[Array, list[int] | None]:
    """Return each voxel's colour number, with 0 for background, and the label of each from 1 on.

    With more labels than colours, several share a number, and the list is None.
    """
    if labels.dtype == np.uint8:
        return labels, [*range(1, COLOURS + 1)]
    present = np.unique(labels[labels != 0])
    if len(present) > COLOURS or labels.dtype.kind == "f":
        return np.where(labels == 0, 0, (labels - 1) % COLOURS + 1).astype(np.uint8), None
    numbers = np.where(labels == 0, 0, np.searchsorted(present, labels) + 1)
    return numbers.astype(np.uint8), present.tolist()


def _places(numbers: Array) -> list[Reply]:
    """Return a voxel of each number, the commonest first: near the middle of its largest slice."""
    axis = int(np.argmax(np.abs(numbers.strides)))
    slices = np.moveaxis(numbers, axis, 0)
    counts = np.array([np.bincount(each.ravel("K"), minlength=COLOURS + 1) for each in slices])
    totals, places = counts.sum(0), []
    for number in sorted(np.flatnonzero(totals[1:]) + 1, key=lambda each: -totals[each]):
        largest = np.flatnonzero(counts[:, number] == counts[:, number].max())
        voxels = np.argwhere(slices[at := largest[len(largest) // 2]] == number)
        middle = voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()]
        places.append({"number": int(number), "voxel": np.insert(middle, axis, at).tolist()})
    return places
