"""NumPy's `.npy`, which names no axis and has no geometry."""

import zipfile
from contextlib import suppress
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


def is_archive_of_probabilities(path: Path) -> bool:
    """Return whether a file is such as `write_archive` writes."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist() == ["probabilities.npy"]
    return False


def write_archive(path: Path, probabilities: Array) -> None:
    """A `.npz` with nnU-Net's key. Floats hardly compress, and take minutes to."""
    with CheckedFile(path) as file:
        np.savez(file, probabilities=probabilities)
