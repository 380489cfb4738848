"""Reads a scan as TotalSegmentator does: its first volume, turned to the nearest of RAS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix
from ..core.splitting import Shape
from ..files.axes import NetworkInput, arranged
from ..files.formats.dicom.series import Series
from ..files.orientation import Reorientation
from ..files.stack import Stack
from ..pipeline.reading import Reader, with_read_notes
from ..transforms.axes import Reorient
from ..transforms.sample import Sample, Scan

# nnU-Net has the axes of a scan in RAS in reverse.
ORIENTATION = "SAR"
# TotalSegmentator converts DICOM to NIfTI in this orientation, and scripts rely on it.
CONVERTED = "LAS"


@dataclass(frozen=True)
class ScanReader(Reader):
    """A reader of the scan for a TotalSegmentator task, whose `modality` is "CT" or "MR"."""

    modality: str

    def why_unsuited(self, series: Series) -> str | None:
        """Pass over a single slice, and a series of another modality."""
        return "it is a single slice" if series.is_flat else self._other(series.first.modality)

    def read(self, sources: Sequence[Any]) -> Sample:
        """Read a scan, and return it on the axes S, A and R, with its spacing in millimetres."""
        if len(sources) > 1:
            raise ValidationError(f"there are {len(sources)} files, and the task takes one scan.")
        stored = self._stored(sources[0])
        with error_prefix(name := stored.header.name):
            whole = arranged(stored, NetworkInput(3, 1), self.axes)
            if min(whole.size) == 1:
                raise ValidationError("it is a single slice, and the task takes a volume.")
            if not (whole.geometry and whole.orientation and whole.geometry.millimetres):
                raise ValidationError(
                    "it does not give its orientation and spacing, so left could not be told from "
                    "right. Give the DICOM, or a NIfTI with a qform or an sform."
                )
            if whole.array.dtype.kind not in "iub" and not _fits_integers(whole.array[0]):
                raise ValidationError(
                    "it holds NaN, or values beyond those of a CT or an MRI. Replace them with "
                    "that of air, as numpy.nan_to_num(scan, nan=-1024) does for a CT."
                )
        image = replace(whole, array=whole.array[:1])
        steps = whole.geometry.in_unit("mm").spacing.astype(np.float32)  # as in a NIfTI's header
        sample = Sample.of(Scan(image, (image.header,), added_axes=2), tuple(steps.tolist()))
        sample = with_read_notes(Reorient(ORIENTATION).apply(sample), [(name, whole)])
        if whole.frames > 1:
            sample = sample.with_note(f"{name} holds {whole.frames} volumes. The first is used.")
        if remark := self._other(getattr(image.header.native, "modality", "")):
            sample = sample.with_note(f"{name}: {remark}, so the labels may be wrong.")
        return sample

    def _other(self, modality: str) -> str | None:
        is_other = modality and modality != self.modality
        return f"it is {modality}, and the task takes {self.modality}" if is_other else None


def flipped_axes(scan: Stack) -> Shape:
    """Return which of S, A and R run backwards in the NIfTI that TotalSegmentator would read."""
    own = CONVERTED if scan.header.format == "dicom" else scan.orientation
    return Reorientation.between(own or ORIENTATION, ORIENTATION).flipped


def _fits_integers(array: Any) -> bool:
    return array.dtype.kind == "f" and -(2**31) < float(array.min()) <= float(array.max()) < 2**31
