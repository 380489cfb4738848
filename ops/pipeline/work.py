"""Runs a pipeline from files to files, on one case or on many, and skips those that are done."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wgpu_backend.errors import DeviceLostError, Error, ValidationError
from wgpu_backend.threads import in_background

from ..core.vocabulary import invalid, option
from ..files import drafts, formats
from ..files.descriptions import describe, logger
from ..files.formats.dicom.series import Series
from ..host.progress import Progress
from ..transforms.sample import Sample
from . import records
from .case import Case
from .folders import Files, cases_in, with_series_located
from .pipeline import Pipeline
from .prediction import NEEDS_AN_IMAGE, Prediction, check_suffix
from .reading import Reader
from .replacing import Replacer
from .spreadsheet import Row, check_suffix_of_table, read_back, write_table
from .table import LabelTable
from .writer import BackgroundWriter

# A function that is called with each file that has been written, its output, and any labels in it.
# In a folder it is called on the writer's thread.
Listener = Callable[[Path, Prediction, LabelTable | None], object]


class Sheet(NamedTuple):
    """One case's rows of the table, and the columns that it has even without rows."""

    rows: list[Row]
    titles: list[str]


@dataclass(frozen=True)
class Work:
    """A pipeline with the settings for running it from files to files.

    Attributes:
        options: The version and the options that decide the results, by which a finished case is
            recognised.
        overwrites: Whether any file may be replaced, or None if the user has no such option.
        skips_done: Whether finished cases are skipped.
        table: The file for the measurements of the first output's labels, if one is wanted.
    """

    pipeline: Pipeline
    options: Mapping[str, object]
    overwrites: bool | None
    skips_done: bool
    table: Path | None
    progress: Progress
    listener: Listener

    def on_case(self, files: Files) -> None:
        """Read and run one case, unless it is done."""
        files = with_series_located(files, self._readers)
        taken = self._protected([files])
        replacer = self._replacer_unless_done(files, taken)
        self._check_table(taken)
        if replacer or self.table:
            samples = self.pipeline._blueprint.read(files.sources)
            self._write_table([self._run(files, samples, replacer, operator.call)], has_cases=False)

    def on_folder(self, folders: Files, suffixes: Mapping[str, str | None]) -> None:
        """Find the scans in a folder, and run the pipeline on each.

        `suffixes` gives the suffix of each output's files, where None means the scan's own format.
        """
        self.on_cases(cases_in(folders, suffixes, self._readers[next(iter(folders.sources))]))

    def on_cases(self, cases: Sequence[Files]) -> None:
        """Run cases in turn, each while the next one is read and the previous one written.

        A case that fails is logged and the rest go on, unless the device is lost. If any failed, an
        Error is raised at the end.
        """
        taken, due = self._protected(cases), []
        failed: set[int] = set()
        sheets: dict[int, Sheet] = {}
        self._check_table(taken)

        @contextmanager
        def attempt(number: int) -> Iterator[None]:
            try:
                yield
            except DeviceLostError:
                raise
            except (Error, MemoryError) as error:
                scan = cases[number].read[0]
                subject = "" if str(scan) in str(error) else f"{scan}: "
                logger.error("wgpu-ops: %s%s", subject, str(error) or "there is not enough memory.")
                failed.add(number)

        for number, files in enumerate(cases):
            with attempt(number):
                if (replacer := self._replacer_unless_done(files, taken)) or self.table:
                    due.append((number, files, replacer))
        reads = (partial(self.pipeline._blueprint.read, files.sources) for _, files, _ in due)
        readings = (in_background("reader", read) for read in reads)
        following = next(readings, None)
        with BackgroundWriter() as writer:

            def hand_over(number: int, write: Callable[[], None]) -> None:
                writer.start(attempt(number)(write))

            for number, files, replacer in due:
                assert following is not None
                following.exception()  # One at a time, so that few scans are in memory.
                reading, following = following, next(readings, None)
                with attempt(number):
                    start = partial(hand_over, number)
                    sheets[number] = self._run(files, reading.result(), replacer, start)
        if len(failed) < len(cases):
            kept = [sheet for number, sheet in sheets.items() if number not in failed]
            self._write_table(kept, has_cases=True)
        if failed:
            raise Error(f"{len(failed)} of {len(cases)} scans failed.")

    @property
    def _readers(self) -> dict[str, Reader]:
        return {name: each.reader for name, each in self.pipeline._blueprint.inputs.items()}

    def _run(
        self,
        files: Files,
        samples: Mapping[str, Sample],
        replacer: Replacer | None,
        start: Callable[[Callable[[], None]], object],
    ) -> Sheet:
        """Compute a case's outputs, `start` their writing, and return its part of the table.

        Without a `replacer` the case is done, and is only measured.
        """
        case, (name, path) = self.pipeline._case(samples), next(iter(files.targets.items()))
        if self.table:
            case.placeholders[name].check_measurable()
        measuring = None
        if replacer:
            results = self._computed(files, case, replacer)
            # Counting takes about as long as writing, so the two overlap.
            tables = {n: in_background("counter", results[n].count_labels) for n in files.targets}
            labels = results[name]
            if self.table and labels.objects:  # They are measured without the device.
                measuring = in_background("counter", partial(labels.rows, None, case.device))
            start(partial(self._write, files, results, tables, replacer))
            table = tables[name].result() if self.table else None
        else:
            max_gib = self._readers[next(iter(files.sources))].max_gib
            # A SEG or a structure set is not read, and a file of objects lacks their classes.
            objects = case.placeholders[name].objects
            labels = (
                case.run(self.progress)[name]
                if formats.is_dicom(path) or (objects and objects.classes is not None)
                else read_back(path, case.placeholders[name], max_gib)
            )
            table = labels.count_labels()
        if not self.table:
            return Sheet([], [])
        rows = measuring.result() if measuring else labels.rows(table, case.device)
        for row in rows:
            row["case"] = files.name
        return Sheet(rows, labels.object_titles)

    def _computed(self, files: Files, case: Case, replacer: Replacer) -> dict[str, Prediction]:
        """Check that a case's files can be written, and then compute its outputs."""
        for name, path in files.targets.items():
            case.placeholders[name].check(path)
            replacer.check(path, case.placeholders[name])
        if files.preview:
            if (shown := _previewed(files, case.placeholders)).image is None:
                raise ValidationError(f"{option('preview')} {NEEDS_AN_IMAGE}")
            replacer.check(files.preview, shown, is_preview=True)
        return case.run(self.progress)

    def _write(
        self,
        files: Files,
        results: Mapping[str, Prediction],
        tables: Mapping[str, Future[LabelTable | None]],
        replacer: Replacer,
    ) -> None:
        """Write a case's files, and report on each."""
        written = {name: results[name].for_file(path) for name, path in files.targets.items()}
        writers = {files.targets[name]: write for name, (write, _) in written.items()}
        if files.preview:
            picture = _previewed(files, results).preview()
            writers[files.preview] = partial(formats.write, image=picture)
        replacer.write(writers)
        if files.preview:
            logger.info("drew %s", files.preview)
        for name, (_, contents) in written.items():
            path = files.targets[name]
            logger.info("wrote %s%s", path, "" if contents is None else f": {describe(contents)}")
            self.listener(path, results[name], tables[name].result())

    def _check_table(self, taken: set[Hashable]) -> None:
        if self.table:
            check_suffix_of_table(self.table)
            drafts.take(self.table, taken)
            drafts.check_target(self.table)
            Replacer({}, self.overwrites, False).check_recorded(self.table)

    def _write_table(self, sheets: Sequence[Sheet], has_cases: bool) -> None:
        if self.table:
            replacer = Replacer({self.table: ""}, self.overwrites, False)
            replacer.check_recorded(self.table)  # It may have been edited during a long run.
            rows = [row for sheet in sheets for row in sheet.rows]
            titles = [title for sheet in sheets for title in sheet.titles]
            write = partial(write_table, rows=rows, has_cases=has_cases, titles=titles)
            replacer.write({self.table: write})
            logger.info("wrote %s: %d rows", self.table, len(rows))

    def _parts_of(self, files: Files) -> dict[str, list[list[Path]]]:
        """Return every file that is read for each channel of each input."""
        return {name: [*map(self._readers[name].parts_of, x)] for name, x in files.sources.items()}

    def _protected(self, cases: Sequence[Files]) -> set[Hashable]:
        """Return the identities of the model's files and the scans, which no result may replace."""
        paths = [*self.pipeline._blueprint.files]
        for files in cases:
            channels = (parts for each in self._parts_of(files).values() for parts in each)
            paths += [part for parts in channels for part in parts]
        return {key for path in paths for key in drafts.identities(path)}

    def _replacer_unless_done(self, files: Files, taken: set[Hashable]) -> Replacer | None:
        """Return the case's Replacer, or None if the case is to be skipped.

        Targets that could not be written are refused now, before the run. `taken` holds the
        identities of the files already in use, and the targets are added to it.
        """
        if files.preview and formats.kind_of(files.preview) not in ("pictures", "tiffs"):
            raise invalid("preview", files.preview, "a picture, such as look.png")
        for name, path in zip([*files.targets, "preview"], files.written, strict=False):
            check_suffix(path, name)
            drafts.take(path, taken)
        replacer = Replacer(self._jobs_of(files), self.overwrites, self.skips_done)
        if self.skips_done and all(map(replacer.is_done, files.written)):
            logger.info("skipped %s: %s is there", files.read[0], files.written[0])
            return None
        for path in files.written:
            drafts.check_target(path)
        return replacer

    def _jobs_of(self, files: Files) -> dict[Path, str]:
        """Return for each result of a case a digest of everything that it depends on."""
        scans = {name: [*map(records.states_of, x)] for name, x in self._parts_of(files).items()}
        model = records.states_of(self.pipeline._blueprint.files)
        shared = dict(sorted(self.options.items())), model, scans
        # A preview shows the first output.
        names = [*files.targets, ("preview", next(iter(files.targets)))]
        scan = files.read[0]
        series = scan.first.series if files.name and isinstance(scan, Series) else None
        pairs = zip(files.written, names, strict=False)
        return {path: records.job_of((shared, name), series) for path, name in pairs}


def _previewed(files: Files, outputs: Mapping[str, Prediction]) -> Prediction:
    """Return the output that a preview shows: the first written one that is an image, if any is."""
    return max((outputs[name] for name in files.targets), key=lambda x: x.image is not None)
