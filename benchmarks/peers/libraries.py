"""Times the usual library of each file format, which writes without waiting for the disk."""

import functools
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk  # noqa: N813
import tifffile

from ..timing import best_of
from ..workloads.files import AFFINE, File


def file(workload: File) -> float:
    """Time reading a file into memory, or writing it with the compression that we use."""
    with workload.saved() as (path, voxels):
        write, read = functools.partial(_write, path, voxels), functools.partial(_read, path)
        seconds = best_of(write if workload.is_written else read)
        workload.check(voxels, read())
        return seconds


def _read(path: Path) -> Any:
    if path.suffix in (".nrrd", ".mha"):
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
    if path.suffix == ".tif":
        return tifffile.imread(path)
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def _write(path: Path, voxels: Any) -> None:
    if path.suffix in (".nrrd", ".mha"):
        sitk.WriteImage(sitk.GetImageFromArray(voxels.T), str(path), True, 1)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, voxels, photometric="minisblack")
    else:
        nibabel.save(nibabel.Nifti1Image(voxels, AFFINE), path)
