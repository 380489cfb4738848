"""Reads NIfTI, Analyze and FreeSurfer's MGZ, and writes NIfTI and MGZ, through nibabel."""

import bz2
import io
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.dom import minidom

import nibabel
import numpy as np
from nibabel.fileholders import FileHolder
from nibabel.imageglobals import LoggingOutputSuppressor
from nibabel.volumeutils import apply_read_scaling

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array, dense
from ..claims import DEFLATE, check_declared_size
from ..descriptions import logger
from ..drafts import CheckedFile
from ..geometry import LPS_TO_RAS, Geometry, unit_of, with_steps
from ..labels import colour_of, on_one_line
from ..stack import UNNAMED, Header, Stack, Stored
from .gzips import gzip, zipping
from .parts import parts_of

ZIPPED = (".gz", ".mgz")
MGH = (".mgz", ".mgh")
OPENERS: dict[str, Any] = {**dict.fromkeys(ZIPPED, gzip.open), ".bz2": bz2.open}
# The highest compression ratio for each suffix. bzip2 has no useful bound.
EXPANSIONS = {**dict.fromkeys(ZIPPED, DEFLATE), ".bz2": None}
SINGLES = nibabel.Nifti1Image, nibabel.Nifti2Image
PAIRS = nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage
# The bytes of an MGH header that say whether its spacing and orientation are valid.
GOOD_RAS_FLAG = slice(28, 30)
SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}
# NIfTI-1 holds sizes in 16 bits.
MAX_NIFTI_1_SIZE = 2**15 - 1
# Codes of a qform or an sform.
SCANNER, ALIGNED = 1, 2
# Few enough to stay in the cache between unpacking and copying.
BYTES_PER_READ = 2**18


class NiftiHeader(NamedTuple):
    """The affine and the header of nibabel's image, which a NIfTI of the same grid takes over."""

    affine: Array
    header: Any


def read(path: Path, max_gib: float) -> Stored:
    """Read a NIfTI, Analyze or MGZ file, and verify its checksum if it is compressed."""
    with _opened(path) as (scan, geometry, file):
        data = parts_of(path)[-1]
        expansion = EXPANSIONS.get(data.suffix.lower(), 1)
        check_declared_size(
            scan.shape, scan.get_data_dtype(), max_gib, data.stat().st_size, expansion
        )
        voxels = _voxels_of(scan.dataobj, file)
        while file.read(BYTES_PER_READ):  # up to the checksum
            pass
    return _stored(voxels, scan, geometry)


def _voxels_of(proxy: Any, file: Any) -> Array:
    """Read and scale a file's voxels, whose offset, shape and type nibabel's `proxy` gives.

    nibabel would unpack them in one piece and copy them, which takes twice the time and memory.
    """
    data = np.empty(math.prod(map(int, proxy.shape)) * proxy.dtype.itemsize, np.uint8)
    file.seek(proxy.offset)
    for part in np.split(data, range(BYTES_PER_READ, len(data), BYTES_PER_READ)):
        if file.readinto(part.data) < len(part):
            raise ValueError("it ends before its last voxel, so it is damaged or cut short.")
    stored = data.view(proxy.dtype).reshape(proxy.shape, order=proxy.order)
    return np.asarray(apply_read_scaling(stored, np.asarray(proxy.slope), np.asarray(proxy.inter)))


def converted(scan: Any) -> Stored:
    """Convert an image of nibabel, whose affine may be newer than its header."""
    if not isinstance(scan, nibabel.AnalyzeImage | nibabel.MGHImage) or scan.affine is None:
        raise ValidationError(
            f"nibabel's {type(scan).__name__} is no NIfTI, Analyze or MGH image with an affine. "
            "Give Image(array, affine)."
        )
    path = Path(scan.get_filename() or "")
    # nibabel has put 1 mm where the file has no spacing, so only the file can tell.
    lacks_spacing = path.is_file() and not read_geometry(path).unit
    scan = type(scan)(scan.dataobj, scan.affine, scan.header)  # which brings the header up to date
    geometry = _geometry_of(scan, lacks_spacing and np.allclose(scan.header.get_zooms()[:3], 1))
    stored = _stored(np.asarray(scan.dataobj), scan, geometry)
    return replace(
        stored, header=stored.header._replace(path=path.absolute() if path.name else None)
    )


