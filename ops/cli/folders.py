"""Which files a command reads and writes: one case, or one for each scan of a folder."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from wgpu_backend.errors import DeviceLostError, Error, ValidationError
from wgpu_backend.threads import in_background

from ..files import drafts, formats
from .reports import say

Loaded = TypeVar("Loaded")
# Gives the name and the files of each case among some scans.
Grouping = Callable[[Sequence[Path]], Iterable[tuple[str, Sequence[Path]]]]


class Files(NamedTuple):
    """Those of one case, by the names of the model's inputs and outputs."""

    sources: Mapping[str, Sequence[Path]]
    targets: Mapping[str, Path]
    preview: Path | None

    @property
    def written(self) -> list[Path]:
        return [*self.targets.values(), *filter(None, [self.preview])]

    @property
    def read(self) -> list[Path]:
        return [path for paths in self.sources.values() for path in paths]


@dataclass(frozen=True)
class Work(Generic[Loaded]):
    """What a command does with a case.

    Attributes:
        load: Reads its files. It needs no GPU, so it is done while the case before runs.
        run: Computes and writes.
        check_formats: Refuses the targets that cannot be written, by their names.
        model: A file that must not be overwritten.
    """

    load: Callable[[Files], Loaded]
    run: Callable[[Files, Loaded], None]
    check_formats: Callable[[Files], object]
    model: Path
    skips_done: bool

    def on_case(self, files: Files) -> None:
        if self._is_due(files, self._protected([files])):
            self.run(files, self.load(files))

    def on_cases(self, cases: Sequence[Files]) -> None:
        """One that fails is reported, and the rest go on."""
        taken, due, failures = self._protected(cases), [], 0
        for files in cases:
            try:
                due += [files] if self._is_due(files, taken) else []
            except Error as error:
                say(f"wgpu-ops: {files.read[0]}: {error}")
                failures += 1
        readings = (in_background("reader", partial(self.load, files)) for files in due)
        following = next(readings, None)
        for files in due:
            assert following is not None
            following.exception()  # One at a time: the libraries' settings are global.
            reading, following = following, next(readings, None)
            try:
                self.run(files, reading.result())
            except DeviceLostError:
                raise
            except (Error, MemoryError) as error:
                subject = "" if str(files.read[0]) in str(error) else f"{files.read[0]}: "
                say(f"wgpu-ops: {subject}{error or 'there is not enough memory.'}")
                failures += 1
        if failures:
            raise Error(f"{failures} of {len(cases)} scans failed.")

    def _protected(self, cases: Sequence[Files]) -> set[str]:
        return {os.path.realpath(path) for files in cases for path in (self.model, *files.read)}

    def _is_due(self, files: Files, taken: set[str]) -> bool:
        """Refuse before the run what would fail after it. The targets join those `taken`."""
        if files.preview and formats.kind_of(files.preview) not in ("pictures", "tiffs"):
            raise ValidationError(
                f"--preview is {files.preview}; expected a picture, such as look.png."
            )
        self.check_formats(files)
        if files.preview:
            formats.writer_of(files.preview)
        for path in files.written:
            drafts.check_target(path)
            if os.path.realpath(path) in taken:
                raise ValidationError(
                    f"{path} is already an input or an output. Choose another name."
                )
            taken.add(os.path.realpath(path))
        if is_done := self.skips_done and all(path.exists() for path in files.written):
            say(f"skipped {files.read[0]}: {files.written[0]} is there")
        return not is_done


def is_for_a_folder(given: Files, first_output: str, suffix: str | None) -> bool:
    """Whether it names a folder of scans, and folders for their results."""
    has_slash = first_output.endswith(("/", os.sep))
    to_folders = has_slash or all(map(names_a_folder, given.targets.values()))
    is_folder = given.read[0].is_dir() and to_folders
    if suffix and not is_folder:
        raise ValidationError("--suffix is for a folder of scans. Name the output as you wish.")
    return is_folder


def has_scans(folder: Path) -> bool:
    """Whether its files are all in our formats, or JSON, and so none is a DICOM slice."""
    names = [path for path in folder.glob("[!.]*") if path.suffix != ".json"]
    return bool(names) and all(formats.suffix_of(path) not in (None, ".dcm") for path in names)


def one_by_one(scans: Sequence[Path]) -> list[tuple[str, Sequence[Path]]]:
    return [(formats.stem_and_result_suffix(scan)[0], [scan]) for scan in scans]


def cases_in(given: Files, suffixes: Mapping[str, str | None], group: Grouping) -> list[Files]:
    """Return those in the folder, and make the folders of the results.

    `suffixes` are by output. None stands for the scan's own.
    """
    if len(given.read) > 1:
        raise ValidationError("a folder of scans must be the model's only input.")
    ((name, (folder,)),) = given.sources.items()
    if given.preview and not names_a_folder(given.preview):
        raise ValidationError("for a folder of scans, --preview must name a folder too.")
    try:
        scans = _scans_in(folder)
        for path in given.written:
            if path.resolve() == folder.resolve():
                raise ValidationError(f"the results need another folder than {folder}.")
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValidationError(f"{error.filename} cannot be used: {error.strerror}.") from None
    made, cases = {path.resolve() for path in given.written}, []
    for stem, paths in group([scan for scan in scans if scan.resolve() not in made]):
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


def checked_suffix(given: str | None) -> str | None:
    if not given:
        return None
    suffix = f".{given.lstrip('.')}"
    formats.writer_of(Path(f"--suffix {suffix}"))
    return suffix


def names_a_folder(path: Path) -> bool:
    return os.path.isdir(path) or not path.suffix  # noqa: PTH112 (which is false for a bad name)


def _scans_in(folder: Path) -> list[Path]:
    """A folder in it is one of DICOM slices, and so may it be itself."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    scans = [path for path in entries if path.is_dir() or formats.suffix_of(path)]
    slices = [path for path in scans if formats.suffix_of(path) == ".dcm"]
    has_slices = len(slices) > 1 or (not scans and any(not path.suffix for path in entries))
    if has_slices and len(formats.module_of("itk").series_in(folder)) == 1:
        return [folder, *(path for path in scans if path not in slices)]
    return scans
