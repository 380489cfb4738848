"""Keeps a result that may be larger than memory, compressed, in a temporary folder."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from wgpu_backend.errors import Error

from ..core.arrays import Array
from ..core.checks import one_line
from ..core.splitting import Box, Shape
from .formats.modules import module_of


class Spool:
    """A stored array of (samples, channels, ...), whose folder is removed along with it.

    Its pickle holds the values themselves.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="wgpu-ops-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._axes = "TC" + "ZYX"[5 - len(shape) :]
        path, dims = self._folder / "spool.zarr", [*self._axes.lower()]
        (self._array,) = module_of("zarrs").create(path, [shape], dtype, dims)
        self.shape, self.dtype, self.ndim = tuple(shape), dtype, len(shape)
        self.chunks = self._array.chunks

    def lazily(self) -> Any:
        """Return the values as a Dask array."""
        return module_of("zarrs").lazily(self, self._axes)

    def __getitem__(self, box: Box) -> Array:
        return np.asarray(np.require(self._array[box], requirements="W"))

    def __setitem__(self, box: Box, values: Array) -> None:
        try:
            self._array[box] = values
        except Exception as error:  # The store's errors are no OSErrors.
            raise Error(
                f"{self._folder} cannot hold a temporary result: {one_line(error)} Set TMPDIR to a "
                "folder with more room."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self._array[...],)
