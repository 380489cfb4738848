"""`wgpu-ops series`: lists the series of a DICOM export, a TIFF or an OME-Zarr."""

import sys
from pathlib import Path

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import Flags, using_vocabulary
from ..files import formats
from ..files.claims import check_max_gib
from ..files.formats.dicom.entries import root_of
from ..files.formats.dicom.series import export_at, format_series, result_names
from ..files.labels import on_one_line
from .reports import printing_notes


def print_series(path: Path, max_gib: float) -> None:
    """Print a line for each series at a path, with its name or that of its result."""
    if formats.kind_of(path) in formats.WITH_SERIES:
        names = map(on_one_line, formats.series_names(path))
        _print("\n".join(["series  name", *(f"{n:>6}  {x}".rstrip() for n, x in enumerate(names))]))
        return
    with using_vocabulary(Flags()), formats.naming_faults(path):
        export = export_at(path, check_max_gib(max_gib))
    if not export.series:
        raise ValidationError(f"{path} holds no DICOM series of images.")
    _print(format_series(export.series, result_names(root_of(path), export)))
    with printing_notes():
        export.report(path, export.series)


def _print(table: str) -> None:
    # A console's code page may lack a description's letters.
    encoding = sys.stdout.encoding or "utf-8"
    print(table.encode(encoding, "replace").decode(encoding), flush=True)
