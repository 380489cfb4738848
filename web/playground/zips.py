"""Inspects and unpacks a zipped nnU-Net model folder."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from wgpu_ops import ValidationError
from wgpu_ops.nnunet.dataset import Dataset
from wgpu_ops.nnunet.fields import Fields

from .replies import PlainError, Reply

# Unzipped files lie in the browser's memory, beside Python's.
MAX_UNZIPPED_BYTES = 3 * 2**30


def inspect(name: str) -> Reply:
    """Return the model folders in a zip, with their channels.

    A fault in a model is left for the command to report.
    """
    with _opened(Path(name)) as archive:
        members = {PurePosixPath(each.filename): each for each in archive.infolist()}
        trained = {path.parent.parent for path in members if path.suffix == ".pth"}
        folders = {path.parent for path in members if path.name == "plans.json"} & trained

        def channels_of(folder: PurePosixPath) -> tuple[str, ...]:
            try:
                path = Path(archive.extract(members[folder / "dataset.json"], "unzipped"))
                return tuple(Dataset.of(Fields.read(path)).channels)
            except (KeyError, ValidationError):
                return ()

        models = [{"folder": str(each), "channels": channels_of(each)} for each in sorted(folders)]
    return {"models": models}


def unzip(path: Path, checkpoint: str) -> None:
    """Unpack a zip to a folder of the same name, and delete the zip.

    To save memory, all but JSON and the files named `checkpoint` are left empty.
    """
    folder = path.with_suffix("")
    with _opened(path) as archive:
        needed = {
            each
            for each in archive.infolist()
            if each.filename.endswith(".json") or PurePosixPath(each.filename).name == checkpoint
        }
        if (nbytes := sum(each.file_size for each in needed)) > MAX_UNZIPPED_BYTES:
            raise PlainError(
                f"{path} unpacks to {nbytes / 2**30:.1f} GiB, which is too much for a browser. "
                "Zip one model, with fewer folds."
            )
        for each in archive.infolist():
            if each in needed:
                archive.extract(each, folder)
            elif not each.is_dir() and ".." not in each.filename:
                empty = folder / each.filename.lstrip("/")
                empty.parent.mkdir(parents=True, exist_ok=True)
                empty.touch()
    folder.mkdir(exist_ok=True)
    path.unlink()


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            for each in archive.infolist():
                each.filename = each.filename.replace("\\", "/")  # as PowerShell 5 writes them
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise PlainError(f"{path} is cut short or damaged, or is no zip file: {error}.") from None
    except RuntimeError:  # for a password or an unknown compression
        raise PlainError(
            f"{path} has a password, or a compression that Python lacks. Zip it again without."
        ) from None
