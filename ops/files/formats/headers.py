"""Reads the text headers of NRRD and MetaImage, for what ITK ignores or does not report."""

import io
import itertools
import re
from pathlib import Path

NRRD, METAIMAGE = (".nrrd", ".nhdr"), (".mha", ".mhd")
# Enough for a header that lists a data file for each slice.
MAX_HEADER_BYTES = 2**22
# The last field of a MetaImage's header, and NRRD's name for the same.
DATA_FILE = "ElementDataFile", "datafile"
# MetaImage has several names for each of these.
SPACING = "ElementSpacing", "ElementSize"
DIRECTION = "TransformMatrix", "Rotation", "Orientation", "AnatomicalOrientation"
ORIGIN = "Offset", "Position", "Origin"


def read_fields(path: Path) -> dict[str, str]:
    """Return a header's fields by name. A NRRD's names are put in lower case, without spaces.

    If the data files are given as a LIST, that field's value holds their names as further lines.
    """
    is_nrrd, fields = path.suffix.lower() in NRRD, {}
    with path.open("rb") as file:
        start = io.BytesIO(file.read(MAX_HEADER_BYTES))
    # Line by line, since decoding the voxels that follow would take as long as reading them.
    text = io.TextIOWrapper(start, encoding="utf-8", errors="surrogateescape")
    lines = (line.removesuffix("\n") for line in text)
    for line in itertools.takewhile(bool, lines) if is_nrrd else lines:
        name, _, value = line.partition(": " if is_nrrd else "=")
        name, value = name.replace(" ", "").lower() if is_nrrd else name.strip(), value.strip()
        is_list = name in DATA_FILE and value.startswith("LIST")
        fields[name] = "\n".join([value, *lines]) if is_list else value
        if name in DATA_FILE and not is_nrrd:
            break
    return fields


def data_files(path: Path) -> list[Path]:
    """Return the separate files that hold a header's voxels, or none if they are inline."""
    fields = read_fields(path)
    value, *names = next((fields[key] for key in DATA_FILE if key in fields), "").split("\n")
    if value.upper() in ("", "LOCAL"):
        return []
    if numbered := re.fullmatch(r"(.*%\d*d.*?)( +-?\d+){0,4}", value):
        before, after = map(re.escape, re.split(r"%\d*d", Path(numbered[1]).name, maxsplit=1))
        folder = (path.parent / numbered[1]).parent
        pattern = f"{before} *-?\\d+{after}"
        return sorted(each for each in folder.iterdir() if re.fullmatch(pattern, each.name))
    return [path.parent / name.strip() for name in names or [value] if name.strip()]


def check_header(path: Path) -> None:
    """Refuse a header that ITK would misread, or would refuse without naming the cause."""
    fields = read_fields(path)
    if fields.get("encoding") in ("bz2", "bzip2"):
        raise ValueError("it is compressed with bzip2, which ITK lacks. Save it with gzip, or raw.")
    if path.suffix.lower() in METAIMAGE:
        with path.open("rb") as file:
            if re.search(b"\r[^\n]", file.readline(MAX_HEADER_BYTES)) and "NDims" in fields:
                raise ValueError("its header's lines end in CR alone. Save it with LF or CRLF.")
    for name in (*SPACING, *DIRECTION, *ORIGIN, "spacings"):
        if re.search(r"\d,\d", value := fields.get(name, "")):
            raise ValueError(f"its header has decimal commas, in '{value}'. Write them as points.")
    for name in filter(fields.__contains__, SPACING):
        if "," in fields[name] or str(len(fields[name].split())) < fields.get("NDims", ""):
            raise ValueError(f"its {name} is '{fields[name]}'; expected a number for each axis.")
    for each in data_files(path):
        if not each.is_file():
            raise ValueError(f"its data file {each} is missing.")
