"""Lists the files to read and to write: for one case, or for each case of a folder."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import option
from ..files import formats
from ..files.formats.parts import parts_of
from .reading import Reader, logger


class Files(NamedTuple):
    """The paths of one case.

    Attributes:
        sources: The files to read, by the name of the model's input.
        targets: The file to write, by the name of the model's output.
        preview: The file for the preview picture, if one is wanted.
    """

    sources: Mapping[str, Sequence[Path]]
    targets: Mapping[str, Path]
    preview: Path | None

    @property
    def written(self) -> list[Path]:
        """Every path to write: the targets, and then any preview."""
        return [*self.targets.values(), *filter(None, [self.preview])]

    @property
    def read(self) -> list[Path]:
        """Every path to read."""
        return [path for paths in self.sources.values() for path in paths]


def has_scans(folder: Path) -> bool:
    """Return whether a folder holds separate scans, as opposed to DICOM slices.

    It does if every visible file, JSON aside, has the suffix of a format other than DICOM.
    """
    names = {path for path in folder.glob("[!.]*") if path.suffix != ".json"}
    names -= _data_files_of(names)
    return bool(names) and all(formats.suffix_of(path) not in (None, ".dcm") for path in names)


def cases_in(given: Files, suffixes: Mapping[str, str | None], reader: Reader) -> list[Files]:
    """Return the cases in the input folder, and create the folders for their results.

    `suffixes` gives the suffix of each output, where None means the scan's own format. `reader`
    sorts the scans into cases.
    """
    if len(given.read) > 1:
        raise ValidationError("a folder of scans must be the model's only input.")
    ((name, (folder,)),) = given.sources.items()
    if given.preview and not names_a_folder(given.preview):
        raise ValidationError(f"for a folder of scans, {option('preview')} must name a folder too.")
    try:
        scans = _scans_in(folder)
        for path in given.written:
            if path.resolve() == folder.resolve():
                raise ValidationError(f"the results need another folder than {folder}.")
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValidationError(f"{error.filename} cannot be used: {error.strerror}.") from None
    made, cases = {path.resolve() for path in given.written}, []
    for stem, paths in reader.cases_among([scan for scan in scans if scan.resolve() not in made]):
        _, own = formats.stem_and_result_suffix(paths[0])
        targets = {
            output: path / (stem + (suffixes[output] or own))
            for output, path in given.targets.items()
        }
        preview = given.preview and given.preview / f"{stem}.preview.png"
        cases.append(Files({name: paths}, targets, preview))
    if not cases:
        raise ValidationError(f"{folder} holds none of {formats.FORMATS}.")
    return cases


def names_a_folder(path: Path) -> bool:
    """Return whether a path is an existing folder, or has no suffix."""
    return os.path.isdir(path) or not path.suffix  # noqa: PTH112 (which is false for a bad name)


def _scans_in(folder: Path) -> list[Path]:
    """List the scans in a folder, and name the files that are passed over.

    A folder of DICOM slices counts as one scan, be it this folder or one within it.
    """
    entries = sorted(folder.iterdir())
    visible = [path for path in entries if not path.name.startswith(".")]
    scans = [path for path in visible if _is_a_scan(path)]
    slices = [path for path in scans if formats.suffix_of(path) == ".dcm"]
    bare = [path for path in visible if not path.suffix and path.is_file()]
    has_slices = len(slices) > 1 or (bare and not scans)
    if has_slices and len(formats.module_of("itk").series_in(folder)) == 1:
        scans, slices = [folder, *sorted({*scans} - {*slices})], slices + bare
    data_files = _data_files_of(scans)
    used = {*scans, *slices, *data_files}
    # Of hidden files, only those that look like scans are worth a word. macOS leaves many "._".
    hidden = [x for x in entries if re.match(r"\.[^_]", x.name) and formats.suffix_of(x)]
    if others := [path.name for path in (*visible, *hidden) if path not in used]:
        logger.warning("passed over in %s, since they are not scans: %s", folder, ", ".join(others))
    return [scan for scan in scans if scan not in data_files]


def _is_a_scan(path: Path) -> bool:
    return not has_scans(path) if path.is_dir() else formats.suffix_of(path) is not None


def _data_files_of(scans: Iterable[Path]) -> set[Path]:
    """Return the files that hold the voxels for the headers among some scans."""
    images = (parts_of(scan) for scan in scans if scan.is_file())
    return {part for header, *parts in images if header.exists() for part in parts}
