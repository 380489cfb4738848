"""The counting of nuclei by a published bioimage.io package, from an OME-Zarr to a table."""

import csv
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

import numpy as np

import wgpu_ops as ops

from .base import UnsupportedError, WrongAnswerError

NUCLEI_VARIABLE = "WGPU_OPS_NUCLEI"
# Nuclei at the edges of the test image come out a little differently beside their mirror images.
AREA_TOLERANCE = 0.03


@dataclass(frozen=True)
class Nuclei:
    """The package's test image in uint16, mirrored until it fills a square of `side` pixels."""

    name: str
    side: int

    operator: ClassVar[str] = "count_nuclei"
    rate_unit: ClassVar[str] = "M pixels/s"

    @property
    def amount(self) -> float:
        """The number of pixels, in millions."""
        return self.side**2 / 1e6

    @property
    def package(self) -> Path:
        """The folder of the package "UNet 2D Nuclei Broad"."""
        if not (find_spec("ngff_zarr") and os.environ.get(NUCLEI_VARIABLE)):
            raise UnsupportedError(f"it needs wgpu-ops[microscopy], and {NUCLEI_VARIABLE}")
        return Path(os.environ[NUCLEI_VARIABLE])

    @contextmanager
    def written(self) -> Iterator[tuple[Path, Path]]:
        """Yield a temporary OME-Zarr, and the path for its table."""
        tile = np.load(self.package / "test_input.npy")[0, 0].astype(np.uint16)
        pixels = np.pad(tile, (0, self.side - len(tile)), "symmetric")
        with tempfile.TemporaryDirectory() as folder:
            ops.Image(pixels, axes="YX").save(path := Path(folder, "well.ome.zarr"))
            yield path, Path(folder, "nuclei.csv")

    def count_in(self, table: Path, column: str) -> int:
        """Return a table's number of rows, after checking the sizes in one of its columns."""
        with table.open(encoding="utf-8-sig", newline="") as file:
            sizes = [float(row[column]) for row in csv.DictReader(file)]
        expected = np.mean(np.load(self.package / "test_output.npy") > 0.5) * self.side**2
        if abs(sum(sizes) / expected - 1) > AREA_TOLERANCE:
            raise WrongAnswerError(f"the nuclei cover {sum(sizes):.0f} pixels, not {expected:.0f}")
        return len(sizes)


NUCLEI, SMALL_NUCLEI = Nuclei("nuclei", 16384), Nuclei("nuclei_small", 2048)
