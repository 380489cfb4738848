"""Which files `wgpu-ops run` reads and writes: one case, or one for each scan of a folder."""

import argparse
import contextlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wgpu_backend.errors import DeviceLostError, Error, ValidationError
from wgpu_backend.threads import in_background

from ..files import drafts, formats
from ..onnx.model import Model
from ..onnx.specs import Spec, listed
from .case import Case
from .inputs import Input, is_channels_last, load
from .reports import say
from .settings import Settings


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


def run(options: argparse.Namespace) -> None:
    settings = Settings.of(options)
    model = Model.load(options.path, precision=options.precision, fast_math=options.fast_math)
    targets = _paths_by_name("output", options.outputs, model.outputs)
    if repeated := [name for name, paths in targets.items() if len(paths) > 1]:
        raise ValidationError(f"the output {repeated[0]!r} is given two files.")
    files = Files(
        _paths_by_name("input", options.inputs, model.inputs),
        {name: path for name, (path,) in targets.items()},
        options.preview,
    )
    model = model._giving([*targets])
    has_slash = options.outputs[0].endswith(("/", os.sep))
    to_folders = has_slash or all(map(_names_a_folder, files.targets.values()))
    is_folder = files.read[0].is_dir() and to_folders
    with model.device.profile() if options.profile else contextlib.nullcontext() as profile:
        if is_folder:
            _run_folder(model, _cases_in(files, options.suffix), settings, options)
        elif options.suffix:
            raise ValidationError("--suffix is for a folder of scans. Name the output as you wish.")
        else:
            _check_files(files, {os.path.realpath(path) for path in (options.path, *files.read)})
            if not _is_skipped(files, options):
                _run_case(model, files, _load(model, files, settings), settings)
    if profile is not None:
        sys.stdout.write(f"{profile}\n")


def _run_folder(
    model: Model, cases: Sequence[Files], settings: Settings, options: argparse.Namespace
) -> None:
    """The next scan is read while one runs."""
    taken = {os.path.realpath(path) for files in cases for path in (options.path, *files.read)}
    due, failures = [], 0
    for files in cases:
        try:
            _check_files(files, taken)
            due += [] if _is_skipped(files, options) else [files]
        except Error as error:
            say(f"wgpu-ops: {files.read[0]}: {error}")
            failures += 1
    readings = (in_background("reader", partial(_load, model, files, settings)) for files in due)
    following = next(readings, None)
    for files in due:
        assert following is not None
        following.exception()  # One at a time: the libraries' settings are global.
        reading, following = following, next(readings, None)
        try:
            _run_case(model, files, reading.result(), settings)
        except DeviceLostError:
            raise
        except (Error, MemoryError) as error:
            subject = "" if str(files.read[0]) in str(error) else f"{files.read[0]}: "
            say(f"wgpu-ops: {subject}{error or 'there is not enough memory.'}")
            failures += 1
    if failures:
        raise Error(f"{failures} of {len(cases)} scans failed.")


def _load(model: Model, files: Files, settings: Settings) -> dict[str, Input]:
    kinds = {formats.kind_of(path) for path in (*files.read, *files.written)}
    for spec in model.inputs:
        if is_channels_last(spec) and (kinds != {"npy"} or settings.needs_channels_first):
            raise ValidationError(
                f"the input {spec.name!r} has shape {spec.shape}, which looks channels last. "
                "Scans, images and the options for channels and grids need channels on axis 1: "
                "export the model that way, or use plain .npy files."
            )
    given = (spec for spec in model.inputs if spec.name in files.sources)
    return {spec.name: load(files.sources[spec.name], spec, settings) for spec in given}


def _run_case(model: Model, files: Files, inputs: Mapping[str, Input], settings: Settings) -> None:
    for note in (note for each in inputs.values() for note in each.notes):
        say(note)
    Case(model, inputs, settings).run(files.targets, files.preview)


def _is_skipped(files: Files, options: argparse.Namespace) -> bool:
    if is_done := options.skip_done and all(path.exists() for path in files.written):
        say(f"skipped {files.read[0]}: {files.written[0]} is there")
    return bool(is_done)


def _check_files(files: Files, taken: set[str]) -> None:
    """Refuse before the run what would fail after it. The targets join those that are `taken`."""
    if files.preview and formats.kind_of(files.preview) not in ("pictures", "tiffs"):
        raise ValidationError(
            f"--preview is {files.preview}; expected a picture, such as look.png."
        )
    for path in files.written:
        formats.writer_of(path)
        drafts.check_target(path)
        if os.path.realpath(path) in taken:
            raise ValidationError(f"{path} is already an input or an output. Choose another name.")
        taken.add(os.path.realpath(path))


def _names_a_folder(path: Path) -> bool:
    return os.path.isdir(path) or not path.suffix  # noqa: PTH112 (which is false for a bad name)


def _cases_in(given: Files, suffix: str | None) -> list[Files]:
    """Return one for each scan in the folder, and make the folders of the results."""
    if len(given.read) > 1:
        raise ValidationError("a folder of scans must be the model's only input.")
    ((name, (folder,)),) = given.sources.items()
    suffix = suffix and f".{suffix.lstrip('.')}"
    if suffix:
        formats.writer_of(Path(f"--suffix {suffix}"))
    if given.preview and not _names_a_folder(given.preview):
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
    for scan in (scan for scan in scans if scan.resolve() not in made):
        stem, own = formats.stem_and_result_suffix(scan)
        targets = {
            output: path / (stem + (suffix or own)) for output, path in given.targets.items()
        }
        preview = given.preview and given.preview / f"{stem}.preview.png"
        cases.append(Files({name: [scan]}, targets, preview))
    if not cases:
        raise ValidationError(f"{folder} holds none of {formats.FORMATS}.")
    return cases


def _scans_in(folder: Path) -> list[Path]:
    """A folder in it is one of DICOM slices, and so may it be itself."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    scans = [path for path in entries if path.is_dir() or formats.suffix_of(path)]
    slices = [path for path in scans if formats.suffix_of(path) == ".dcm"]
    has_slices = len(slices) > 1 or (not scans and any(not path.suffix for path in entries))
    if has_slices and len(formats.module_of("itk").series_in(folder)) == 1:
        return [folder, *(path for path in scans if path not in slices)]
    return scans


def _paths_by_name(role: str, words: Sequence[str], specs: Sequence[Spec]) -> dict[str, list[Path]]:
    paths = defaultdict(list)
    for word in words:
        name = next((spec.name for spec in specs if word.startswith(f"{spec.name}=")), None)
        path = Path(word if name is None else word[len(name) + 1 :])
        if name is None and re.match(r"[\w.:-]+=", word) and not path.exists():
            raise ValidationError(
                f"there is no {role} {word.partition('=')[0]!r}; the model has {listed(specs)}. "
                "Start a file's name with ./ if it holds a =."
            )
        if name is None and len(specs) != 1:
            raise ValidationError(f"the model's {role}s are {listed(specs)}, so write NAME={word}.")
        paths[specs[0].name if name is None else name].append(path)
    return dict(paths)
