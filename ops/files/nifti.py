"""NIfTI and FreeSurfer's MGZ, through nibabel."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.fileholders import FileHolder

from wgpu_backend.errors import ValidationError

from ..core.arrays import copy_into
from .claims import DEFLATE, check_claim
from .drafts import CheckedFile
from .geometry import LPS_TO_RAS, Geometry, unit_of
from .image import UNNAMED, Image

if sys.platform == "emscripten":
    import gzip
else:
    from isal import igzip as gzip  # which is several times as fast, and compiled

ZIPPED = (".gz", ".mgz")
MGH = (".mgz", ".mgh")
SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}
# NIfTI-1 holds sizes in 16 bits.
MAX_NIFTI_1_SIZE = 2**15 - 1
SCANNER = 1
# ISA-L's default level, and a fast one of zlib's.
COMPRESSION = 2


def read(path: Path, max_gib: float) -> Image:
    is_zipped = path.suffix.lower() in ZIPPED
    with gzip.open(path) if is_zipped else path.open("rb") as file:
        scan = _kind_of(path, file).from_file_map({"image": FileHolder(fileobj=file)}, mmap=False)
        stored, expansion = path.stat().st_size, DEFLATE if is_zipped else 1
        check_claim(scan.shape, scan.get_data_dtype(), max_gib, stored, expansion)
        voxels = np.asarray(scan.dataobj)
        while file.read(2**20):  # nibabel stops before the checksum.
            pass
    # After the three axes of space, the first may be time, and any more are channels.
    size, others = (*voxels.shape, 1, 1)[:3], [n for n in voxels.shape[3:] if n > 1]
    voxels = voxels.reshape((*size, *others[:1], *([-1] if others[1:] else [])))
    axes = "ZYX" + (UNNAMED + "C")[: voxels.ndim - 3]
    if colours := voxels.dtype.names:
        voxels = np.stack([voxels[name].reshape(*size, -1) for name in colours], axis=-1)
        axes = f"ZYX{UNNAMED}C"
    has_alpha = "A" in (colours or ())
    image = Image(voxels, axes, _geometry_of(scan), is_scan=True, has_alpha=has_alpha, header=scan)
    return replace(image, spacing=tuple(abs(float(n)) for n in scan.header.get_zooms()[:3]))


def _kind_of(path: Path, file: Any) -> Any:
    if path.suffix.lower() in MGH:
        return nibabel.MGHImage
    start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    file.seek(0)
    for kind in nibabel.Nifti1Image, nibabel.Nifti2Image:
        if kind.header_class.may_contain_header(start):
            return kind
    raise ValueError("it does not start with a NIfTI header.")


def _geometry_of(scan: Any) -> Geometry:
    if isinstance(scan, nibabel.MGHImage):
        return Geometry(scan.affine, "mm", True, float(scan.header["tr"]) / 1000 or None)
    header = scan.header
    # Other bits than these are junk that some writers leave.
    codes = nibabel.nifti1.unit_codes.label
    space, time = (codes.get(int(header["xyzt_units"]) & bits, "unknown") for bits in (0x07, 0x38))
    seconds = float(header["pixdim"][4]) * SECONDS.get(time, 0)
    is_placed = bool(header["sform_code"] or header["qform_code"])
    # Without a place, ITK puts it at the origin. nibabel would centre it, and flip it.
    affine = scan.affine if is_placed else LPS_TO_RAS @ np.diag([*header["pixdim"][1:4], 1])
    return Geometry(
        affine, "mm" if space == "unknown" else unit_of(space), is_placed, seconds or None
    )


def has_two_orientations(image: Image) -> bool:
    """Whether it is a NIfTI whose qform and sform point different ways."""
    if not isinstance(scan := image.header, nibabel.Nifti1Image):
        return False
    forms = (form for form, code in (scan.get_qform(True), scan.get_sform(True)) if code)
    return len({nibabel.aff2axcodes(form) for form in forms}) > 1


def check(path: Path, image: Image) -> None:
    if path.suffix.lower() in MGH and image.frames > 1 and image.channels > 1:
        raise ValidationError("this format cannot hold both frames and channels. Write a NIfTI.")


def write(path: Path, image: Image) -> None:
    image = image.as_scan()
    others = [n for n in (image.frames, image.channels) if n > 1]
    dtype = np.float32 if image.array.dtype == np.float16 else image.array.dtype
    # nibabel would reorder the voxels on one core.
    backwards = np.empty(image.array.transpose(1, 0, 4, 3, 2).shape, dtype)
    copy_into(backwards, image.array.transpose(1, 0, 4, 3, 2))
    voxels = backwards.reshape(*others[::-1], *image.size[::-1]).T
    if image.keeps_rank and len(image.spacing) == 2 and not others:
        voxels = voxels[..., 0]
    geometry = image.geometry or Geometry(np.eye(4), None)
    make = _as_mgh if path.suffix.lower() in MGH else _as_nifti
    with _writing(path) as file:
        make(voxels, geometry, image).to_file_map({"image": FileHolder(fileobj=file)})


def _as_mgh(voxels: Any, geometry: Geometry, image: Image) -> Any:
    is_known = voxels.dtype.name in ("uint8", "int16", "int32", "float32")
    voxels = voxels if is_known else voxels.astype("f4" if voxels.dtype.kind == "f" else "i4")
    scan = nibabel.MGHImage(voxels, geometry.in_unit("mm").affine)
    scan.header["tr"] = 1000 * (geometry.frame_seconds or 0)
    return scan


def _as_nifti(voxels: Any, geometry: Geometry, image: Image) -> Any:
    if isinstance(like := image.header, nibabel.Nifti1Image):
        scan = type(like)(voxels, like.affine, like.header, dtype=voxels.dtype)
        # These describe the scan's values, and would mislead a viewer.
        scan.header["cal_min"] = scan.header["cal_max"] = scan.header["intent_code"] = 0
        return scan
    kind = nibabel.Nifti2Image if max(voxels.shape) > MAX_NIFTI_1_SIZE else nibabel.Nifti1Image
    is_small = (geometry.millimetres or 1) < 1
    affine = geometry.in_unit("µm" if is_small else "mm").affine
    scan = kind(voxels, affine, dtype=voxels.dtype)
    if geometry.millimetres:
        # A qform cannot hold a shear, such as that of a tilted gantry.
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        is_square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)
        scan.set_qform(affine, SCANNER if is_square else 0)
        scan.set_sform(affine, SCANNER)
        scan.header.set_xyzt_units("micron" if is_small else "mm", "sec")
    if geometry.frame_seconds and image.frames > 1:
        scan.header["pixdim"][4] = geometry.frame_seconds
    return scan


@contextmanager
def _writing(path: Path) -> Iterator[Any]:
    with CheckedFile(path) as file:
        if path.suffix.lower() not in ZIPPED:
            yield file
            return
        with gzip.GzipFile("", "wb", COMPRESSION, file, mtime=0) as zipped:
            yield zipped
