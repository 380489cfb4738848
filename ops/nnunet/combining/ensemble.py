"""Runs cascades and ensembles: several models on one image, each with its own preprocessing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array, Arrays
from ...core.device import Device
from ...files.stack import Stack
from ...graph.plans import MAX_PLANS, ExecutableCache
from ...host.progress import Progress, in_stages
from ...pipeline.blueprint import Batch
from ...pipeline.case import Case
from ...pipeline.prediction import PROBABILITIES
from ...scans.outputs import Grid
from ...transforms.finishing import OutputInfo
from ...transforms.sample import Sample, Scan
from ..predictor import EARLIER, IMAGE, LABELS, Predictor, outputs_for
from ..preprocessing import transforms_for
from ..resampling import Spacing
from ..trained import Trained
from . import averaging
from .stages import Stages


@dataclass(frozen=True)
class Ensemble:
    """One or more models on a device, whose probabilities are averaged on the image's own grid.

    As the network of a pipeline, it takes the scan on nnU-Net's axes, without any transform.

    Attributes:
        members: The stages of each model. Each stage gets the labels of the one before it.
    """

    members: tuple[tuple[Predictor, ...], ...]
    outputs: tuple[str, ...] = (LABELS,)

    @classmethod
    def on(cls, members: Sequence[Stages], precision: str, device: Device, **settings: Any) -> Self:
        """Put the models on a device. `settings` are those of `with_settings`.

        All keep their weights there, but only the one that ran last keeps its working memory.
        """
        plans = ExecutableCache(device, MAX_PLANS * sum(map(len, members)))
        place = partial(Predictor.on, precision=precision, device=device, plans=plans)
        return cls(tuple(tuple(map(place, stages)) for stages in members)).with_settings(**settings)

    def with_settings(
        self, outputs: tuple[str, ...] = (LABELS,), step: float = 0.5, **fields: Any
    ) -> Self:
        """Return the same networks with other outputs, and other fields for each `Predictor`."""
        members = (
            tuple(replace(x, step=x.trained.checked_step(step), **fields) for x in stages)
            for stages in self.members
        )
        return type(self)(tuple(members), outputs)

    @property
    def trained(self) -> Trained:
        """The last stage of the first model, whose channels and labels every model shares."""
        return self.members[0][-1].trained

    @property
    def device(self) -> Device:
        """The device that the models run on."""
        return self.members[0][-1].network.device

    def segment(
        self, image: Array, spacing: Spacing, progress: Progress, earlier: Array | None = None
    ) -> Arrays:
        """Return the outputs for an image of (C, z, y, x), each with its channels first.

        `earlier` has labels of (1, z, y, x), for a first model that lacks its previous stage.
        """
        if earlier is not None:
            earlier = self._checked_labels(earlier, image)
        sample = Sample.of(Scan(Stack(image[np.newaxis])), tuple(spacing))
        sample, count = replace(sample, device=self.device), sum(map(len, self.members))
        joined = in_stages(progress, "Segment", count) if count > 1 else nullcontext([progress])
        with joined as reports:
            if len(self.members) == 1:
                return _run(self.members[0], sample, earlier, self.outputs, iter(reports))
            return self._averaged(sample, iter(reports))

    def describe(self, batch: Batch) -> dict[str, OutputInfo]:
        """Describe the labels and any probabilities."""
        return replace(self.members[0][-1], outputs=self.outputs).describe(batch)

    def scales(self, batch: Batch, output: str) -> None:
        """Return no scale factors (None), because each output is the same size as the input."""

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        """Return the outputs for a batch of one image. It has no `grids` and no `outs`."""
        earlier = batch.arrays[EARLIER][0] if EARLIER in batch.arrays else None
        outputs = self.segment(batch.arrays[IMAGE][0], batch.spacing, progress, earlier)
        return {name: array[np.newaxis] for name, array in outputs.items()}

    def _averaged(self, sample: Sample, reports: Iterator[Progress]) -> Arrays:
        """Average the models' probabilities, holding at most two sets, and label the mean."""

        def probabilities_of(stages: Sequence[Predictor]) -> Array:
            outputs = _run(stages, sample, None, outputs_for(True), reports, averaging.zeros)
            return outputs[PROBABILITIES]

        first, *others = self.members
        mean = probabilities_of(first)
        for stages in others:
            divisor = len(self.members) if stages is others[-1] else 1
            averaging.add_to(mean, probabilities_of(stages), divisor, self.device)
        labels = averaging.labels_of(mean, self.trained.dataset.regions, self.device)
        outputs = {LABELS: labels, PROBABILITIES: mean}
        return {name: outputs[name] for name in self.outputs}

    def _checked_labels(self, labels: Array, image: Array) -> Array:
        """Return a user's labels of the previous stage as integers, or refuse them."""
        if labels.shape != (expected := (1, *image.shape[1:])):
            raise ValidationError(
                f"the labels of the previous stage have shape {labels.shape}; expected {expected}, "
                "on the image's own grid."
            )
        highest = self.trained.dataset.foreground[-1]
        is_in_range = labels.dtype.kind != "c" and 0 <= labels.min() <= labels.max() <= highest
        whole = labels.astype(np.min_scalar_type(highest), copy=False) if is_in_range else None
        if whole is None or not np.array_equal(whole, labels):
            raise ValidationError(
                f"the labels of the previous stage run from {labels.min()} to {labels.max()}; "
                f"expected whole numbers from 0 to {highest}. Are they of this dataset?"
            )
        return whole


def _run(
    stages: Sequence[Predictor],
    sample: Sample,
    earlier: Array | None,
    outputs: tuple[str, ...],
    reports: Iterator[Progress],
    zeros: Callable[..., Array] = np.zeros,
) -> Arrays:
    """Run the stages of one model, and return the `outputs` of the last."""
    if len(stages) > 1:
        earlier = _run(stages[:-1], sample, earlier, (LABELS,), reports)[LABELS]
    predictor = replace(stages[-1], outputs=outputs)
    labels = None if earlier is None else earlier[0]
    prepared = sample.after(transforms_for(predictor.trained.configuration, labels))
    case = Case({IMAGE: prepared}, predictor, predictor.network.device)
    return {name: each.array[0] for name, each in case.run(next(reports), zeros).items()}
