"""The segmentation of a CT by an nnU-Net model folder, from the scan's file to the labels' file."""

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .base import UnsupportedError, WrongAnswerError

CT_VARIABLE = "WGPU_OPS_CT"
WGPU_OPS = sys.executable, "-c", "from wgpu_ops.cli import main; main()"


@functools.lru_cache(1)
def zoomed_ct(size: tuple[int, ...]) -> NDArray[np.int16]:
    """Return the CT that `CT_VARIABLE` names, zoomed to `size`."""
    import nibabel
    import scipy.ndimage

    voxels = nibabel.load(os.environ[CT_VARIABLE]).get_fdata(dtype=np.float32)
    return np.asarray(scipy.ndimage.zoom(voxels, np.divide(size, voxels.shape), np.int16, order=1))


class SegmentationCase(NamedTuple):
    """The paths of a model folder and of the scan to segment."""

    model: Path
    scan: Path

    def command(self, output: str) -> list[str]:
        """Return the `wgpu-ops segment` command that writes `output` beside the scan."""
        arguments = "segment", self.model, self.scan, "-o", self.scan.with_name(output)
        return [*WGPU_OPS, *map(str, arguments)]

    def labels(self, output: str) -> Any:
        """Read the labels in `output`, and check that they vary and lie on the scan's grid."""
        import nibabel

        scan, labels = (nibabel.load(path) for path in (self.scan, self.scan.with_name(output)))
        array = np.asarray(labels.dataobj)
        is_on_the_scan = labels.shape == scan.shape and np.allclose(labels.affine, scan.affine)
        if not is_on_the_scan or array.min() == array.max():
            raise WrongAnswerError("the labels are not on the scan's grid, or are all alike")
        return array


@dataclass(frozen=True)
class Segmentation:
    """A real CT zoomed to `size`, segmented by one fold of seeded weights.

    Each window is also predicted in every reflection along the axes in `mirror`.
    """

    name: str
    size: tuple[int, ...] = (512, 512, 300)
    spacing: tuple[float, ...] = (0.8, 0.8, 1.5)
    patch: int = 128
    widths: tuple[int, ...] = (32, 64, 128, 256, 320, 320)
    classes: int = 25
    mirror: tuple[int, ...] | None = None

    operator: ClassVar[str] = "segment"
    rate_unit: ClassVar[str] = "M voxels/s"

    @property
    def amount(self) -> float:
        """The number of voxels, in millions."""
        return float(np.prod(self.size)) / 1e6

    @contextmanager
    def case(self) -> Iterator[SegmentationCase]:
        """Write the model and the zoomed CT to a temporary folder, and yield their paths."""
        if not (find_spec("nnunetv2") and os.environ.get(CT_VARIABLE)):
            raise UnsupportedError(f"it needs nnunetv2, and {CT_VARIABLE} to name a CT in NIfTI")
        import nibabel

        from ..nnunet_folders import dataset_for, plans_for, write_model

        zoomed = zoomed_ct(self.size)
        plans = plans_for([self.patch] * 3, [1.5] * 3, self.widths)
        with tempfile.TemporaryDirectory() as folder:
            case = SegmentationCase(Path(folder, "model"), Path(folder, "ct_0000.nii.gz"))
            write_model(case.model, plans, dataset_for(1, self.classes), mirror=self.mirror)
            nibabel.save(nibabel.Nifti1Image(zoomed, np.diag([*self.spacing, 1])), case.scan)
            yield case


CT = Segmentation("ct")
MIRRORED_CT = Segmentation("ct_mirrored", mirror=(0, 1, 2))
