"""NumPy's `.npy`, which names no axis and has no geometry."""

from pathlib import Path

import numpy as np

from ..core.arrays import Array
from .drafts import CheckedFile
from .image import UNNAMED, Image


def read(path: Path, max_gib: float) -> Image:
    """It is mapped and not loaded, so there is no limit to its size."""
    array = np.lib.format.open_memmap(path, "r")
    return Image(array, UNNAMED * array.ndim, guesses_axes=True)


def write_array(path: Path, array: Array) -> None:
    with CheckedFile(path) as file:
        np.save(file, array)


def write_archive(path: Path, probabilities: Array) -> None:
    """A `.npz` with nnU-Net's key. Floats hardly compress, and take minutes to."""
    with CheckedFile(path) as file:
        np.savez(file, probabilities=probabilities)
