"""Describes, on stderr, the files that the commands read and wrote."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..files.image import Image
from ..scans.network import format_shape

# Counting takes eight bytes for each label, and is fastest if those stay in the cache.
LABELS_AT_ONCE = 2**16
MAX_LABELS_LISTED = 256


def say(line: str) -> None:
    """Print a line to stderr at once."""
    print(line, file=sys.stderr, flush=True)


def described(verb: str, path: Path, data: Image | Array) -> str:
    """Return a line with a file's size, type, spacing, orientation and range, after `verb`."""
    if not isinstance(data, Image):
        return f"{verb} {path}: {data.dtype.name} of shape {data.shape}{_range_of(data)}"
    counts = {"channels": data.channels, "frames": data.frames}
    facts = [format_shape(tuple(data.size[axis] for axis in data.spatial_axes))]
    facts += [*(f"{n} {name}" for name, n in counts.items() if n > 1), data.array.dtype.name]
    if data.has_two_spacings:
        facts.append(f"spacing {_both_spacings(data)}")
    elif data.geometry and data.geometry.unit:
        steps = [f"{n:.4g}" for n in data.geometry.spacing]
        steps[0] = steps[0] if data.geometry.knows_depth else "?"
        spacing = " × ".join(steps[axis] for axis in data.spatial_axes)
        facts.append(f"spacing {spacing} {data.geometry.unit}")
    else:
        facts.append("no spacing")
    facts.append((data.geometry and data.geometry.orientation) or "no orientation")
    return f"{verb} {path}: {', '.join(facts)}{_range_of(data.array)}"


def two_spacings(image: Image) -> str:
    """Return the message that asks which of a NIfTI's two contradictory spacings is right."""
    return (
        f"the scan's header gives two spacings, {_both_spacings(image)}. Say which is right with "
        "--scan-spacing."
    )


def _both_spacings(image: Image) -> str:
    assert image.geometry is not None
    pixdim, affine = (
        " × ".join(f"{step:.4g}" for step in steps[: len(image.spacing)])
        for steps in (image.spacing, image.geometry.spacing.tolist())
    )
    return f"{pixdim} {image.geometry.unit} by pixdim but {affine} by the affine"


def _range_of(array: Array) -> str:
    if array.size == 0 or array.dtype.kind == "c":
        return ""
    low, high = (float(extreme.reduce(array, None)) for extreme in (np.fmin, np.fmax))
    return f", from {low:.6g} to {high:.6g}"


def label_counts(labels: Image) -> Iterator[str]:
    """Yield a line for each label, with its volume, or its area in 2D."""
    if labels.array.min(initial=0) < 0 or labels.array.max(initial=0) >= 2**16:
        return
    counts = _counts(labels.array)
    present = np.flatnonzero(counts)
    if labels.frames > 1:
        yield f"  in all {labels.frames} frames:"
    for label in present[:MAX_LABELS_LISTED]:
        yield f"  label {label}: {_amount(labels, counts[label])}"
    if more := len(present[MAX_LABELS_LISTED:]):
        yield f"  and {more:,} more labels"
    if labels.has_two_spacings:
        yield f"There are no volumes, since {two_spacings(labels)}"


def named_volumes(labels: Image, names: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """Yield a line with the volume of each named label, and one that lists the absent names.

    The name of a region covers several labels, whose volumes are summed.
    """
    counts, absent = _counts(labels.array), []
    for name, values in names.items():
        shown = name if name.isprintable() else repr(name)
        if count := sum(counts[value] for value in set(values) if value < len(counts)):
            numbers = "+".join(map(str, values))
            yield f"  label {numbers}, {shown}: {_amount(labels, count)}"
        else:
            absent.append(shown)
    if absent:
        yield f"  not found: {', '.join(absent)}"


def _counts(labels: Array) -> Array:
    flat, counts = labels.ravel("K"), np.zeros(int(labels.max(initial=0)) + 1, np.int64)
    for start in range(0, flat.size, LABELS_AT_ONCE):
        part = flat[start : start + LABELS_AT_ONCE].astype(np.intp)
        counts += np.bincount(part, minlength=len(counts))
    return counts


def _amount(image: Image, count: int) -> str:
    return f"{count:,} {'voxels' if image.flat_axis is None else 'pixels'}{_measure(image, count)}"


def _measure(image: Image, count: int) -> str:
    """Format the volume or area of `count` voxels, or return "" if the spacing is not known."""
    if not (image.geometry and image.geometry.millimetres) or image.has_two_spacings:
        return ""
    if image.flat_axis is None and not image.geometry.knows_depth:
        return ""
    geometry = image.geometry.in_unit("µm" if image.geometry.millimetres < 1 else "mm")
    edges = geometry.affine[:3, image.spatial_axes]
    size = count * np.sqrt(np.linalg.det(edges.T @ edges))  # The axes may be oblique.
    if image.flat_axis is None and geometry.unit == "mm":
        return f", {size / 1000:,.6g} ml"
    return f", {size:,.7g} {geometry.unit}{'³' if image.flat_axis is None else '²'}"
