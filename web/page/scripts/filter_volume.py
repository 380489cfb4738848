"""Usage: python filter_volume.py [SCAN [RESULT]]. Without a NIfTI or a .npy, it filters noise."""

import sys
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform
from numpy.typing import ArrayLike, NDArray

# Slices run from the feet up, with the face at the top and the subject's right on the right.
UPRIGHT = axcodes2ornt("SPR")


def read_volume() -> tuple[NDArray[Any], Any]:
    """Return the voxels, oriented as the page has them, and the NIfTI image if there is one."""
    if not sys.argv[1:]:
        return np.random.default_rng(0).standard_normal((96, 96, 96)), None
    if sys.argv[1].lower().endswith(".npy"):
        voxels = np.load(sys.argv[1])
        return voxels.squeeze() if voxels.ndim > 3 else voxels, None
    scan = nibabel.squeeze_image(nibabel.load(sys.argv[1]))
    turn = ornt_transform(io_orientation(scan.affine), UPRIGHT)
    return apply_orientation(scan.get_fdata(), turn), scan


def write_volume(result: ArrayLike) -> None:
    """Write the result as a NIfTI with the scan's geometry if its shape fits, else as a .npy."""
    array = np.asarray(result)
    is_medical = source_scan is not None and array.shape == source_voxels.shape
    path = sys.argv[2] if sys.argv[2:] else "filtered.nii.gz" if is_medical else "filtered.npy"
    if is_medical:
        turn = ornt_transform(UPRIGHT, io_orientation(source_scan.affine))
        voxels = apply_orientation(array.astype(np.float32), turn)
        nibabel.Nifti1Image(voxels, source_scan.affine, source_scan.header, dtype="f4").to_filename(
            path
        )
    else:
        np.save(path := path.removesuffix(".npy") + ".npy", array)
    print("wrote", path)


source_voxels, source_scan = read_volume()
volume = np.array(source_voxels, np.float32)

result = volume  # The page puts its code here.

write_volume(result)
