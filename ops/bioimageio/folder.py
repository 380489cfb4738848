"""Finds the files of a bioimage.io package, in a folder or a zip, and verifies their checksums."""

import hashlib
import os
import posixpath
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from wgpu_backend.errors import ValidationError

from ..core.checks import one_line
from ..core.vocabulary import setting

# What a package's description may be called, with the preferred names first.
STEMS, SUFFIXES = ("bioimageio", "*.bioimageio", "rdf", "model"), (".yaml", ".yml")
# What zipfile raises for an archive that is damaged, encrypted or packed in an unknown way.
UNREADABLE = OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error


class Source(NamedTuple):
    """A file as a description names it: by a relative path or a URL, and perhaps a checksum."""

    name: str
    sha256: str | None = None


class Folder:
    """The files of a package. Those of a zip are unpacked as they are asked for.

    Attributes:
        description: The YAML file.
    """

    def __init__(self, path: Path, stack: ExitStack, max_gib: float) -> None:
        self._zip, self._max_gib = None, max_gib
        if not path.exists():
            raise ValidationError("there is no such file.")
        if _as_meant(path.name).suffix in SUFFIXES and not path.is_dir():
            self._root, name = path.parent, path.name
        elif path.is_dir():
            self._root, name = path, _the_description(os.listdir(path))  # noqa: PTH208
        elif path.suffix.lower() != ".zip":
            raise ValidationError("a bioimage.io package is a folder, a YAML file or a zip.")
        else:
            self._zip = stack.enter_context(zipfile.ZipFile(path))
            self._root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wgpu-ops-")))
            self._inner, name = posixpath.split(_the_description(self._zip.namelist()))
        if not (description := self._local(name)):
            raise ValidationError(f"{name} is no file.")
        self.description = description

    def verified(self, source: Source) -> Path:
        """Return the file for a source, or refuse if it is missing or has another checksum."""
        name, is_url = source.name.replace("\\", "/"), "://" in source.name
        if is_url:  # Zenodo's addresses have "/content" after the file's name.
            name = unquote(posixpath.basename(urlsplit(name).path.removesuffix("/content")))
        if not (path := self._local(name)):
            advice = f" Nothing is fetched: download {source.name} to there." if is_url else ""
            raise ValidationError(f"{name} is missing beside {self.description.name}.{advice}")
        if source.sha256:
            with path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != source.sha256.strip().lower():
                raise ValidationError(
                    f"{name} has the sha256 {found}, and not {source.sha256} as "
                    f"{self.description.name} says. It is cut short, or was changed."
                )
        return path

    def _local(self, name: str) -> Path | None:
        """Return the file of this name on the disk, or None if the package has none."""
        if self._zip is None:
            return path if (path := self._root / name).is_file() else None
        member = posixpath.normpath(posixpath.join(self._inner, name))
        if member not in self._zip.namelist():
            return None
        if (gib := self._zip.getinfo(member).file_size / 2**30) > self._max_gib:
            raise ValidationError(
                f"{name} unpacks to {gib:.3g} GiB. If that is right, raise {setting('max_gib')}."
            )
        return Path(self._zip.extract(member, self._root))


@contextmanager
def opened(path: Path, max_gib: float) -> Iterator[Folder]:
    """Open a package's YAML file, folder or zip. What is unpacked is removed afterwards."""
    try:
        with ExitStack() as stack:
            yield Folder(path, stack, max_gib)
    except ValidationError:
        raise
    except UNREADABLE as error:
        raise ValidationError(f"it cannot be read: {one_line(error)}") from None


def is_package(path: object) -> bool:
    """Return whether a path is a YAML file, or a folder or zip with a package's description."""
    if not isinstance(path, str | os.PathLike):
        return False
    try:
        if (path := Path(path)).is_dir():
            return bool(_descriptions(os.listdir(path)))  # noqa: PTH208
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return bool(_descriptions(archive.namelist()))
    except (ValueError, *UNREADABLE):
        return False
    return _as_meant(Path(path).name).suffix in SUFFIXES


def _as_meant(name: str) -> PurePosixPath:
    """Return a file's name in lower case, and without the .txt that Notepad appends."""
    return PurePosixPath(name.lower().removesuffix(".txt"))


def _descriptions(names: Iterable[str]) -> list[str]:
    """Return the files with the most preferred name for a description, at most one folder deep."""
    paths = {name: _as_meant(name) for name in sorted(names) if name.count("/") < 2}
    texts = {name: x for name, x in paths.items() if x.suffix in SUFFIXES and x.name[0] != "."}
    found = ([name for name, x in texts.items() if x.match(f"{stem}.*ml")] for stem in STEMS)
    return next(filter(None, found), [])


def _the_description(names: Iterable[str]) -> str:
    if len(found := _descriptions(names)) > 1:
        raise ValidationError(f"it holds several packages: {', '.join(found)}. Give one of those.")
    if not found:
        raise ValidationError("it is no bioimage.io package, since it has no bioimageio.yaml.")
    return found[0]
