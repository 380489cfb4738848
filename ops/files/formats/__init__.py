"""Chooses the module that reads or writes a file. Each is imported only when it is needed."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from wgpu_backend.errors import Error, ValidationError

from ...core.arrays import as_array
from ...core.checks import one_line
from ...core.vocabulary import option
from ...streaming.blocks import in_memory
from ..claims import DEFAULT_MAX_GIB, check_declared_size
from ..stack import Stack, Stored
from ..zarr_folders import images_in, is_zarr
from .dicom.entries import is_dicom_file, is_export
from .dicom.series import Series, chosen_series
from .modules import module_of as module_of

# The module of each suffix that can be written.
WRITTEN = {
    **dict.fromkeys((".nii.gz", ".nii", ".mgz", ".mgh"), "nifti"),
    **dict.fromkeys((".nrrd", ".mha"), "itk"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiffs"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".webp"), "pictures"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "zarrs"),
    ".npy": "npy",
}
# For each suffix that can only be read: its module, and the suffix that its results get.
ONLY_READ = {
    **dict.fromkeys((".nii.bz2", ".hdr", ".img", ".hdr.gz", ".img.gz"), ("nifti", ".nii.gz")),
    ".nhdr": ("itk", ".nrrd"),
    ".mhd": ("itk", ".mha"),
    **dict.fromkeys((".gipl", ".gipl.gz"), ("itk", ".nii.gz")),
    ".dcm": ("dicom", ".nii.gz"),
    **dict.fromkeys((".lsm", ".btf", ".stk"), ("tiffs", ".tif")),
    **dict.fromkeys((".gif", ".pgm", ".ppm", ".jp2", ".avif", ".jfif"), ("pictures", ".png")),
}
# The module of each suffix for named labels. Such a file is read by its last suffix.
FOR_LABELS = {".seg.nrrd": "slicer", ".seg.dcm": "dicom.seg", ".rtstruct.dcm": "dicom.rtstruct"}
WITH_SERIES = "tiffs", "zarrs"
LOSSY = (".jpg", ".jpeg")
FORMATS = "NIfTI, Analyze, MGZ, NRRD, MetaImage, GIPL, DICOM, TIFF, OME-Zarr, PNG, JPEG or .npy"
MINC = ".mnc", ".mnc.gz"
TIFF_MARKS = (b"II", b"MM")
# Reading a picture changes global settings of Pillow and tifffile.
_reading_a_picture = threading.Lock()


def suffix_of(path: Path) -> str | None:
    """Return the path's suffix in lower case, or None if no known format has that suffix."""
    name = path.name.lower()
    return next((suffix for suffix in (*WRITTEN, *ONLY_READ) if name.endswith(suffix)), None)


def kind_of(path: Path) -> str:
    """Return the name of the module that handles a path, such as "nifti".

    An unknown suffix gives "pictures", since Pillow recognises files by their contents.
    """
    suffix = suffix_of(path) or ".png"
    if is_zarr(path):
        return "zarrs"
    return "dicom" if path.is_dir() else WRITTEN.get(suffix) or ONLY_READ[suffix][0]


def stem_and_result_suffix(path: Path) -> tuple[str, str]:
    """Return a scan's name without its suffix, and the default suffix for its result."""
    suffix = suffix_of(path)
    if suffix is None or (path.is_dir() and not is_zarr(path)):
        return path.resolve().name, ".nii.gz"
    own = ".png" if suffix in LOSSY else suffix if suffix in WRITTEN else ONLY_READ[suffix][1]
    return path.name[: -len(suffix)], own


def read(
    path: Path | Series,
    max_gib: float = DEFAULT_MAX_GIB,
    as_in_file: bool = False,
    series: int | str | None = None,
    lazily: bool = False,
) -> Stored:
    """Read an image in any supported format, or one `series` of DICOM, a TIFF or an OME-Zarr.

    A picture is read as a viewer shows it. With `as_in_file` it is not rotated, and a TIFF is
    neither inverted nor coloured by its palette. A file that is damaged, or that unpacks to more
    than `max_gib` GiB, raises ValidationError. With `lazily`, an OME-Zarr of any size is opened as
    a Dask array.
    """
    if isinstance(path, Series) or is_dicom(path):
        return _read_dicom(
            path if isinstance(path, Series) else located(path, max_gib, series), max_gib
        )
    with naming_faults(path):
        path.stat()
        if path.name.lower().endswith(MINC):
            raise ValueError("MINC is not supported. Convert it to NIfTI, as mnc2nii does.")
        kind = kind_of(path)
        if kind in ("tiffs", "pictures"):
            with path.open("rb") as file:
                kind = "tiffs" if file.read(2) in TIFF_MARKS else "pictures"
        if series not in (None, 0) and kind not in WITH_SERIES:
            raise ValueError(
                f"it holds one image and is no DICOM, so {option('series')} must be 0."
            )
        if kind == "zarrs":
            image: Stored = module_of(kind).read(path, series)
            if not lazily:
                check_declared_size(image.array.shape, image.array.dtype, max_gib)
                image = replace(image, array=in_memory(image.array))
        elif kind in ("tiffs", "pictures"):
            chosen = [series] if kind == "tiffs" else []
            with _reading_a_picture:
                image = module_of(kind).read(path, max_gib, as_in_file, *chosen)
        else:
            image = module_of(kind).read(path, max_gib)
        as_array("it", np.empty(0, image.array.dtype))
    header = image.header._replace(format=kind, name=str(path), path=path.absolute())
    return replace(image, header=header)


