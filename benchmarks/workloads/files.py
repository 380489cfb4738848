"""The work around a network: reading and writing each format, and the command on many scans."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import wgpu_ops as ops

from .base import UnsupportedError, WrongAnswerError
from .networks import Network

AFFINE = np.diag([0.8, 0.8, 1.5, 1])


def phantom(size: tuple[int, ...], seed: int = 0) -> NDArray[np.int16]:
    """Return nested shells with noise, which compress about as a CT does, in a NIfTI's order."""
    radii = sum(np.square(x) for x in np.ogrid[tuple(slice(-1, 1, n * 1j) for n in size)])
    noise = np.random.default_rng(seed).integers(0, 30, size, np.int16)
    return np.asfortranarray(noise + 300 * np.int16(6 * np.minimum(radii, 1)) - 1000)


@contextmanager
def _folder() -> Iterator[Path]:
    if not (find_spec("nibabel") and find_spec("SimpleITK")):
        raise UnsupportedError("it needs wgpu-ops[itk]")
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@dataclass(frozen=True)
class File:
    """A scan that is read from a file into memory, or labels that are written to a new file."""

    suffix: str
    is_written: bool
    size: tuple[int, ...] = (512, 512, 150)

    operator: ClassVar[str] = "file"
    rate_unit: ClassVar[str] = "M voxels/s"

    @property
    def name(self) -> str:
        """A name such as read.nii.gz."""
        return ("write" if self.is_written else "read") + self.suffix

    @property
    def amount(self) -> float:
        """The number of voxels, in millions."""
        return float(np.prod(self.size)) / 1e6

    @contextmanager
    def saved(self) -> Iterator[tuple[Path, NDArray[Any]]]:
        """Yield a temporary file, and the voxels that it holds."""
        scan = phantom(self.size)
        voxels = ((scan + 1000) // 300).astype(np.uint8) if self.is_written else scan
        with _folder() as folder:
            ops.Image(voxels, AFFINE).save(path := folder / f"scan{self.suffix}")
            yield path, voxels

    def check(self, voxels: NDArray[Any], found: NDArray[Any]) -> None:
        """Compare what was read with the voxels, whichever way round the library has its axes."""
        if not (np.array_equal(found, voxels) or np.array_equal(found.T, voxels)):
            raise WrongAnswerError("the voxels have changed")


@dataclass(frozen=True)
class Folder:
    """`wgpu-ops run` on a folder of scans, in this process, with `flags` for further files."""

    name: str
    network: Network
    count: int
    size: tuple[int, ...]
    flags: tuple[str, ...] = ()

    operator: ClassVar[str] = "folder"
    rate_unit: ClassVar[str] = "scans/s"

    @property
    def amount(self) -> float:
        """The number of scans."""
        return self.count

    @contextmanager
    def written(self) -> Iterator[Path]:
        """Yield a temporary folder with the scans in `scans`, and an empty `labels`."""
        with _folder() as folder:
            for name in "scans", "labels":
                (folder / name).mkdir()
            for seed in range(self.count):
                ops.Image(phantom(self.size, seed), AFFINE).save(folder / f"scans/{seed}.nii.gz")
            yield folder

    def labels_of(self, module: Any, scan: Any) -> Any:
        """Return the labels of a torch tensor of (x, y, z). A 2D module takes a slice at a time."""
        import torch

        scaled = (scan.float() - scan.float().mean()) / scan.float().std(correction=0)
        if len(self.network.shape) == 5:
            return module(scaled[None, None])[0].argmax(0).byte()
        slices = (module(each[None, None])[0].argmax(0).byte() for each in scaled.unbind(2))
        return torch.stack([*slices], 2)

    def check(self, folder: Path) -> None:
        """Count the results, and compare the first with PyTorch's labels on the CPU."""
        import torch

        with torch.inference_mode():
            expected = self.labels_of(self.network.module(), torch.from_numpy(phantom(self.size)))
        share = np.mean(ops.read_image(folder / "labels/0.nii.gz").array == expected.numpy())
        if len([*folder.glob("labels/*.nii.gz")]) != self.count or share < 0.99:
            raise WrongAnswerError(f"results are missing, or only {share:.1%} of the labels agree")


SUFFIXES = ".nii", ".nii.gz", ".mgz", ".nrrd", ".mha", ".tif"
FILES = [File(suffix, is_written) for is_written in (False, True) for suffix in SUFFIXES]
SMALL = Network("net_unet3d", (1, 1, 64, 64, 48), "unet3d"), 200, (64, 64, 48)
FOLDERS = [
    Folder("folder", *SMALL),
    Folder("folder_table", *SMALL, ("--table", "{}/table.csv")),
    Folder("folder_preview", *SMALL, ("--preview", "{}/previews")),
    Folder(
        "slices", Network("net_nnunet2d", (1, 1, 256, 256), "nnunet2d", (4,)), 1, (256, 256, 200)
    ),
]
