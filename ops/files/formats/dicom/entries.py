"""Finds the files of a DICOM export, which may lie at any depth in a folder or in a zip."""

import os
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ....core.vocabulary import setting
from ...zarr_folders import is_zarr

SUFFIXES = ".dcm", ".ima", ".dicom"
COMPRESSIONS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
MARK_START, MARK = 128, b"DICM"
# Old files have no mark, and start at once with an early tag of group 2 or 8.
FIRST_TAGS = tuple(bytes([group, 0, tag, 0]) for group in (2, 8) for tag in (0, 1, 2, 5, 8, 0x16))


class Entry(NamedTuple):
    """A file on the disk, or a member of a zip.

    Attributes:
        path: The absolute path of the file or the zip.
        member: Its name in the zip, or None.
        name: Its path below the export's root.
        size: Its bytes, unpacked.
    """

    path: Path
    member: str | None
    name: PurePosixPath
    size: int


class Opener(ExitStack):
    """A context that opens entries, and keeps their zips open until it ends."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[Path, zipfile.ZipFile] = {}

    def open(self, entry: Entry) -> IO[bytes]:
        """Open an entry for reading. The caller closes it."""
        if entry.member is None:
            return entry.path.open("rb")
        if entry.path not in self._archives:
            self._archives[entry.path] = self.enter_context(zipfile.ZipFile(entry.path))
        return self._archives[entry.path].open(entry.member)


def starts_as_dicom(file: IO[bytes]) -> bool:
    """Return whether a file's first bytes are those of DICOM, and rewind it."""
    start = file.read(MARK_START + len(MARK))
    file.seek(0)
    return start[MARK_START:] == MARK or start.startswith(FIRST_TAGS)


def is_export(path: Path) -> bool:
    """Return whether a path stands for many files: a folder but no Zarr, a DICOMDIR or a zip."""
    return (path.is_dir() and not is_zarr(path)) or path.name.upper() == "DICOMDIR" or _is_zip(path)


def is_dicom_file(path: Path) -> bool:
    """Return whether a file is named as DICOM, or starts as DICOM does."""
    with suppress(OSError):
        if path.suffix.lower() not in SUFFIXES and path.is_file():
            with path.open("rb") as file:
                return starts_as_dicom(file)
    return path.suffix.lower() in SUFFIXES


def root_of(path: Path) -> Path:
    """Return the folder of a DICOMDIR, which is read as a whole, and any other path as it is."""
    return path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path


def entries_in(root: Path, max_gib: float, skipped: Collection[Path] = ()) -> Iterator[Entry]:
    """Yield the visible files at or below `root`, except at or below the real paths `skipped`.

    A zip within a folder is looked into if it can be, and else yielded as one more file.
    """
    if not root.is_dir():
        own = Entry(root.absolute(), None, PurePosixPath(root.name), root.stat().st_size)
        yield from _members(own, PurePosixPath(), max_gib) if _is_zip(root) else [own]
        return
    seen = {*map(str, skipped)}
    for folder, folders, names in os.walk(root, onerror=_raise, followlinks=True):
        real = os.path.realpath(folder)
        folders[:] = [] if real in seen else sorted(filter(_is_visible, folders))
        if real in seen:  # Links may lead in a circle.
            continue
        seen.add(real)
        above = PurePosixPath(Path(folder).relative_to(root).as_posix())
        for name in sorted(filter(_is_visible, names)):
            path = Path(real, name)
            if str(path) in seen or not path.is_file():
                continue
            entries = [Entry(path, None, above / name, path.stat().st_size)]
            with suppress(ValueError, OSError):
                entries = (
                    _members(entries[0], above / path.stem, max_gib) if _is_zip(path) else entries
                )
            yield from entries


def _members(archive: Entry, above: PurePosixPath, max_gib: float) -> list[Entry]:
    try:
        with zipfile.ZipFile(archive.path) as file:
            infos = [info for info in file.infolist() if not info.is_dir()]
    except zipfile.BadZipFile:
        raise ValueError("it is no zip, or is cut short.") from None
    if (gib := sum(info.file_size for info in infos) / 2**30) > max_gib:
        raise ValueError(
            f"it claims to unpack to {gib:,.1f} GiB, and the limit is {max_gib:g}. If that is "
            f"right, raise {setting('max_gib')}."
        )
    if any(info.flag_bits & 1 or info.compress_type not in COMPRESSIONS for info in infos):
        raise ValueError("it has a password, or a compression that Python lacks. Unzip it first.")
    entries = []
    for info in sorted(infos, key=lambda info: info.filename):
        parts = [x for x in info.filename.replace("\\", "/").split("/") if x not in ("", ".", "..")]
        if parts and all(map(_is_visible, parts)):
            entries.append(
                Entry(archive.path, info.filename, above.joinpath(*parts), info.file_size)
            )
    return entries


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