def series_names(path: Path) -> list[str]:
    """Return the name of each image in a TIFF or an OME-Zarr. A name may be empty."""
    with naming_faults(path):
        path.stat()
        if is_zarr(path):
            return [name for name, _ in images_in(path)]
        with _reading_a_picture:
            return [*module_of("tiffs").series_names(path)]


def located(path: Path, max_gib: float, series: int | str | None) -> Series:
    """Return the one scan in a DICOM export or file, or its `series`, without reading pixels."""
    with naming_faults(path):
        return chosen_series(path, max_gib, series)


def _read_dicom(series: Series, max_gib: float) -> Stored:
    with naming_faults(series):
        image: Stored = module_of("dicom.pixels").read(series, max_gib)
    return replace(image, header=image.header._replace(name=str(series), path=series.parts[0]))


def convert(kind: str, given: object) -> Stored:
    """Convert an image of the library that the module `kind` uses: nibabel or SimpleITK."""
    with naming_faults("the image"):
        image: Stored = module_of(kind).converted(given)
        if as_array("it", image.array).size == 0:
            raise ValueError("it is empty.")
    return image


@contextmanager
def naming_faults(subject: object) -> Iterator[None]:
    """Turn any error in the block into a ValidationError: `subject` cannot be read."""
    try:
        yield
    except Exception as error:  # Many libraries, each with many errors for a damaged file.
        if type(error) is Error or str(error).startswith(f"{subject} cannot be read"):
            raise
        raise ValidationError(f"{subject} cannot be read: {_reason(error, subject)}") from error


def write(path: Path, image: Stack) -> None:
    """Write an image in the format of the path's suffix, or refuse if that cannot hold it."""
    writer = writer_of(path)
    writer.check(path, image)
    writer.write(path, image)


def orientation_of(path: Path) -> str | None:
    """Return where the axes of a scan's file point, such as "RAS", if its header tells."""
    if is_dicom(path) or kind_of(path) not in ("nifti", "itk"):
        return None
    try:
        orientation: str | None = module_of(kind_of(path)).read_geometry(path).orientation
    except Exception:  # `read` names the cause, when the file is read.
        return None
    return orientation


def is_dicom(path: Path) -> bool:
    """Return whether a path is taken for DICOM: a folder, a zip, or a file by its name or start.

    A slide may be both TIFF and DICOM, and is then read as its name says.
    """
    return is_export(path) or (
        WRITTEN.get(suffix_of(path) or "") != "tiffs" and is_dicom_file(path)
    )


def _reason(error: Exception, path: object) -> str:
    if type(error).__name__ == "UnidentifiedImageError":
        return f"it is damaged, or is none of {FORMATS}."
    if isinstance(error, MemoryError):
        return f"there is not enough memory for it. {one_line(error)}"
    if isinstance(error, OSError) and error.errno:
        other = f"{error.filename}: " if str(error.filename or path) != str(path) else ""
        return f"{other}{os.strerror(error.errno)}."
    # Our own errors may hold a table.
    return (
        str(error) if type(error) in (ValueError, ValidationError) else one_line(error)
    ) or "it is damaged or cut short."


def writer_of(path: Path) -> ModuleType:
    """Return the module that writes a path's format, or raise ValidationError if none does."""
    if kind := next((x for end, x in FOR_LABELS.items() if path.name.lower().endswith(end)), None):
        return module_of(kind)
    if (suffix := suffix_of(path)) not in WRITTEN:
        raise ValidationError(f"{path} must end in one of {' '.join([*WRITTEN, *FOR_LABELS])}.")
    return module_of(WRITTEN[suffix])
