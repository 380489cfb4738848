"""Segments a scan for a task: crops and resamples it, runs the models, and cleans the labels."""

import functools
import gc
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_background

from ..core.arrays import Array, Arrays, copy_into
from ..core.device import Device
from ..core.splitting import Shape, shape_of
from ..files.descriptions import logger
from ..files.stack import Stack
from ..graph.plans import ExecutableCache
from ..host.progress import Progress, in_stages
from ..kernels.expression import Expression, where
from ..nnunet.predictor import IMAGE, LABELS, Predictor
from ..nnunet.preprocessing import MAX_VALUES, transforms_for
from ..nnunet.trained import Trained
from ..pipeline.blueprint import Batch
from ..pipeline.case import Case
from ..scans.network import format_shape
from ..scans.outputs import Grid
from ..transforms.finishing import OutputInfo
from ..transforms.grids import for_device
from ..transforms.morphology import bounding_box
from ..transforms.sample import Sample, Scan, Transform
from ..transforms.volumes import Volume, update
from .cleaning import Spacing, grown, widened
from .reader import flipped_axes
from .recipe import Part, Recipe
from .weights import Model
from .zooming import zoomed_labels, zoomed_scan

# A scan of more slices than this is long. Its thirds overlap by so many slices.
LONG, OVERLAP = 200, 20
# By how many millimetres vertebrae grow before they are cut to their bodies.
REFINING_MARGIN = 2


class Coarse(NamedTuple):
    """A scan and its cleaned labels, on the grid that the models were given."""

    scan: Array
    labels: Array
    spacing: Spacing


