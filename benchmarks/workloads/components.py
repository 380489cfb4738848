"""The labelling of connected components, in a thresholded CT and in noise."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .base import UnsupportedError, WrongAnswerError
from .segmentation import CT, CT_VARIABLE, zoomed_ct


@dataclass(frozen=True)
class Components:
    """A mask whose components are labelled, from the device to the device or from host to host.

    The mask is where a real CT, or else uniform noise from 0 to 1, exceeds `threshold`.
    """

    name: str
    threshold: float
    size: tuple[int, ...] = CT.size
    connectivity: int = 1
    is_noise: bool = False
    is_on_host: bool = False

    operator: ClassVar[str] = "label"
    rate_unit: ClassVar[str] = "G voxels/s"

    @property
    def amount(self) -> float:
        """The number of voxels, in billions."""
        return float(np.prod(self.size)) / 1e9

    @property
    def structure(self) -> NDArray[np.bool_]:
        """The connectivity as SciPy and CuPy take it: a mask of a voxel's neighbours."""
        distances = abs(np.indices([3] * len(self.size)) - 1).sum(0)
        return np.asarray(distances <= self.connectivity)

    def mask(self) -> NDArray[np.bool_]:
        """Return the mask, in C order."""
        if not find_spec("scipy"):
            raise UnsupportedError("its answer is checked by SciPy")
        if self.is_noise:
            return np.random.default_rng(0).random(self.size, np.float32) > self.threshold
        if not (find_spec("nibabel") and os.environ.get(CT_VARIABLE)):
            raise UnsupportedError(f"it needs nibabel, and {CT_VARIABLE} to name a CT in NIfTI")
        return np.ascontiguousarray(zoomed_ct(self.size) > self.threshold)

    def check(self, mask: NDArray[np.bool_], labels: NDArray[Any], count: int) -> None:
        """Compare the components with SciPy's. A library may number them in any order."""
        import scipy.ndimage

        expected, expected_count = scipy.ndimage.label(mask, self.structure)
        if count != expected_count:
            raise WrongAnswerError(f"there are {count:,} components, not {expected_count:,}")
        renumbered = np.zeros(count + 1, expected.dtype)
        renumbered[labels[mask]] = expected[mask]
        if not np.array_equal(renumbered[labels], expected):
            raise WrongAnswerError("the components are not SciPy's")


BONE, BODY = 300, -500  # in Hounsfield units
CT_COMPONENTS = (
    Components("label_bone", BONE),
    Components("label_body", BODY),
    Components("label_body_corners", BODY, connectivity=3),
    Components("label_bone_host", BONE, is_on_host=True),
)
# Noise is at its most tangled where a component first spans the array.
COMPONENTS = (
    *CT_COMPONENTS,
    Components("label_noise", 0.69, is_noise=True),
    Components("label_noise_2d", 0.41, (4096, 4096), is_noise=True),
    Components("label_noise_small", 0.69, (64, 64, 64), is_noise=True),
)
