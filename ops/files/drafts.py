"""Writes files atomically: each is written as a temporary draft, which is then renamed."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wgpu_backend.errors import Error, ValidationError
from wgpu_backend.interrupts import holding_back_interrupts

from ..core.checks import error_prefix
from .zarr_folders import SUFFIX, added_to, is_ours

PREFIX = ".wgpu-ops-"
LITTER = ".DS_Store", "Thumbs.db", "desktop.ini"


class CheckedFile(io.BufferedWriter):
    """A file for writing that hides its descriptor, so that every failed write raises.

    Given a descriptor, NumPy writes through C's stdio and ignores an error in the final flush.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))

    def fileno(self) -> int:
        """Raise UnsupportedOperation, which makes libraries fall back on `write`."""
        raise io.UnsupportedOperation("fileno")


def check_target(path: Path) -> None:
    """Raise if `path` cannot be written, so that a command fails before it does its work."""
    with _naming(path):
        target = _target_of(path)
        is_folder = path.suffix.lower() == SUFFIX and target.is_dir()
        if is_folder:
            _check_folder(path)
        elif not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise ValidationError(f"{path} must name a file in a folder that exists.")
        # A rename would replace a read-only file. The mode is tested since root passes os.access.
        if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise ValidationError(f"{path} is read-only. Choose another name, or make it writable.")
        # Only trying shows which names a file system takes.
        with tempfile.TemporaryDirectory(prefix=PREFIX, dir=target.parent) as folder:
            Path(folder, target.name).touch()


def write_all(writers: Mapping[Path, Callable[[Path], None]]) -> None:
    """Call each writer on a draft, and rename the drafts only once all are on the disk."""
    drafts = {}
    with ExitStack() as folders:
        for path, write in writers.items():
            with _naming(path), error_prefix(str(path)):
                folder = tempfile.TemporaryDirectory(prefix=PREFIX, dir=_target_of(path).parent)
                # Libraries go by the suffix, and know it only in lower case.
                drafts[path] = Path(folders.enter_context(folder), path.name.lower())
                write(drafts[path])
                # On this thread: Ctrl-C while it waits for a pool may leave that pool locked.
                for file in files_in(drafts[path]):
                    _sync(file)
        with holding_back_interrupts():
            for path, draft in drafts.items():
                with _naming(path):
                    if draft.is_dir():
                        _replace_by_folder(path, draft)
                        continue
                    if path.exists():
                        shutil.copymode(path, draft)
                    draft.replace(_target_of(path))


def files_in(path: Path) -> list[Path]:
    """Return a file itself, or the files at any depth of a folder but those that viewers leave."""
    if not path.is_dir():
        return [path]
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sorted(file for file in found if file.name not in LITTER)


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _check_folder(path: Path) -> None:
    """Refuse to replace a folder, unless it holds nothing but an OME-Zarr that we wrote."""
    is_result = is_ours(path)
    others = map(Path, added_to(path)) if is_result else path.iterdir()
    if found := [each for each in others if each.name not in LITTER]:
        state = f"has gained {found[0]}" if is_result else "is not an earlier result"
        raise ValidationError(
            f"{path} is a folder that {state}, and is never replaced. Choose another name, or move "
            "it away."
        )


def _replace_by_folder(path: Path, draft: Path) -> None:
    """Rename a folder to `path`. What was there goes beside the draft, and is removed with that."""
    target, old = _target_of(path), draft.with_name("old")
    if target.is_dir():
        _check_folder(path)  # It may have appeared during a long run.
    if target.exists():
        target.rename(old)
    try:
        draft.rename(target)
    except OSError:
        if old.exists():
            old.rename(target)
        raise


def identities(path: Path) -> list[Hashable]:
    """Return a file's real path and any inode, which also matches names that differ in case."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return [os.path.realpath(path), (status.st_dev, status.st_ino)]
    return [os.path.realpath(path)]


def take(path: Path, taken: set[Hashable]) -> None:
    """Add a file to be written to the `identities` of those in use, unless it is among them.

    Neither may lie within an OME-Zarr that the other is.
    """
    if not taken.isdisjoint(identities(path)):
        raise ValidationError(f"{path} is already an input or an output. Choose another name.")
    target = _target_of(path)
    around = [x for x in target.parents if x.suffix.lower() == SUFFIX and str(x) in taken]
    if around:
        raise ValidationError(
            f"{path} lies in {around[0].name}, an input or an output. Put it beside."
        )
    if path.suffix.lower() == SUFFIX and any(str(x).startswith(f"{target}{os.sep}") for x in taken):
        raise ValidationError(f"{path} holds an input or an output. Choose another name.")
    taken.add(str(target))


def _target_of(path: Path) -> Path:
    """Resolve symbolic links, so that a link is kept and the file it points to is replaced."""
    return Path(os.path.realpath(path))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an Error that names `path`."""
    try:
        yield
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror or error}.") from None
