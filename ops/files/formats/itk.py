"""Reads NRRD, MetaImage and GIPL, and writes the first two, through SimpleITK."""

import gzip
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk  # noqa: N813

from ...core.arrays import Array, as_bytes, dense
from ...core.checks import one_line
from ..claims import DEFLATE, check_declared_size
from ..drafts import CheckedFile
from ..geometry import LPS_TO_RAS, MILLIMETRES, Geometry, unit_of
from ..stack import UNNAMED, Header, Stack, Stored
from . import headers
from .gzips import deflated, zipping

GIPL, GIPL_HEADER_BYTES = (".gipl", ".gz"), 256
NOT_WHOLE = "it did not come out whole. The disk may be full"


def read(path: Path, max_gib: float) -> Stored:
    """Read a NRRD, MetaImage or GIPL file."""
    with _plain_errors():
        reader = _header_of(path, max_gib)
    # For a truncated file, ITK reports whichever error the system had last.
    with _plain_errors(ValueError("its voxels are damaged, cut short or missing.")):
        image = converted(reader.Execute())
    geometry = _stated_geometry(path, reader)
    header = image.header._replace(spacing=_spacing_in(geometry, image.header.spacing))
    return replace(image, geometry=geometry, header=header)


def read_geometry(path: Path) -> Geometry:
    """Return the geometry of a file, without reading its voxels."""
    with _plain_errors():
        return _stated_geometry(path, _header_of(path, np.inf))


def _stated_geometry(path: Path, reader: Any) -> Geometry:
    """Return the geometry as the header states it, without ITK's defaults.

    ITK fills in 1 mm and an orientation where a header has none, and ignores units.
    """
    geometry, suffix = _geometry_of(reader), path.suffix.lower()
    if suffix in headers.NRRD:
        return _as_nrrd_says(headers.read_fields(path), geometry, min(reader.GetDimension(), 3))
    if suffix in headers.METAIMAGE:
        fields = headers.read_fields(path)
        stated = {name for name, value in fields.items() if value.strip("?")}
        has_spacing = not stated.isdisjoint(headers.SPACING)
        is_placed = not stated.isdisjoint(headers.DIRECTION)
        unit = unit_of(fields.get("DistanceUnits", "").strip("?") or "mm")
        return replace(geometry, unit=unit if has_spacing else None, is_anatomical=is_placed)
    return replace(geometry, is_anatomical=suffix not in GIPL)


