"""Makes up scans for TotalSegmentator's tasks, and reads what the command writes."""

import nibabel
import numpy as np
import scipy.ndimage

from tests.support import random
from wgpu_ops.cli import main


def phantom(size=(26, 22, 18), border=0, seed=0):
    """Return smooth Hounsfield units, within a border of zeros."""
    field = scipy.ndimage.gaussian_filter(random(*size, seed=seed), 2)
    return np.pad(np.int16(450 * (field - field.mean()) / field.std()), border)


def save_scan(path="ct.nii.gz", voxels=None, spacing=(2.1, 2.4, 3.1), orientation="LPS"):
    turn = nibabel.orientations.axcodes2ornt(orientation)
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, turn[:, 0].astype(int)] * turn[:, 1] * spacing
    affine[:3, 3] = 10, -20, 30
    nibabel.save(nibabel.Nifti1Image(phantom() if voxels is None else voxels, affine), path)
    return path


def voxels_in(path):
    return np.asarray(nibabel.load(path).dataobj)


def run(line):
    main(["totalsegmentator", *line.split()])
