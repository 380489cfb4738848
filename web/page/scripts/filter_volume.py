"""Filters a NIfTI, an MGZ or a .npy as the page does. Without one, it filters noise."""

import argparse
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform
from numpy.typing import ArrayLike, NDArray

import wgpu_ops as ops

# Slices run from the feet up, with the face at the top and the subject's right on the right.
UPRIGHT = axcodes2ornt("SPR")


def read_volume(path: str | None) -> NDArray[Any]:
    """Return the voxels, oriented as the page has them."""
    if path is None:
        return np.random.default_rng(0).standard_normal((96, 96, 96))
    voxels = np.atleast_3d(ops.read_image(path).array) if is_scan(path) else np.load(path)
    voxels = voxels.squeeze() if voxels.ndim > 3 else voxels
    if is_scan(path):
        voxels = apply_orientation(voxels, ornt_transform(orientation_of(path), UPRIGHT))
    return np.asarray(voxels)


def write_volume(result: ArrayLike, source: str | None, path: str | None) -> None:
    """Write the result with the scan's geometry if its shape fits, and else as a .npy."""
    array = np.asarray(result)
    if source and is_scan(source) and array.shape == source_shape:
        scan, turn = ops.read_image(source), ornt_transform(UPRIGHT, orientation_of(source))
        voxels = apply_orientation(array.astype(np.float32), turn).reshape(scan.array.shape)
        scan.with_array(voxels).save(path := path or "filtered.nii.gz")
    else:
        np.save(path := (path or "filtered").removesuffix(".npy") + ".npy", array)
    print("wrote", path)


def is_scan(path: str) -> bool:
    """Return whether a file has a geometry, as a .npy does not."""
    return not path.lower().endswith(".npy")


def orientation_of(path: str) -> Any:
    """Return where a scan's axes point. A NIfTI that does not say is taken as RAS."""
    scan: Any = nibabel.load(path)
    is_stated = "sform_code" not in scan.header or any(scan.header[f"{x}form_code"] for x in "sq")
    return io_orientation(scan.affine) if is_stated else axcodes2ornt("RAS")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scan", nargs="?")
parser.add_argument("result", nargs="?")
paths = parser.parse_args()
volume = np.array(read_volume(paths.scan), np.float32)
source_shape = volume.shape

result = volume  # The page puts its code here.

write_volume(result, paths.scan, paths.result)
