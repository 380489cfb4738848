"""Handles the page's requests to load and filter a volume."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wgpu_ops.files import formats
from wgpu_ops.files.orientation import Reorientation
from wgpu_ops.files.stack import Stack

from .filtering import array_named, compare, run_code
from .replies import Array, PlainError, Reply, view_of

# Pyodide has 4 GiB in all, and a run holds several float32 copies.
MAX_VOXELS = 2**26
# Slices run from the feet up, with the face at the top and the subject's right on the right.
UPRIGHT = "SPR"


class Volume(NamedTuple):
    """The volume to filter. If it comes from a `scan`, `voxels` are reoriented by `turn`."""

    voxels: Array
    scan: Stack | None = None
    turn: Reorientation = Reorientation()

    def as_stored(self, array: Array) -> Array:
        """Undo the reorientation of a 3D array, and add axes for time and channels."""
        return np.asarray(self.turn.undo(array[np.newaxis, np.newaxis]))

    def view(self, array: Array) -> Reply:
        """Return a 3D array for the viewer, with its axes pointing as the scan's do."""
        if not (self.scan and (geometry := self.scan.geometry)):
            return view_of(array)
        return view_of(self.as_stored(array)[0, 0], geometry.affine, geometry.is_anatomical)


_volume: Volume


def load(name: str | None = None) -> Reply:
    """Load the volume in the file `name`, or else a phantom, and return its view."""
    global _volume
    volume = Volume(_phantom()) if name is None else _read(Path(name))
    reply, _volume = {"before": volume.view(volume.voxels)}, volume
    return reply


def run(code: str) -> Reply:
    """Run a visitor's code on the volume, and return the result's view, file, time and error."""
    names, milliseconds = run_code(code, volume=_volume.voxels)
    result = array_named("result", names)
    if result.ndim != 3:
        raise PlainError(f"result has shape {result.shape}; expected 3 axes.")
    reply = {"milliseconds": milliseconds, "after": _volume.view(result), **_file_of(result)}
    return reply | compare(result, _volume.voxels, names)


def _file_of(result: Array) -> Reply:
    """Return the result as a NIfTI if the scan's geometry fits its shape, and else as a .npy."""
    if _volume.scan and result.shape == _volume.voxels.shape:
        voxels = _volume.as_stored(result)
        path = Path("result.nii")
        formats.write(path, replace(_volume.scan, array=voxels))
    else:
        np.save(path := Path("result.npy"), result)
    return {"file": path.read_bytes(), "suffix": path.suffix}


def _read(path: Path) -> Volume:
    image = formats.read(path)
    array, shape, is_medical = image.array, image.array.shape, image.header.is_medical
    array = np.atleast_3d(array) if is_medical else array
    array = array.squeeze() if array.ndim > 3 else array
    if array.dtype.kind not in "biuf":
        raise PlainError(f"{path} holds {array.dtype}; expected real numbers.")
    if array.ndim != 3 or array.size == 0:
        raise PlainError(f"{path} has shape {shape}, but a volume has 3 axes, none of them empty.")
    if array.size > MAX_VOXELS:
        raise PlainError(
            f"{path} has {array.size:,} voxels, and a filter takes {MAX_VOXELS:,} here."
        )
    own = image.geometry and image.geometry.orientation
    turn = Reorientation.between(own or "RAS", UPRIGHT) if is_medical else Reorientation()
    with np.errstate(over="ignore"):
        voxels = np.array(turn.apply(array[np.newaxis, np.newaxis])[0, 0], np.float32, order="C")
    if np.isinf(voxels).sum() > np.isinf(array).sum():
        raise PlainError(f"{path} holds numbers that are too large for float32.")
    scan = replace(image, array=array).stacked("ZYX") if is_medical else None
    return Volume(voxels, scan, turn)


def _phantom(size: int = 96) -> Array:
    """Return a synthetic head of ellipsoids, with noise."""
    axes = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j, -1 : 1 : size * 1j]
    volume = np.zeros((size,) * 3, np.float32)
    for centre, radii, density in (
        ((0, 0, 0), (0.85, 0.92, 0.72), 1.0),
        ((0, 0, 0), (0.78, 0.85, 0.65), 0.4),
        ((0, 0, 0.22), (0.35, 0.33, 0.12), 0.1),
        ((0, 0, -0.22), (0.42, 0.42, 0.15), 0.1),
        ((-0.1, -0.5, 0), (0.3, 0.18, 0.22), 0.7),
        ((0.05, 0.6, 0.12), (0.12, 0.07, 0.07), 0.9),
        ((-0.4, 0.4, -0.2), (0.15, 0.15, 0.15), 0.8),
    ):
        squares = (((at - c) / r) ** 2 for at, c, r in zip(axes, centre, radii, strict=True))
        volume[sum(squares) <= 1] = density
    return volume + 0.1 * np.random.default_rng(0).standard_normal(volume.shape, np.float32)
