"""Predicts a list of cases from their files, as nnU-Net's predictor does."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ...core.arrays import Arrays
from ...core.device import Device
from ...files import drafts
from ...files.descriptions import logger
from ...host.progress import Progress
from ...pipeline.blueprint import Blueprint, Input
from ...pipeline.folders import Files
from ...pipeline.pipeline import Pipeline
from ...pipeline.prediction import Prediction
from ...pipeline.work import Work
from ..combining.ensemble import Ensemble
from ..predictor import EARLIER, IMAGE, LABELS
from .exports import Export, make_folder
from .literal_reader import LiteralReader
from .locations import CaseFiles
from .properties import properties_of


class FilePrediction:
    """The pipeline for one call of `predict_from_files`.

    Args:
        model: The networks, on their device.
        export: The form of the results.
        earlier: The folder with the labels of a cascade's previous stage, if the model lacks it.
        progress: Whether to show a bar for each case.
    """

    def __init__(
        self, model: Ensemble, export: Export, earlier: Path | None, progress: Progress
    ) -> None:
        trained = model.trained
        self._export, self._earlier, self._progress = export, earlier, progress
        self._reader = LiteralReader.of(trained.configuration, trained.dataset.channels)
        inputs = {IMAGE: Input(self._reader, [])}
        if earlier:
            inputs[EARLIER] = Input(LiteralReader.of(trained.configuration, [EARLIER]), [])
        blueprint = Blueprint(
            description=str(trained),
            inputs=inputs,
            predictor=lambda _: model,
            outputs=model.outputs,
            names=trained.dataset.labels,
            files=trained.files,
        )
        self._device: Device = model.device
        self._pipeline = Pipeline._of(blueprint, self._device)

    def outputs_of(self, case: CaseFiles) -> Arrays:
        """Return a case's outputs on nnU-Net's axes, each with its channels first."""
        outputs = self._pipeline(self._sources_of(case), progress=self._progress)._outputs
        return {name: x.scan.archive_axes.apply(x.array)[0] for name, x in outputs.items()}

    def write(self, cases: Sequence[CaseFiles]) -> None:
        """Write each case's results, which replace earlier results but no other file."""
        listed, finishers = [], {}
        for case in cases:
            assert case.stem is not None
            targets = self._export.targets(case.stem)
            make_folder(targets[LABELS].parent)
            listed.append(Files(self._sources_of(case), targets, None, case.name))
            finishers[targets[LABELS]] = self._finisher(case.stem)

        def listen(path: Path, output: Prediction, _: object) -> None:
            if path in finishers:
                finishers[path](output)

        work = Work(
            self._pipeline,
            options={},
            overwrites=None,
            skips_done=False,
            table=None,
            progress=self._progress,
            listener=listen,
        )
        if len(listed) == 1:  # Its own error is then raised, and not a count of the failures.
            work.on_case(listed[0])
        else:
            work.on_cases(listed)

    def _sources_of(self, case: CaseFiles) -> dict[str, list[Path]]:
        earlier = self._earlier and self._earlier / (case.name + self._export.ending)
        return {IMAGE: case.channels} | ({EARLIER: [earlier]} if earlier else {})

    def _finisher(self, stem: str) -> Callable[[Prediction], None]:
        """Return the function that writes the rest of a case's files, after its outputs."""

        def finish(labels: Prediction) -> None:
            scan = labels.scan
            image = scan.archive_axes.apply(scan.array)[0]
            properties = properties_of(scan, self._reader)
            drafts.write_all(self._export.companions(stem, image, properties, self._device))
            logger.info("done with %s", Path(stem).name)

        return finish
