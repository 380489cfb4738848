"""Does what TotalSegmentator's command does, from its scan to its files."""

import gc
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from wgpu_backend.errors import Error, ValidationError
from wgpu_backend.threads import in_background

from ..core.device import Device, default_device, opening_default_device
from ..core.vocabulary import option, setting
from ..files import drafts, formats
from ..files.claims import DEFAULT_MAX_GIB
from ..files.descriptions import logger, two_spacings
from ..files.formats.dicom.series import Series, check_series
from ..files.preview import preview
from ..host.progress import Progress
from ..nnunet.predictor import AUTO
from ..pipeline import records
from ..pipeline.prediction import Prediction, Writer
from ..pipeline.replacing import Replacer
from ..pipeline.spreadsheet import check_suffix_of_table, write_table
from ..pipeline.table import LabelTable
from ..transforms.finishing import OutputInfo
from ..transforms.sample import Sample, Scan
from .cleaning import EXTREMITIES, TRUNK, skin_of
from .outputs import NIFTI, Outputs, as_converted, write_json
from .placing import Pair, on_both_grids
from .reader import ScanReader, flipped_axes
from .recipe import Options, Recipe, recipe_for
from .segmenter import Segmenter
from .statistics import Statistics
from .tasks import facts
from .weights import Model

# The task that takes the place of another, for DICOM of a modality.
SUBSTITUTES = {("total", "MR"): "total_mr", ("total_mr", "CT"): "total"}
MAX_LISTED = 5
STATISTICS = "statistics.json"


