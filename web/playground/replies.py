"""Builds replies to the page: errors in plain words, and volumes as its viewer takes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import wgpu_ops as ops
from wgpu_ops.files.geometry import Geometry

Array = NDArray[Any]
Reply = dict[str, Any]

# Depth runs up the screen, height down it, and width to the right.
PLAIN_AFFINE = np.array([[0, 0, 1, 0], [0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
VIEWED_TYPES = ("uint8", "int16", "uint16")
# The fraction of the values, at each end, that is drawn as black or as white.
CLIPPED = 0.005
MAX_SORTED = 2**18
# The viewer holds a copy of each channel that it can show.
MAX_CHANNELS_SHOWN = 8


class PlainError(Exception):
    """An error whose message is shown to the visitor as it is, at any `control` that mends it."""

    def __init__(self, message: str, control: str | None = None) -> None:
        super().__init__(message)
        self.control = control


class StoppedError(Exception):
    """The visitor has pressed Stop."""


def reason_for(error: BaseException) -> str:
    """Return the message to show a visitor for an exception."""
    if isinstance(error, PlainError | ops.Error):
        return str(error)
    # NumPy raises a ValueError past what it can address.
    if isinstance(error, MemoryError) or str(error).startswith("array is too big"):
        return "There is not enough memory: a browser gives Python 4 GiB, and one array 2."
    return f"{type(error).__name__}: {error}"


def view_of(volume: Array, affine: Array = PLAIN_AFFINE, is_oriented: bool = False) -> Reply:
    """Return a volume as the page's viewer takes it: flat voxels, shape, affine and grey range.

    If `is_oriented`, `affine` maps the volume's indices to right, anterior and superior.
    """
    dtype = volume.dtype.name if volume.dtype.name in VIEWED_TYPES else "float32"
    with np.errstate(over="ignore"):
        voxels = np.array(volume, dtype, order="C").ravel()
    black, white = _black_and_white(voxels)
    if dtype == "float32":
        np.nan_to_num(voxels, copy=False, nan=black, neginf=black, posinf=white)
    return {
        "voxels": voxels,
        "shape": volume.shape,
        "affine": affine[:, [2, 1, 0, 3]].ravel().tolist(),  # NIfTI's first axis is the fastest.
        "isOriented": is_oriented,
        "range": (black, white),
    }


def view_in_place(volume: Array, geometry: Geometry | None) -> Reply:
    """Return a volume for the viewer, placed by its geometry if it has one."""
    return view_of(volume, geometry.affine, geometry.is_anatomical) if geometry else view_of(volume)


def _black_and_white(voxels: Array) -> tuple[float, float]:
    """Return the values to draw as black and white, ignoring outliers and a large background."""

    def some_of(values: Array) -> Array:
        return np.sort(values[:: len(values) // MAX_SORTED + 1]).astype(np.float64)

    finite = voxels[np.isfinite(voxels)] if voxels.dtype.kind == "f" else voxels
    if not finite.size:
        return 0, 1
    some = some_of(finite)
    median = float(some[len(some) // 2])
    others = some_of(finite[finite != voxels.dtype.type(median)])
    if not others.size:
        return median, median + (abs(median) or 1)
    clipped = min(int(CLIPPED * len(others)) + 1, (len(others) - 1) // 2)
    return min(float(others[clipped]), median), max(float(others[-1 - clipped]), median)
