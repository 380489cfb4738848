"""Measures each numbered object of a result: its size, centre, bounding box and mean values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Box
from ..files.labels import default_name
from ..files.stack import Stack
from ..streaming.blocks import in_blocks
from ..transforms.instances import Objects


class _Measures(NamedTuple):
    """Figures of some objects, which are along the last axis.

    Attributes:
        labels: The objects' numbers.
        sums: The number of voxels, the sums of their three coordinates, and for each channel the
            sum of its values and their count.
        starts: The lowest coordinate along each axis.
        stops: The highest one plus 1, and then the class.
    """

    labels: Array
    sums: Array
    starts: Array
    stops: Array


def object_columns(
    image: Stack, objects: Objects, scan: Stack, names: Mapping[int, str]
) -> Iterator[dict[str, list[Any]]]:
    """Yield the columns of `Result.table` for each frame's objects. `names` are the classes'."""
    letters = "xyz" if image.is_medical else "zyx"
    axes = {letters[axis]: axis for axis in image.spatial_axes}
    unit = image.geometry.unit if image.geometry else None
    size = image.voxel_size(unit) if unit else None
    unit = None if size is None else f"{unit}{'²' if len(axes) == 2 else '³'}"
    for frame, highest in enumerate(objects.counts):
        values = scan.array[frame] if scan.size == image.size else np.empty((0, *image.size))
        classes = [] if objects.classes is None else [objects.classes[frame, 0]]
        labels, sums, starts, stops = _measured(highest, image.array[frame, 0], values, *classes)
        count = len(labels)
        voxels, means = sums[0].astype(np.int64), _means(sums[4::2], sums[5::2])
        columns: dict[str, Any] = {"frame": [frame] * count} if image.frames > 1 else {}
        columns["label"] = labels.tolist()
        if classes:
            columns["name"] = [names.get(n) or default_name(n) for n in stops[3].tolist()]
        columns["voxels"] = voxels.tolist()
        columns["size"] = [None] * count if size is None else (voxels * size).tolist()
        columns["unit"] = [unit] * count
        for title, figures in ("centre", sums[1:] / voxels), ("start", starts), ("stop", stops):
            columns |= {f"{title}_{letter}": figures[at].tolist() for letter, at in axes.items()}
        titles = _mean_columns(scan)
        columns |= dict(zip(titles, means or [[None] * count] * len(titles), strict=True))
        yield columns


def _means(sums: Array, counts: Array) -> list[list[float | None]]:
    return [*np.where(counts > 0, sums / np.maximum(counts, 1), np.array(None)).tolist()]


def _mean_columns(scan: Stack) -> list[str]:
    """Return the title of each channel's column, with its number unless its name tells it apart."""
    names, uses = scan.channel_names, Counter(scan.channel_names)
    if names == ("",):
        return ["mean"]
    if "" not in uses and len(uses) == len(names):
        return [f"mean_{name}" for name in names]
    return [f"mean_{number}_{name}".removesuffix("_") for number, name in enumerate(names)]


def _measured(count: int, labels: Array, values: Array, *classes: Array) -> _Measures:
    """Measure the objects 1 to `count` of a volume, in `values` of (channels, ...)."""
    sums = np.zeros((4 + 2 * len(values), count))
    starts, stops = np.full((3, count), np.iinfo(np.int64).max), np.zeros((4, count), np.int64)
    for block in in_blocks(_of_block, labels, values, *classes) if count else ():
        at = block.labels.astype(np.intp) - 1
        with np.errstate(invalid="ignore"):  # Infinities of both signs give NaN.
            sums[:, at] += block.sums
        starts[:, at] = np.minimum(starts[:, at], block.starts)
        stops[:, at] = np.maximum(stops[:, at], block.stops)
    found = np.flatnonzero(sums[0])  # A result that was corrected by hand may lack some.
    return _Measures(found + 1, sums[:, found], starts[:, found], stops[:, found])


def _of_block(box: Box, labels: Array, values: Array, classes: Array | None = None) -> _Measures:
    """Measure the parts of objects in a block, by the runs of equal labels in its rows."""
    begins_a_run = np.ones(labels.shape, bool)
    np.not_equal(labels[..., 1:], labels[..., :-1], out=begins_a_run[..., 1:])
    all_firsts = np.flatnonzero(begins_a_run)
    own = labels.ravel()[all_firsts]
    runs = np.flatnonzero(own)
    lengths = np.diff(all_firsts, append=labels.size)[runs]
    # Only the objects' voxels are summed, since `reduceat` holds the GIL.
    inside, offsets = labels.ravel() != 0, np.cumsum(lengths) - lengths
    order = np.argsort(own[runs], kind="stable")
    runs, lengths = runs[order], lengths[order]
    firsts = all_firsts[runs]
    starts = np.array(np.unravel_index(firsts, labels.shape)) + [[part.start] for part in box]
    extents = np.stack([np.ones_like(lengths), np.ones_like(lengths), lengths])
    kinds = np.zeros_like(lengths) if classes is None else classes.ravel()[firsts]

    def run_sums(array: Array) -> Array:
        return np.asarray(np.add.reduceat(array.real.ravel()[inside].astype(float), offsets))[order]

    sums = [lengths, *(lengths * (starts + (extents - 1) / 2))]
    objects = np.flatnonzero(np.diff(own[runs], prepend=0))
    with np.errstate(invalid="ignore"):  # Infinities of both signs give NaN.
        for channel in values:
            if channel.dtype.kind == "f" and (is_nan := np.isnan(channel)).any():
                sums += run_sums(np.where(is_nan, 0, channel)), run_sums(~is_nan)
            else:
                sums += run_sums(channel), lengths
        return _Measures(
            own[runs][objects],
            np.add.reduceat(np.array(sums), objects, axis=1),
            np.minimum.reduceat(starts, objects, axis=1),
            np.maximum.reduceat(np.vstack([starts + extents, kinds]), objects, axis=1),
        )
