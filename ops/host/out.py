"""Checks the `out=` argument: its kind, shape and dtype, and that it overlaps no input."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from .sources import is_dask, is_stored


def check_out(out: Any, result: TensorInfo) -> None:
    """Refuse an `out` that is not a writable array or Tensor of the result's shape and dtype."""
    if not isinstance(out, Tensor | np.ndarray) and not is_stored(out):
        arrived = "a Dask array" if is_dask(out) else f"of type {type(out).__name__}"
        raise ValidationError(
            f"out is {arrived}; expected a NumPy array, a memmap, a Zarr array, an HDF5 dataset "
            "or a Tensor."
        )
    if isinstance(out, np.ma.MaskedArray):
        raise ValidationError("out is a masked array, whose mask would stay. Pass out.data.")
    if (tuple(out.shape), out.dtype.newbyteorder("=")) != (result.shape, result.dtype):
        raise ValidationError(
            f"out is {out.dtype.name} of shape {out.shape}, but the result is {result.dtype} "
            f"of shape {result.shape}."
        )
    if isinstance(out, Tensor):
        out._storage.check_writable("out")
        if out.info != result:
            raise ValidationError(f"out is {out.info}, but the result is {result}.")
    if not out.flags.writeable if isinstance(out, np.ndarray) else getattr(out, "read_only", False):
        raise ValidationError("out is read-only. Open its file with mode 'r+'.")


def check_no_overlap(out: Any, name: str, data: object) -> None:
    """Refuse an `out` that shares its host memory or its file with the input `data`."""
    if _shares_storage(out, data):
        raise ValidationError(
            f"out shares its memory or file with {name}, which would be overwritten while it is "
            "read. Use another array for out."
        )


def _shares_storage(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return _map_one_file(_root_of(one), _root_of(other)) or bool(np.shares_memory(one, other))
    if hasattr(one, "store_path") and hasattr(other, "store_path"):
        # Zarr's own == compares neither resolved paths nor the identity of stores.
        paths = (str(each.store_path).removeprefix("file://") for each in (one, other))
        return _are_one_file(*paths)
    return is_stored(one) and type(one) is type(other) and bool(one == other)


def _root_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _map_one_file(one: Any, other: Any) -> bool:
    """Return whether two memmaps cover overlapping bytes of the same file.

    NumPy cannot tell: it compares addresses, and two maps of the same bytes have different ones.
    """
    files = [getattr(each, "filename", None) for each in (one, other)]
    if one is other or None in files:
        return False
    overlap = one.offset < other.offset + other.nbytes and other.offset < one.offset + one.nbytes
    return bool(overlap) and _are_one_file(*map(str, files))


def _are_one_file(one: str, other: str) -> bool:
    try:
        return one == other or _identity(Path(one)) == _identity(Path(other))
    except OSError:  # The names are URLs, or the files have been deleted.
        return False


def _identity(path: Path) -> object:
    """Return a value that identifies a file: its device and inode, or else its resolved path.

    `samefile` would treat all files as the same one where their inodes are 0, as on WebDAV.
    """
    status = path.stat()
    if status.st_ino == 0 and path.is_file():
        with path.open("rb") as file:  # Windows may give the inode only for an open file.
            status = os.fstat(file.fileno())
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