def _as_nrrd_says(fields: Mapping[str, str], geometry: Geometry, rank: int) -> Geometry:
    """Correct ITK's geometry by the units, spacing and space in a NRRD's header."""
    steps = re.findall(r"\(.*?\)|\S+", fields.get("spacedirections") or fields.get("spacings", ""))
    has_spacing = sum(not re.search("(?i)nan|none", step) for step in steps) >= rank
    names = re.findall('"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    units = [unit_of(each) for each in names if each] or ["mm"]
    lengths = [unit for unit in units if unit in MILLIMETRES]  # A time axis has another unit.
    unit, affine = (lengths or units)[-1], geometry.affine
    if len(set(lengths)) > 1 and len(lengths) == rank and unit:
        factors = [MILLIMETRES[each] / MILLIMETRES[unit] for each in lengths]
        scaling = np.diag(factors + [1] * (4 - rank))
        affine = scaling @ affine if "spaceunits" in fields else affine @ scaling
    unit = unit if has_spacing else None
    return replace(geometry, affine=affine, unit=unit, is_anatomical="space" in fields)


def _spacing_in(geometry: Geometry, stated: tuple[float, ...]) -> tuple[float, ...]:
    """Return the header's exact `stated` spacing, or the geometry's if units were converted."""
    own = geometry.spacing[: len(stated)]
    return stated if np.allclose(own, stated, rtol=0.01, atol=0) else tuple(own.tolist())


def _header_of(path: Path, max_gib: float) -> Any:
    """Check a file's header, and return an ITK reader that has read it."""
    stored, reader = path.stat().st_size, sitk.ImageFileReader()
    reader.SetFileName(str(path))
    if (suffix := path.suffix.lower()) in (*headers.NRRD, *headers.METAIMAGE):
        headers.check_header(path)
    if suffix == ".gz" and not path.name.endswith(".gipl.gz"):
        raise ValueError("ITK unpacks it only if its name ends in .gipl.gz, in lower case.")
    # ITK knows these by their suffixes only in lower case.
    if suffix in (*headers.METAIMAGE, *GIPL):
        reader.SetImageIO("GiplImageIO" if suffix in GIPL else "MetaImageIO")
    reader.ReadImageInformation()
    if 0 in reader.GetSpacing():
        raise ValueError("its header gives a spacing of 0. Put the right one there.")
    dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    shape = [*reader.GetSize(), *[n for n in [reader.GetNumberOfComponents()] if n > 1]]
    if suffix in (".nrrd", ".mha") and not headers.data_files(path):
        check_declared_size(shape, dtype, max_gib, stored, DEFLATE)
    check_declared_size(shape, dtype, max_gib)
    if suffix in GIPL:  # ITK would make up the voxels that are missing.
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            stored = file.seek(0, os.SEEK_END)
        check_declared_size(shape, dtype, max_gib, stored - GIPL_HEADER_BYTES, expansion=1)
    return reader


def _geometry_of(scan: Any) -> Geometry:
    """Return the geometry of an ITK image, or of an ITK reader that has read its header."""
    if (rank := scan.GetDimension()) > 4:
        raise ValueError(f"it has {rank} axes; the most is 4.")
    space = min(rank, 3)
    affine = np.eye(4)
    steps = np.reshape(scan.GetDirection(), (rank, rank)) * scan.GetSpacing()
    affine[:space, :space], affine[:space, 3] = steps[:space, :space], scan.GetOrigin()[:space]
    return Geometry(LPS_TO_RAS @ affine, "mm", True, scan.GetSpacing()[3] if rank > 3 else None)


def converted(scan: Any) -> Stored:
    """Convert an image of SimpleITK."""
    rank, has_channels = scan.GetDimension(), scan.GetNumberOfComponentsPerPixel() > 1
    geometry = _geometry_of(scan)
    # ITK's arrays have the file's axes in reverse, and then the channels.
    voxels = sitk.GetArrayFromImage(scan)
    voxels = voxels.transpose(*range(rank)[::-1], *range(rank, voxels.ndim))
    axes = f"XYZ{UNNAMED}"[:rank] + ("C" if has_channels else "")
    return Stored(voxels, axes, geometry, Header("itk", spacing=scan.GetSpacing()[:3], native=rank))


def check(path: Path, image: Stack) -> None:
    """Accept any image, since NRRD and MetaImage can hold them all."""


def write(path: Path, image: Stack) -> None:
    """Write a compressed NRRD or MetaImage."""
    is_flat = image.flat_axis is not None and not image.is_medical
    image = image.as_scan()
    rank = 4 if image.frames > 1 else 2 if is_flat or image.header.native == 2 else 3
    voxels = image.array.transpose(0, 4, 3, 2, 1)[(0,) * (4 - rank)]
    dtype = {"float16": "f4", "bool": "u1"}.get(voxels.dtype.name, voxels.dtype)
    voxels = dense(voxels, dtype)
    voxels = voxels if image.channels > 1 else voxels[..., 0]
    geometry = (image.geometry or Geometry(np.eye(4), None)).as_itk_places_it()
    # ITK's viewers ignore the units of these formats, so between them the numbers are kept.
    can_name_unit = path.suffix == ".nrrd" or geometry.unit in ("µm", "cm")
    keeps_unit = can_name_unit and isinstance(image.header.native, int) and geometry.unit != "mm"
    geometry = geometry if keeps_unit else geometry.in_unit("mm")
    affine = LPS_TO_RAS @ geometry.affine
    origin, steps = affine[:, 3] * [1, 1, 1, 0], affine.copy()
    steps[:, 3] = 0, 0, 0, geometry.frame_seconds or 1
    spacing = np.linalg.norm(steps, axis=0)
    unit = geometry.unit.replace("µ", "u") if keeps_unit and geometry.unit else None
    # ITK compresses slowly and does not notice every full disk, so it writes only one voxel.
    with _plain_errors(OSError(NOT_WHOLE)):
        scan = sitk.GetImageFromArray(voxels[(slice(1),) * rank], isVector=image.channels > 1)
        scan.SetSpacing(spacing[:rank].tolist())
        scan.SetOrigin(origin[:rank].tolist())
        scan.SetDirection((steps / spacing)[:rank, :rank].ravel().tolist())
        sitk.WriteImage(scan, str(path), useCompression=True)
    size = " ".join(map(str, voxels.shape[:rank][::-1]))
    rewrite = _rewrite_nrrd if path.suffix == ".nrrd" else _rewrite_metaimage
    rewrite(path, size, as_bytes(voxels), [unit] * rank if unit else [])


def _rewrite_nrrd(path: Path, size: str, data: Array, units: list[str]) -> None:
    """Rewrite a one-voxel NRRD from ITK with the image's size, voxels and any units."""
    header = _header_in(path, "\n\n")
    # An axis of channels or complex parts comes first, and is longer than 1.
    header = re.sub(r"(?m)^(sizes:( (?!1\b)\d+)*)( 1)+$", rf"\1 {size}", header)
    if units:
        quoted = " ".join(f'"{unit}"' for unit in units)
        header = header.replace("\nkinds:", f"\nspace units: {quoted}\nkinds:")
    with CheckedFile(path) as file:
        file.write(header.encode())
        with zipping(file) as zipped:
            zipped.write(data.data)


def _rewrite_metaimage(path: Path, size: str, data: Array, units: list[str]) -> None:
    """Rewrite a one-voxel MetaImage from ITK with the image's size, voxels and any unit."""
    header, packed = _header_in(path, "ElementDataFile = LOCAL\n"), deflated(data)
    unit = f"DistanceUnits = {units[0]}\n" if units else ""
    header = re.sub("DimSize = .*", f"{unit}DimSize = {size}", header)
    header = re.sub("CompressedDataSize = .*", f"CompressedDataSize = {len(packed)}", header)
    with CheckedFile(path) as file:
        file.writelines([header.encode(), packed])


def _header_in(path: Path, ending: str) -> str:
    header, found, _ = path.read_bytes().partition(ending.encode())
    if not found:
        raise OSError(NOT_WHOLE)
    return (header + found).decode()


@contextmanager
def _plain_errors(instead: Exception | None = None) -> Iterator[None]:
    """Silence ITK's warnings, and turn its errors into ValueError, or into `instead` if given.

    ITK's errors begin with a place in its source code, which is removed. Its warnings would go
    straight to stderr.
    """
    did_warn = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    except RuntimeError as error:
        reason = re.sub(r"(?s).*(\.[ch]xx:\d+:|\(0x\w+\):|ERROR:)", "", one_line(error))
        raise instead or ValueError(reason.strip(" .")) from error
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(did_warn)
