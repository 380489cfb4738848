"""The names and colours of labels, which are the same in every format and picture."""

import colorsys

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import Array
from ..core.splitting import runs
from ..streaming.blocks import in_blocks, is_lazy
from .stack import Stack

# Steps of this fraction of the colour wheel keep the hues of any few labels apart.
GOLDEN_ANGLE = 0.381966
# Viewers index colours with a byte, so they repeat after this many labels.
COLOURS = 255
MAX_LABEL = 2**16 - 1
# Counting is fastest on parts that stay in the cache.
VOXELS_AT_ONCE = 2**18


def colour_of(label: int) -> tuple[int, ...]:
    """Return a label's colour as red, green and blue from 0 to 255."""
    hue = (label - 1) % COLOURS * GOLDEN_ANGLE % 1
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(hue, 0.9, 1))


def check_one_volume(image: Stack) -> None:
    """Refuse anything but one volume of integers, for a format that holds named labels."""
    if image.array.dtype.kind not in "iub" or image.channels > 1:
        raise ValidationError("this format holds labels, and not scores. Write a NIfTI.")
    if image.frames > 1:
        raise ValidationError(f"this format cannot hold {image.frames} volumes. Write a NIfTI.")


def names_in(image: Stack) -> dict[int, str]:
    """Return the name of each label but 0: the header's, or else one made from its number."""
    if image.header.labels is not None:
        return dict(image.header.labels)
    found = labels_in(image.array)
    if not 0 <= found[0] <= found[-1] <= MAX_LABEL:
        raise ValidationError(f"this format holds labels from 0 to {MAX_LABEL:,}. Write a NIfTI.")
    return {label: default_name(label) for label in found if label}


def labels_in(array: Array) -> list[int]:
    """Return the different integers in an array, in order."""
    return [*map(int, np.unique(_runs_in(array.ravel("K"))[0]))]


def counts_in(array: Array, highest: int) -> Array:
    """Return the number of voxels that have each label, from 0 to `highest`."""
    counts = np.zeros(highest + 1, np.int64)
    if is_lazy(array):
        found = in_blocks(lambda _, part: _runs_in(part.ravel()), array)
    else:
        flat = array.ravel("K")
        found = (_runs_in(flat[at : at + n]) for at, n in runs(flat.size, VOXELS_AT_ONCE))
    for values, lengths in found:
        np.add.at(counts, values.astype(np.intp), lengths)
    return counts


def _runs_in(flat: Array) -> tuple[Array, Array]:
    """Return the value and the length of each run of equal values in a vector.

    Labels come in long runs, so working on those is many times as fast as on voxels.
    """
    lasts = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return flat[lasts], np.diff(lasts, prepend=-1)


def default_name(label: int) -> str:
    """Return what a label is called in a file if the model does not name it."""
    return f"label {label}"


def on_one_line(name: str) -> str:
    """Return a name with spaces for the control characters, which no header can hold."""
    return "".join(each if each.isprintable() else " " for each in name)