@dataclass(frozen=True)
class Command:
    """One run of the command. The fields are named as its flags are.

    Attributes:
        options: The flags that decide the labels.
        statistics: Whether to measure the classes, or the path of the file for that.
        measures: What to measure then.
    """

    input: Path
    output: str
    task: str
    options: Options
    measures: Statistics
    output_type: Sequence[str] = (NIFTI,)
    ml: bool = False
    statistics: bool | Path = False
    table: Path | None = None
    save_lowres: bool = False
    skip_saving: bool = False
    no_derived_masks: bool = False
    preview: bool = False
    report: Path | None = None
    series: str | None = None
    overwrite: bool = False
    max_gib: float = DEFAULT_MAX_GIB
    precision: str = AUTO

    def run(self, progress: Progress) -> None:
        """Segment the scan, and write all of the files or none."""
        started, source = time.perf_counter(), self._located()
        recipe = self._recipe_for(source)
        reader = ScanReader(recipe.task.modality, max_gib=self.max_gib)
        outputs = Outputs.at(self.output, self.output_type, self.ml, recipe.task.name)
        # The GPU opens, and the first model is read, while the scan is. Imports would take turns
        # for the GIL, so that of the scan's format comes first.
        if isinstance(source, Path):
            formats.module_of(formats.kind_of(source))
        with opening_default_device(self.precision):
            reading = in_background("reader", partial(reader.read, [source]))
            if not all(model.is_there for model in recipe.models):
                reading.result()  # A wrong name should not cost a download.
            for model in recipe.models:
                model.fetch()
            read = lru_cache(1)(Model.read)
            read(next(recipe.models))
            sample = reading.result()
        for level, text in sample.notes:
            logger.log(level, "%s", text)
        self._check(recipe, outputs, sample, reader.parts_of(source))
        replacer = self._replacer(recipe, outputs, sample.scan)
        # The Segmenter collects after each model, and need not search the modules.
        # The command line's `main` unfreezes them.
        gc.freeze()
        device = default_device()
        logger.info("running %s, on %s", recipe, device.adapter.name)
        segmenter = Segmenter(recipe, read, self.precision, device, runs_once=True)
        assert sample.scan.image is not None
        scan, flipped = sample.array[0, 0], flipped_axes(sample.scan.image)
        labels, coarse = segmenter.segment(scan, sample.spacing, flipped, progress)
        writers = self._results(recipe, outputs, *on_both_grids(sample, labels, coarse), device)
        if self.report:
            report = self._report(recipe, writers, time.perf_counter() - started)
            writers[self.report] = partial(write_json, contents=report)
        replacer.write(writers)
        listed = ", ".join(map(str, writers)) if len(writers) <= MAX_LISTED else outputs.folder
        seconds = time.perf_counter() - started
        logger.info("wrote %d file(s) after %.1f s: %s", len(writers), seconds, listed)

    def _located(self) -> Path | Series:
        if formats.is_dicom(self.input):
            return formats.located(self.input, self.max_gib, check_series(self.series))
        return self.input

    def _recipe_for(self, source: Path | Series) -> Recipe:
        modality = source.first.modality if isinstance(source, Series) else ""
        if (task := SUBSTITUTES.get((self.task, modality), self.task)) != self.task:
            logger.warning("The scan is %s, so %s runs in place of %s.", modality, task, self.task)
        recipe = recipe_for(task, self.options)
        is_fast = self.options.fast or self.options.fastest
        if self.save_lowres and (recipe.crop or not is_fast or {*self.output_type} != {NIFTI}):
            raise ValidationError(
                f"{option('save_lowres')} needs {setting('fast', True)} or "
                f"{setting('fastest', True)}, a NIfTI as the output, and no cropping."
            )
        return recipe

    def _check(self, recipe: Recipe, outputs: Outputs, sample: Sample, read: list[Path]) -> None:
        """Refuse, before the run, files that could not be written, and make their folders."""
        scan = sample.scan.image
        assert scan is not None
        outputs.check(replace(scan, array=np.broadcast_to(np.uint8(0), scan.array.shape)))
        if scan.has_two_spacings and self.statistics:
            raise ValidationError(f"there can be no statistics, since {two_spacings(scan)}")
        if self.table:
            check_suffix_of_table(self.table)
        taken = {key for path in read for key in drafts.identities(path)}
        for path in (*self._label_paths(recipe, outputs), *self._other_paths(recipe, outputs)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Error(f"{error.filename} cannot be a folder: {error.strerror}.") from None
            drafts.take(path, taken)
            drafts.check_target(path)

    def _replacer(self, recipe: Recipe, outputs: Outputs, scan: Scan) -> Replacer:
        """Return the guard that writes the files, or refuse to replace a scan or an edited file."""
        labels, others = self._label_paths(recipe, outputs), self._other_paths(recipe, outputs)
        replacer = Replacer(dict.fromkeys([*labels, *others], ""), self.overwrite, False)
        blank = np.broadcast_to(np.uint8(0), scan.array.shape)
        info = OutputInfo(blank.shape, blank.dtype, highest_label=len(recipe.task.classes))
        placeholder = Prediction(blank, info, scan, True, None, {})
        dicom = [path for kind, path in outputs.files.items() if kind != NIFTI]
        # Under these names, a file that has no record is TotalSegmentator's own result.
        usual = outputs.folder / STATISTICS, self._preview_path(recipe, outputs)
        for path in labels:
            if path in dicom:
                replacer.check_recorded(path)
            else:
                replacer.check(path, placeholder)
        for path in others:
            if path not in usual or records.recall(path):
                replacer.check_recorded(path)
        return replacer

    def _label_paths(self, recipe: Recipe, outputs: Outputs) -> list[Path]:
        if self.skip_saving:
            return []
        masks = [*recipe.names.values(), *(("body", "skin") if self._derives(recipe) else ())]
        return [*outputs.files.values()] or [*map(outputs.path_of, masks)]

    def _other_paths(self, recipe: Recipe, outputs: Outputs) -> list[Path]:
        paths = self._statistics_path(outputs), self._preview_path(recipe, outputs)
        return [*filter(None, (*paths, self.table, self.report))]

    def _derives(self, recipe: Recipe) -> bool:
        return recipe.task.name == "body" and not self.no_derived_masks

    def _statistics_path(self, outputs: Outputs) -> Path | None:
        return outputs.folder / STATISTICS if self.statistics is True else self.statistics or None

    def _preview_path(self, recipe: Recipe, outputs: Outputs) -> Path | None:
        return outputs.folder / f"preview_{recipe.task.name}.png" if self.preview else None

    def _results(
        self, recipe: Recipe, outputs: Outputs, fine: Pair, coarse: Pair, device: Device
    ) -> dict[Path, Writer]:
        """Return the function that writes each file, given the scan and labels on both grids."""
        is_coarse = self.save_lowres and not self.options.higher_order_resampling
        scan, labels = coarse if is_coarse else fine
        writers = {} if self.skip_saving else outputs.writers(labels, recipe.names)
        if self._derives(recipe) and not (outputs.files or self.skip_saving):
            skin = skin_of(labels.array[0, 0].T > 0, scan.array[0, 0].T, device).T
            as_labels = replace(labels, array=skin.view(np.uint8)[np.newaxis, np.newaxis])
            writers |= outputs.mask_writers(labels, {"body": [TRUNK, EXTREMITIES]})
            writers |= outputs.mask_writers(as_labels, {"skin": [1]})
        if path := self._preview_path(recipe, outputs):
            writers[path] = partial(formats.write, image=preview(scan, labels))
        if path := self._statistics_path(outputs):
            scan, labels = map(as_converted, coarse if self.options.fast else fine)
            if self.options.fast and self.measures.extra:  # They would index the coarse grid.
                logger.warning("With %s there are no extra statistics.", setting("fast", True))
            wanted = replace(self.measures, extra=self.measures.extra and not self.options.fast)
            measures = wanted.of(scan, labels, recipe.names, device)
            writers[path] = partial(write_json, contents=measures)
        if self.table:
            counted = LabelTable.of(fine[1], {name: (n,) for n, name in recipe.names.items()})
            rows = counted.rows(fine[0], device) if counted else []
            writers[self.table] = partial(write_table, rows=rows, has_cases=False)
        return writers

    def _report(
        self, recipe: Recipe, paths: Iterable[Path], seconds: float
    ) -> Mapping[str, object]:
        """Return the contents of `--report`, with the keys of TotalSegmentator's."""
        task, options, types = recipe.task, self.options, self.output_type
        output = Path(self.output)
        masks = (x.name for x in paths if x.parent == output and x.name.endswith(".nii.gz"))
        return {
            "totalsegmentator_version": facts()["version"],
            "nnunetv2_version": None,
            "torch_version": None,
            "task": task.name,
            "modality": task.modality,
            "license_required": task.needs_licence,
            "device": "gpu",
            "fast": options.fast,
            "fastest": options.fastest,
            "save_lowres": self.save_lowres,
            "multilabel": self.ml,
            "output_type": types if len(types) > 1 else types[0],
            "roi_subset": options.roi_subset or None,
            "input": str(self.input.absolute()),
            "output": str(output.absolute()),
            "num_classes": len(recipe.names),
            "classes": recipe.names,
            "runtime_seconds": round(seconds, 2),
            "output_files": sorted(masks),
        }