def _stored(voxels: Any, scan: Any, geometry: Geometry) -> Stored:
    """Name the axes of nibabel's array: three of space, then one that may be time, then channels.

    Any further axes are merged into the channels. So are colours, which nibabel has as records.
    """
    size, others = (*voxels.shape, 1, 1)[:3], [n for n in voxels.shape[3:] if n > 1]
    if colours := voxels.dtype.names:
        voxels = np.stack([voxels[name].reshape(*size, -1) for name in colours], axis=-1)
    elif len(others) > 1:
        voxels = voxels.reshape(*size, others[0], -1)
    axes = f"XYZ{UNNAMED}C" if colours or len(others) > 1 else "XYZ".ljust(voxels.ndim, UNNAMED)
    spacing = tuple(abs(float(n)) for n in scan.header.get_zooms()[:3])
    native = NiftiHeader(scan.affine, scan.header)
    header = Header("nifti", spacing=spacing, has_alpha="A" in (colours or ()), native=native)
    return Stored(voxels, axes[: voxels.ndim], geometry, header)


def read_geometry(path: Path) -> Geometry:
    """Return the geometry of a file, without reading its voxels."""
    with _opened(path) as (_, geometry, _):
        return geometry


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Geometry, Any]]:
    """Yield nibabel's image, its geometry, and the open file that holds its voxels."""
    with ExitStack() as stack:
        files = [
            stack.enter_context(OPENERS.get(part.suffix.lower(), open)(part, "rb"))
            for part in parts_of(path)
        ]
        kind, lacks_pixdim = _peek(files[0], path.suffix.lower() in MGH, is_pair=len(files) == 2)
        holders = {"header": FileHolder(fileobj=files[0]), "image": FileHolder(fileobj=files[-1])}
        holders["mat"] = FileHolder(str(path.with_suffix(".mat")))  # SPM's affine, if there is one
        with LoggingOutputSuppressor():
            scan = kind.from_file_map(holders, mmap=False)
        geometry = _geometry_of(scan, lacks_pixdim)
        if lacks_pixdim and geometry.unit:  # nibabel has put 1, but the sform tells the spacing.
            scan.header["pixdim"][1:4] = geometry.spacing
        yield scan, geometry, files[-1]


def _peek(file: Any, is_mgh: bool, is_pair: bool) -> tuple[Any, bool]:
    """Return nibabel's class for a file, and whether its header lacks the spacing of an axis."""
    start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    file.seek(0)
    if is_mgh:
        return nibabel.MGHImage, start[GOOD_RAS_FLAG] == bytes(2)
    for kind in PAIRS if is_pair else SINGLES:
        if kind.header_class.may_contain_header(start):
            stored = kind.header_class(start[: kind.header_class.sizeof_hdr], check=False)
            steps = stored["pixdim"][1:4][stored["dim"][1:4] > 1]
            return kind, not (np.isfinite(steps).all() and steps.all())
    raise ValueError("it does not start with a NIfTI header.")


