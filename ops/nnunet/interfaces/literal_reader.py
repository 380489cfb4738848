"""Reads a case as nnU-Net would, even where `NnUNetReader` asks how the scan is oriented."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from ...files.geometry import Geometry
from ...files.orientation import Reorientation
from ...files.stack import Stack
from ...transforms.sample import Scan
from ..configuration import Configuration
from ..reader import REORIENTED, STORED, NnUNetReader


class LiteralReader(NnUNetReader):
    """A reader that takes channels in the order given, and orients as nibabel or ITK would."""

    @classmethod
    def of(cls, configuration: Configuration, channels: Sequence[str]) -> Self:
        """Return the reader that a model's plans name, for files with these channels."""
        return cls(configuration.reader, channels, configuration.typical_spacing, (), STORED)

    def geometry_of(self, image: Stack) -> Geometry:
        """Return the geometry that the reader's library gives a scan, whatever its file lacks."""
        assert image.geometry is not None
        if self._is_itk:
            geometry = image.geometry.as_itk_places_it()
            geometry = geometry.in_unit("mm") if image.header.format == "nifti" else geometry
        else:
            affine = getattr(image.header.native, "affine", image.geometry.affine)
            geometry = replace(image.geometry, affine=affine)
        return replace(geometry, is_anatomical=True)

    def spacing_of(self, scan: Scan) -> list[float]:
        """Return the spacing, along nnU-Net's z, y and x, of a scan that has been read."""
        assert scan.image is not None
        return self._spacing(scan.image, scan.archive_axes)

    def _in_order(self, paths: Sequence[Path]) -> Sequence[Path]:
        return paths

    def _turn(self, image: Stack, is_dicom: bool) -> Reorientation:
        turns = self._reorients and image.is_medical and image.geometry
        if turns and (own := self.geometry_of(image).orientation):
            return Reorientation.between(own, REORIENTED[::-1])
        return super()._turn(image, is_dicom)
