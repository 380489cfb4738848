"""Describes images in words, for the lines that say what was read and written."""

import logging

import numpy as np

from ..core.arrays import Array
from ..core.vocabulary import setting
from ..streaming.blocks import is_lazy
from .stack import Stack

# Says at the level INFO what is read and written. The commands print that.
logger = logging.getLogger("wgpu_ops.pipeline")


def describe(data: Stack | Array) -> str:
    """Return an image's size, type, spacing, orientation and range."""
    if not isinstance(data, Stack):
        return f"{data.dtype.name} of shape {data.shape}{_range_of(data)}"
    counts = {"channels": data.channels, "frames": data.frames}
    facts = [" × ".join(str(data.size[axis]) for axis in data.spatial_axes)]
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
    facts.append(data.orientation or "no orientation")
    return ", ".join(facts) + _range_of(data.array)


def two_spacings(image: Stack) -> str:
    """Return the message that asks which of a NIfTI's two contradictory spacings is right."""
    return (
        f"the scan's header gives two spacings, {_both_spacings(image)}. Say which is right with "
        f"{setting('scan_spacing')}."
    )


def _both_spacings(image: Stack) -> str:
    assert image.geometry is not None
    stated = image.header.spacing
    pixdim, affine = (
        " × ".join(f"{step:.4g}" for step in steps[: len(stated)])
        for steps in (stated, image.geometry.spacing.tolist())
    )
    return f"{pixdim} {image.geometry.unit} by pixdim but {affine} by the affine"


def _range_of(array: Array) -> str:
    if array.size == 0 or array.dtype.kind == "c" or is_lazy(array):
        return ""
    low, high = (float(extreme.reduce(array, None)) for extreme in (np.fmin, np.fmax))
    return f", from {low:.6g} to {high:.6g}"
