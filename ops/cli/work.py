"""Runs a command on one case or on many, and skips those that are done."""

import argparse
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from wgpu_backend.errors import DeviceLostError, Error, ValidationError
from wgpu_backend.threads import in_background

from .. import __version__
from ..files import drafts, formats
from ..files.parts import parts_of
from . import records
from .folders import Files
from .replacing import Replacer
from .reports import say

Loaded = TypeVar("Loaded")
# The options that only name files, set limits, or say what to do with old results.
CHANGE_NO_RESULT = (
    *("path", "folder", "inputs", "output", "outputs", "probabilities", "preview", "suffix"),
    *("max_gib", "max_folded_gib", "profile", "trust_trainer", "skip_done", "overwrite"),
)


@dataclass(frozen=True)
class Work(Generic[Loaded]):
    """The steps that a command takes for each case, and the loop that runs them.

    Attributes:
        load: Reads a case's files. It needs no GPU, so it overlaps the run of the previous case.
        run: Computes a case's results, and writes them through the `Replacer`.
        check_formats: Refuses a target whose suffix names a format that cannot be written.
        model: The files of the model.
        options: The parsed command line.
        parts_of: Returns every file that is read for a scan.
    """

    load: Callable[[Files], Loaded]
    run: Callable[[Files, Loaded, Replacer], None]
    check_formats: Callable[[Files], object]
    model: Sequence[Path]
    options: argparse.Namespace
    parts_of: Callable[[Path], Sequence[Path]] = parts_of

    def on_case(self, files: Files) -> None:
        """Load and run one case, unless `--skip-done` finds it done."""
        if replacer := self._replacer_if_due(files, self._protected([files])):
            self.run(files, self.load(files), replacer)

    def on_cases(self, cases: Sequence[Files]) -> None:
        """Run the cases in turn, reading each while the previous one runs.

        A case that fails is reported and the rest go on, unless the device is lost. If any failed,
        an Error is raised at the end.
        """
        taken, due, failures = self._protected(cases), [], 0
        for files in cases:
            try:
                if replacer := self._replacer_if_due(files, taken):
                    due.append((files, replacer))
            except Error as error:
                say(f"wgpu-ops: {files.read[0]}: {error}")
                failures += 1
        readings = (in_background("reader", partial(self.load, files)) for files, _ in due)
        following = next(readings, None)
        for files, replacer in due:
            assert following is not None
            following.exception()  # One at a time: the libraries' settings are global.
            reading, following = following, next(readings, None)
            try:
                self.run(files, reading.result(), replacer)
            except DeviceLostError:
                raise
            except (Error, MemoryError) as error:
                subject = "" if str(files.read[0]) in str(error) else f"{files.read[0]}: "
                say(f"wgpu-ops: {subject}{str(error) or 'there is not enough memory.'}")
                failures += 1
        if failures:
            raise Error(f"{failures} of {len(cases)} scans failed.")

    def _protected(self, cases: Sequence[Files]) -> set[Hashable]:
        """Return the identities of the model's files and the scans, which no result may replace."""
        scans = [scan for files in cases for scan in files.read]
        parts = [part for scan in scans for part in self.parts_of(scan)]
        return {key for path in (*self.model, *scans, *parts) for key in _identities_of(path)}

    def _replacer_if_due(self, files: Files, taken: set[Hashable]) -> Replacer | None:
        """Return the case's Replacer, or None if the case is to be skipped.

        Targets that could not be written are refused now, before the run. `taken` holds the
        identities of the files already in use, and the targets are added to it.
        """
        if files.preview and formats.kind_of(files.preview) not in ("pictures", "tiffs"):
            raise ValidationError(
                f"--preview is {files.preview}; expected a picture, such as look.png."
            )
        self.check_formats(files)
        if files.preview:
            formats.writer_of(files.preview)
        for path in files.written:
            if not taken.isdisjoint(_identities_of(path)):
                raise ValidationError(
                    f"{path} is already an input or an output. Choose another name."
                )
            taken.add(os.path.realpath(path))
        replacer = Replacer(self._jobs_of(files), self.options.overwrite, self.options.skip_done)
        if self.options.skip_done and all(map(replacer.is_done, files.written)):
            say(f"skipped {files.read[0]}: {files.written[0]} is there")
            return None
        for path in files.written:
            drafts.check_target(path)
        return replacer

    def _jobs_of(self, files: Files) -> dict[Path, str]:
        """Return for each result of a case a digest of everything that it depends on."""
        options = {k: v for k, v in sorted(vars(self.options).items()) if k not in CHANGE_NO_RESULT}
        scans = {
            name: [records.states_of(self.parts_of(path)) for path in paths]
            for name, paths in files.sources.items()
        }
        shared = __version__, options, records.states_of(self.model), scans
        # A preview shows the first output.
        names = [*files.targets, ("preview", next(iter(files.targets)))]
        return {
            path: records.digest_of((shared, name))
            for path, name in zip(files.written, names, strict=False)
        }


def _identities_of(path: Path) -> list[Hashable]:
    """Return a file's real path and any inode, which also matches names that differ in case."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return [os.path.realpath(path), (status.st_dev, status.st_ino)]
    return [os.path.realpath(path)]
