"""Lists the files to read and to write: for one case, or for each case of a folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.vocabulary import option
from ..files import formats
from ..files.descriptions import logger
from ..files.formats.dicom.entries import is_export, root_of
from ..files.formats.dicom.series import Export, Series, export_at, matching, result_names
from ..files.formats.parts import parts_of
from ..files.zarr_folders import is_zarr
from .reading import Reader

MAX_NAMED = 50


class Files(NamedTuple):
    """The paths of one case.

    Attributes:
        sources: The files to read, by the name of the model's input.
        targets: The file to write, by the name of the model's output.
        preview: The file for the preview picture, if one is wanted.
        name: The name of the case, if it is one of a folder's.
    """

    sources: Mapping[str, Sequence[Path | Series]]
    targets: Mapping[str, Path]
    preview: Path | None
    name: str = ""

    @property
    def written(self) -> list[Path]:
        """Every path to write: the targets, and then any preview."""
        return [*self.targets.values(), *filter(None, [self.preview])]

    @property
    def read(self) -> list[Path | Series]:
        """Every scan to read."""
        return [path for paths in self.sources.values() for path in paths]


def with_series_located(files: Files, readers: Mapping[str, Reader]) -> Files:
    """Replace each DICOM export among a case's sources by the series to be read."""

    def located(source: Path | Series, reader: Reader) -> Path | Series:
        if not (isinstance(source, Path) and is_export(source)):
            return source
        if source.is_dir() and has_scans(source):
            raise ValidationError(
                f"{source} is a folder of scans. Name one of them, or a folder for their results."
            )
        return formats.located(source, reader.max_gib, reader.series)

    pairs = files.sources.items()
    return files._replace(sources={n: [located(x, readers[n]) for x in own] for n, own in pairs})


def has_scans(folder: Path) -> bool:
    """Return whether a folder holds separate scans, as opposed to DICOM slices.

    It does if every visible file, JSON aside, is in a format other than DICOM.
    """
    names = {path for path in folder.glob("[!.]*") if path.suffix != ".json"}
    return bool(names) and all(map(_is_a_scan, names - _data_files_of(names)))


def cases_in(given: Files, suffixes: Mapping[str, str | None], reader: Reader) -> list[Files]:
    """Return the cases in the input folder, and create the folders for their results.

    `suffixes` gives the suffix of each output, where None means the scan's own format. `reader`
    sorts the scans into cases.
    """
    if len(given.read) > 1:
        raise ValidationError("a folder of scans must be the model's only input.")
    ((name, (source,)),) = given.sources.items()
    folder = root_of(Path(str(source)))
    if given.preview and not names_a_folder(given.preview):
        raise ValidationError(f"for a folder of scans, {option('preview')} must name a folder too.")
    made = {path.resolve() for path in given.written}
    if folder.resolve() in made:
        raise ValidationError(f"the results need another folder than {folder}.")
    try:
        for path in given.written:
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValidationError(f"{error.filename} cannot be used: {error.strerror}.") from None
    if not (found := _cases_at(folder, made, reader)):
        raise ValidationError(f"{folder} holds none of {formats.FORMATS} that suits the model.")
    cases = []
    for stem, scans in found:
        own = (
            formats.stem_and_result_suffix(scans[0])[1] if isinstance(scans[0], Path) else ".nii.gz"
        )
        targets = {
            output: path / (stem + (suffixes[output] or own))
            for output, path in given.targets.items()
        }
        preview = given.preview and given.preview / f"{stem}.preview.png"
        cases.append(Files({name: scans}, targets, preview, stem))
    return cases


def names_a_folder(path: Path) -> bool:
    """Return whether a path is an existing folder other than a Zarr, or has no suffix."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (which is false for a bad name)
    return (is_folder and not is_zarr(path)) or not path.suffix


def _cases_at(
    folder: Path, made: set[Path], reader: Reader
) -> list[tuple[str, Sequence[Path | Series]]]:
    """Return the name and the scans of each case: a folder's files, and its series at any depth."""
    with formats.naming_faults(folder):
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        scans = [path for path in entries if not path.name.startswith(".") and _is_a_scan(path)]
        data_files = _data_files_of(scans)
        export = export_at(
            folder, reader.max_gib, {*made, *(x.resolve() for x in (*scans, *data_files))}
        )
    scans = [scan for scan in scans if scan not in data_files]
    suited = _suited(folder, export, reader)
    names = result_names(folder, export, (formats.stem_and_result_suffix(x)[0] for x in scans))
    cases: list[tuple[str, Sequence[Path | Series]]] = []
    for name, series in zip(names, export.series, strict=True):
        # A file that is a scan by itself may be one of a case's channels.
        if series in suited and series.parts == [(path := folder / f"{name}.dcm").resolve()]:
            scans.append(path)
        elif series in suited:
            cases.append((name, [series]))
    tops = {file.entry.name.parts[0] for series in export.series for file in series.files}
    used = {
        *scans,
        *data_files,
        *(x for x in entries if {x.name, x.stem} & tops or x.resolve() in made),
    }
    # Of hidden files, only those that look like scans are worth a word. macOS leaves many "._".
    shown = (x for x in entries if x.name[0] != "." or (x.name[1] != "_" and formats.suffix_of(x)))
    if others := [path.name for path in shown if path not in used]:
        listed = ", ".join(others[:MAX_NAMED]) + (", and more" if others[MAX_NAMED:] else "")
        logger.warning("passed over in %s, since they are not scans: %s", folder, listed)
    return [*reader.cases_among(sorted(scans)), *cases]


def _suited(folder: Path, export: Export, reader: Reader) -> list[Series]:
    """Return the series that are to run, and log the others."""
    suited = []
    for series in (
        export.scans() if reader.series is None else matching(export.series, reader.series)
    ):
        if reader.series is None and (reason := reader.why_unsuited(series)):
            logger.warning("passed over %s, since %s.", series, reason)
        else:
            suited.append(series)
    if export.series:
        export.report(folder, suited)
    return suited


def _is_a_scan(path: Path) -> bool:
    """Return whether a path is a file in a known format other than DICOM."""
    return formats.suffix_of(path) is not None and not formats.is_dicom(path)


def _data_files_of(scans: Iterable[Path]) -> set[Path]:
    """Return the files that hold the voxels for the headers among some scans."""
    images = (parts_of(scan) for scan in scans if scan.is_file())
    return {part for header, *parts in images if header.exists() for part in parts}