class Segmenter:
    """The models of one task on a device, with the steps before and after them.

    Volumes have the axes S, A and R, and spacings are in millimetres.

    Args:
        recipe: What to do.
        read: A function that returns a model's checked contents.
        precision: The type of the networks' floats, or "auto".
        device: The device to run on.
        runs_once: Whether there is only one scan, so that each model is dropped once it has run.
    """

    def __init__(
        self,
        recipe: Recipe,
        read: Callable[[Model], Trained],
        precision: str,
        device: Device,
        runs_once: bool = False,
    ) -> None:
        self._runs_once = runs_once
        self._recipe, self._read, self._precision, self._device = recipe, read, precision, device
        # The device holds one model at a time, so that a small card has room.
        self._plans = ExecutableCache(device, capacity=1)
        self._predictors: dict[Model, Future[Predictor]] = {}

    def describe(self, batch: Batch) -> dict[str, OutputInfo]:
        """Describe the labels."""
        shape, highest = batch.arrays[IMAGE].shape, max(self._recipe.names, default=0)
        return {LABELS: OutputInfo(shape, np.dtype(np.uint8), highest)}

    def scales(self, batch: Batch, output: str) -> None:
        """Return no scale factors (None), because the labels are the same size as the scan."""

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        """Return the labels of a pipeline's batch."""
        assert batch.inverse is not None
        scan, flipped = batch.arrays[IMAGE][0, 0], flipped_axes(batch.inverse.image)
        labels, _ = self.segment(scan, batch.spacing, flipped, progress)
        return {LABELS: labels[np.newaxis, np.newaxis]}

    def segment(
        self, scan: Array, spacing: Spacing, flipped: Shape, progress: Progress
    ) -> tuple[Array, Coarse]:
        """Segment a scan, and return its labels at its own resolution and at the models'.

        `flipped` has the axes that run backwards in the scan's file.
        """
        self._started(next(self._recipe.models))
        recipe, scan = self._recipe, for_device(scan)
        with in_stages(progress, recipe.task.name, len([*recipe.models])) as reports:
            labels, coarse = self._segment(recipe, scan, spacing, stages := iter(reports))
            if recipe.bodies:
                bodies, _ = self._segment(recipe.bodies, scan, spacing, stages)
                # The ball is off its centre, so it must lie as in the file.
                as_stored = grown(np.flip(labels, flipped), REFINING_MARGIN, spacing, self._device)
                labels = np.flip(as_stored, flipped) * (bodies == 1)
        return labels, coarse

    def _segment(
        self, recipe: Recipe, scan: Array, spacing: Spacing, stages: Iterator[Progress]
    ) -> tuple[Array, Coarse]:
        box = None
        if recipe.rough and recipe.crop:
            rough, _ = self._segment(recipe.rough, scan, spacing, stages)
            margins = tuple(int(recipe.crop.margin / step) for step in spacing)
            box = bounding_box(Volume(rough, self._device).among(recipe.crop.labels), margins)
            if box is None and not recipe.falls_back:
                names = ", ".join(recipe.rough.task.classes[n - 1] for n in recipe.crop.labels)
                logger.warning("There are no labels, since a rough model finds none of: %s.", names)
                return (empty := np.zeros_like(rough)), Coarse(scan, empty, spacing)
        # TotalSegmentator cuts the values of a crop to integers.
        cropped = scan[box].astype(np.int32) if box and scan.dtype.kind == "f" else scan[box or ...]
        coarse = self._coarse(recipe, cropped, spacing, stages)
        labels = zoomed_labels(coarse.labels, cropped.shape, self._device)
        if box and shape_of(box) != scan.shape:
            labels, inside = np.zeros(scan.shape, np.uint8), labels
            copy_into(labels[box], inside)
        # With a margin of less than a voxel, TotalSegmentator drops nothing.
        if recipe.within and (steps := int(recipe.within.margin / np.mean(spacing))):
            mask = Volume(rough, self._device).among(recipe.within.labels)
            labels = labels * widened(mask, steps, self._device)
        return labels, coarse

    def _coarse(
        self, recipe: Recipe, scan: Array, spacing: Spacing, stages: Iterator[Progress]
    ) -> Coarse:
        """Resample a scan for the recipe's models, run them, and merge and clean their labels."""
        if recipe.spacing and recipe.spacing != tuple(spacing):
            size = _size_at(recipe.spacing, scan.shape, spacing)
            scan = zoomed_scan(scan, size, recipe.order, self._device)
            spacing = np.array(recipe.spacing, np.float32).tolist()
        is_huge = scan.size > recipe.split_above and len(scan) > LONG
        pieces = _pieces_of(len(scan), is_huge or not recipe.split_above)
        prepare = [_preparer(scan[read], spacing, self._device) for read, _ in pieces]
        labels = np.zeros(scan.shape, np.uint8)
        for part in recipe.parts:
            predictor = replace(self._predictor(part.model), step=recipe.step)
            # Each model normalises in its own way, so only the crop before that can be shared.
            *shared, own = transforms_for(predictor.trained.configuration)
            with in_stages(next(stages), "", len(pieces)) as substages:
                for (read, kept), after, progress in zip(pieces, prepare, substages, strict=True):
                    case = Case({IMAGE: own.apply(after(*shared))}, predictor, self._device)
                    found = case.run(progress)[LABELS].array[0, 0]
                    self._merge(part, found[kept.start - read.start :], labels[kept])
        for clean in recipe.cleanings:
            labels = clean(labels, spacing, self._device)
        if recipe.renumbering:
            labels = np.array(recipe.renumbering, np.uint8)[labels]
        return Coarse(scan, labels, spacing)

    def _predictor(self, model: Model) -> Predictor:
        """Return a model's predictor, and have the next model read and traced while it runs."""
        predictor, models = self._started(model).result(), [*self._recipe.models]
        for following in models[models.index(model) + 1 :][:1]:
            self._started(following)
        if self._runs_once:
            del self._predictors[model]
        return predictor

    def _started(self, model: Model) -> Future[Predictor]:
        def traced() -> Predictor:
            if self._runs_once:
                gc.collect()  # A Network refers to itself, and would keep its weights for long.
            trained = self._read(model)
            own = Predictor.on(trained, self._precision, self._device, self._plans, mirrors=False)
            if self._runs_once:  # Otherwise the host would keep every model's weights twice.
                own.network.convert_weights()
            return own

        started = self._predictors.get(model)
        if started is None or (started.done() and started.exception()):
            self._predictors[model] = in_background("tracer", traced)
        return self._predictors[model]

    def _merge(self, part: Part, found: Array, labels: Array) -> None:
        """Write one model's labels over the earlier models', except those used only in training."""
        new, earlier = Expression.input("other", found.dtype), Expression.input("src", np.uint8)
        merged = where((new > 0) & (new <= part.classes), new + part.offset, earlier)
        update(labels, merged, found[: len(labels)], self._device)


def _preparer(scan: Array, spacing: Spacing, device: Device) -> Callable[..., Sample]:
    """Return a function that applies transforms to a scan, once for all models that share them."""
    sample = Sample.of(Scan(Stack(scan[np.newaxis, np.newaxis])), tuple(spacing))

    @functools.cache
    def after(*transforms: Transform) -> Sample:
        return replace(sample, device=device).after(transforms)

    return after


def _size_at(target: Spacing, size: Shape, spacing: Spacing) -> Shape:
    """Return a volume's size at another spacing, or refuse one that cannot be meant."""
    resized = tuple(
        round(n * (own / new)) for n, own, new in zip(size, spacing, target, strict=True)
    )
    if not 0 < math.prod(resized) <= MAX_VALUES:
        steps = " × ".join(f"{step:.4g}" for step in spacing[::-1])
        raise ValidationError(
            f"{format_shape(size[::-1])} voxels of {steps} mm would be "
            f"{format_shape(resized[::-1])} at the model's spacing. Are the spacing and its "
            "unit right?"
        )
    return resized


def _pieces_of(slices: int, splits: bool) -> list[tuple[slice, slice]]:
    """Return the slices that each piece of a scan reads, and those that it gives the labels of."""
    third = slices // 3
    ends = [0, third, 2 * third, slices] if splits and third else [0, slices]
    return [
        (slice(max(start + 1 - OVERLAP, 0), stop + OVERLAP), slice(start, stop))
        for start, stop in itertools.pairwise(ends)
    ]