def _geometry_of(scan: Any, lacks_pixdim: bool) -> Geometry:
    if isinstance(scan, nibabel.MGHImage):
        seconds = float(scan.header["tr"]) / 1000
        return Geometry(
            scan.affine, None if lacks_pixdim else "mm", not lacks_pixdim, seconds or None
        )
    header = scan.header
    # ITK puts a scan without a qform or sform at the origin. nibabel would centre and flip it.
    unplaced = LPS_TO_RAS @ np.diag([*header["pixdim"][1:4], 1])
    if not isinstance(scan, nibabel.Nifti1Pair):  # Analyze cannot tell left from right.
        return Geometry(scan.affine, None if lacks_pixdim else "mm", itk_affine=unplaced)
    # Other bits than these are junk that some writers leave.
    codes = nibabel.nifti1.unit_codes.label
    space, time = (codes.get(int(header["xyzt_units"]) & bits, "unknown") for bits in (0x07, 0x38))
    seconds = float(header["pixdim"][4]) * SECONDS.get(time, 0)
    is_placed = bool(header["sform_code"] or header["qform_code"])
    affine = scan.affine if is_placed else unplaced
    unit = "mm" if space == "unknown" else unit_of(space)
    geometry = Geometry(affine, unit, is_placed, seconds or None)
    if lacks_pixdim:
        # An sform with steps of 1 is what writers leave if they know no better.
        has_sform = header["sform_code"] and not np.allclose(geometry.spacing, 1)
        return geometry if has_sform else replace(geometry, unit=None)
    return replace(geometry, itk_affine=_itk_affine(header)) if header["sform_code"] else geometry


def _itk_affine(header: Any) -> Array | None:
    """Return the affine that ITK gives a NIfTI with an sform, or None if it equals the sform."""
    sform = header.get_sform()
    if not np.linalg.det(sform[:3, :3]):
        return None
    steps = np.where(header["dim"][0] > np.arange(3), header["pixdim"][1:4], _steps_of(sform))
    # ITK prefers the qform, unless the sform is in scanner coordinates.
    prefers_qform = header["qform_code"] and header["sform_code"] != SCANNER
    own = header.get_qform() if prefers_qform else with_steps(sform, steps.tolist())
    return None if np.allclose(own, sform, atol=1e-3 * steps.min()) else own


def _steps_of(affine: Array) -> Array:
    return np.asarray(np.linalg.norm(affine[:3, :3], axis=0))


def has_two_orientations(image: Stack) -> bool:
    """Return whether the image is a NIfTI whose qform and sform differ in orientation."""
    header: Any = getattr(image.header.native, "header", None)
    if not isinstance(header, nibabel.Nifti1Header):
        return False
    forms = (form for form, code in (header.get_qform(True), header.get_sform(True)) if code)
    return len({nibabel.aff2axcodes(form) for form in forms}) > 1


def check(path: Path, image: Stack) -> None:
    """Refuse to write an image with both frames and channels as MGZ, which has only four axes."""
    if path.suffix.lower() in MGH and image.frames > 1 and image.channels > 1:
        raise ValidationError("this format cannot hold both frames and channels. Write a NIfTI.")


def write(path: Path, image: Stack) -> None:
    """Write a NIfTI or an MGZ. A NIfTI keeps the header of the scan that the image came from."""
    image = image.as_scan()
    others = [n for n in (image.frames, image.channels) if n > 1]
    dtype = {"float16": "f4", "bool": "u1"}.get(image.array.dtype.name, image.array.dtype)
    # nibabel would reorder the voxels on one core.
    backwards = dense(image.array.transpose(1, 0, 4, 3, 2), dtype)
    voxels = backwards.reshape(*others[::-1], *image.size[::-1]).T
    if len(image.header.spacing) == 2 and not others:
        voxels = voxels[..., 0]
    geometry = image.geometry or Geometry(np.eye(4), None)
    if path.suffix.lower() in MGH:
        scan = _as_mgh(voxels, geometry, image)
    else:
        scan = _as_nifti(voxels, geometry, image)
        _add_label_table(scan.header, image.header.labels)
    with _writing(path) as file:
        scan.to_file_map({"image": FileHolder(fileobj=file)})


