"""Reads and writes NumPy's files, which name no axis and have no geometry."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ..drafts import CheckedFile
from ..stack import UNNAMED, Header, Stored


def read(path: Path, max_gib: float) -> Stored:
    """Map a `.npy` file into memory. It is not loaded, so `max_gib` does not apply."""
    array = np.lib.format.open_memmap(path, "r")
    return Stored(array, UNNAMED * array.ndim, None, Header(guesses_axes=True))


def write_array(path: Path, array: Array) -> None:
    """Write an array as a `.npy` file."""
    with CheckedFile(path) as file:
        np.save(file, array)


def is_archive_of_probabilities(path: Path) -> bool:
    """Return whether a file is a `.npz` that holds only the key "probabilities"."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist() == ["probabilities.npy"]
    return False


def write_archive(path: Path, probabilities: Array) -> None:
    """Write probabilities to a `.npz`, under the key that nnU-Net uses.

    The archive is not compressed: that would take minutes, and floats hardly shrink.
    """
    with CheckedFile(path) as file:
        np.savez(file, probabilities=probabilities)