def header_for_masks(image: Stack) -> bytes:
    """Return all that comes before the voxels, in a NIfTI of a uint8 mask on an image's grid."""
    assert image.geometry is not None
    scan = _as_nifti(np.broadcast_to(np.uint8(0), image.size), image.geometry, image)
    _add_label_table(header := scan.header, None)
    header.set_slope_inter(1, 0)
    header.write_to(file := io.BytesIO())
    return file.getvalue().ljust(header.get_data_offset(), b"\0")


def _add_label_table(header: Any, names: Mapping[int, str] | None) -> None:
    """Replace the header's table of labels. It is Caret's XML, as in TotalSegmentator's files."""
    header.extensions[:] = [x for x in header.extensions if b"<LabelTable" not in x.content]
    if names is None:
        return
    xml = minidom.Document()

    def add(parent: Any, tag: str, **attributes: str) -> Any:
        element = parent.appendChild(xml.createElement(tag))
        for key, value in attributes.items():
            element.setAttribute(key, value)
        return element

    volume = add(add(xml, "CaretExtension"), "VolumeInformation", Index="0")
    table = add(volume, "LabelTable")
    for label, name in names.items():
        red, green, blue = (f"{n / 255:.6g}" for n in colour_of(label))
        entry = add(table, "Label", Key=str(label), Red=red, Green=green, Blue=blue, Alpha="1")
        # Scripts search for the names as CDATA, which cannot hold its own end.
        as_node = xml.createTextNode if "]]>" in name else xml.createCDATASection
        entry.appendChild(as_node(on_one_line(name)))
    add(volume, "VolumeType").appendChild(xml.createCDATASection("Label"))
    text = xml.toxml("UTF-8")
    header.extensions.insert(0, nibabel.nifti1.Nifti1Extension(0, text))


def _as_mgh(voxels: Any, geometry: Geometry, image: Stack) -> Any:
    is_known = voxels.dtype.name in ("uint8", "int16", "int32", "float32")
    stored = voxels if is_known else voxels.real.astype("f4" if voxels.dtype.kind == "f" else "i4")
    if not (is_known or voxels.dtype.kind == "f" or np.array_equal(stored, voxels)):
        raise ValidationError(f"this format cannot hold its {voxels.dtype} values. Write a NIfTI.")
    scan = nibabel.MGHImage(stored, geometry.in_unit("mm").affine)
    scan.header["tr"] = 1000 * (geometry.frame_seconds or 0)
    return scan


def _as_nifti(voxels: Any, geometry: Geometry, image: Stack) -> Any:
    like = image.header.native
    if isinstance(like, NiftiHeader) and isinstance(
        like.header, nibabel.AnalyzeHeader
    ):  # or NIfTI's
        is_nifti_2 = isinstance(like.header, nibabel.Nifti2Header)
        kind = nibabel.Nifti2Image if is_nifti_2 else nibabel.Nifti1Image
        scan = kind(voxels, like.affine, like.header, dtype=voxels.dtype)
        # These describe the scan's values, and would mislead a viewer.
        scan.header["cal_min"] = scan.header["cal_max"] = scan.header["intent_code"] = 0
        return scan
    kind = nibabel.Nifti2Image if max(voxels.shape) > MAX_NIFTI_1_SIZE else nibabel.Nifti1Image
    is_small = (geometry.millimetres or 1) < 1
    placed = geometry.in_unit("µm" if is_small else "mm")
    scan = kind(voxels, placed.affine, dtype=voxels.dtype)
    if geometry.millimetres:
        # A qform cannot hold a shear, such as that of a tilted gantry.
        qform = placed.as_itk_places_it().affine
        directions = qform[:3, :3] / _steps_of(qform)
        is_square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)
        scan.set_qform(qform, SCANNER if is_square else 0)
        if not is_square:
            logger.warning("The grid is sheared, so ITK may refuse this NIfTI. It opens a NRRD.")
        scan.set_sform(placed.affine, SCANNER if placed.itk_affine is None else ALIGNED)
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
        with zipping(file) as zipped:
            yield zipped
