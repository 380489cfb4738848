"""Turns a task and its options into a recipe: which models run, and every step around them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.checks import flag, one_of
from ..core.splitting import Shape
from ..core.tensor_info import is_integer, is_real
from ..core.vocabulary import invalid, option, setting
from ..files.descriptions import logger
from ..layers.resampling import ORDERS
from .cleaning import Cleaning, clean_body, clean_vertebrae, remove_small_blobs
from .tasks import Task, facts, task_named
from .weights import Model

# The tasks that have `roi_subset`, and whose windows lie further apart.
TOTALS = "total", "total_v3", "total_mr"
STEP_OF_TOTALS, STEP = 0.8, 0.5
PLANS = {"big": "nnUNetPlans", "small": "nnUNetResEncUNetLPlans_8"}
# In cubic millimetres, and in millimetres.
SMALL_BLOB, BODY_MARGIN = 200, 3
HUGE_VOXELS = 512 * 512 * 900
REFINED = "vertebrae_pp_refined"
CLEANINGS = {"body": clean_body, "vertebrae_pp": clean_vertebrae, REFINED: clean_vertebrae}
# The rough model is older than total_v3, and has these of its classes under other names.
OLDER_NAMES = {"vertebrae_L6": "vertebrae_S1"}


@dataclass(frozen=True)
class Options:
    """The options of TotalSegmentator that decide the labels. `Pipeline.load` documents them."""

    fast: bool = False
    fastest: bool = False
    model_size: str = "big"
    roi_subset: Sequence[str] = ()
    robust_crop: bool = False
    body_seg: bool = False
    force_split: bool = False
    resampling_order: int = 1
    higher_order_resampling: bool = False
    remove_small_blobs: float = False
    v1_order: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("model_size", "roi_subset", "resampling_order", "remove_small_blobs"):
                flag(name, value)
        one_of("model_size", self.model_size, PLANS)
        if not (is_integer(self.resampling_order) and self.resampling_order in ORDERS):
            raise invalid("resampling_order", self.resampling_order, "0, 1 or 3")
        blobs = self.remove_small_blobs
        if not (isinstance(blobs, bool) or is_real(blobs, 0, np.finfo(float).max)):
            raise invalid("remove_small_blobs", blobs, "a volume in mm³")


class Part(NamedTuple):
    """A model whose first `classes` labels become the task's labels after `offset`."""

    model: Model
    offset: int
    classes: int


class Region(NamedTuple):
    """Some labels of a rough segmentation, with a margin in millimetres."""

    labels: Shape
    margin: float


@dataclass(frozen=True)
class Recipe:
    """Everything that one run of a task does, without its weights.

    Attributes:
        parts: The models to run. A later one's labels replace an earlier one's.
        spacing: What the scan is resampled to along S, A and R, or None to leave that to nnU-Net.
        order: The order of that resampling.
        step: The largest distance between windows, as a fraction of their size.
        split_above: The number of voxels above which a long scan runs in thirds. With 0, any does.
        cleanings: The steps on the labels, before they are resampled back.
        rough: The recipe of a rough segmentation, if the scan is cropped.
        crop: What the scan is cropped to.
        falls_back: Whether the whole scan runs if that is not found. If not, nothing does.
        within: The region outside which labels are dropped, if there is one.
        bodies: The recipe for the vertebral bodies, if the labels are fitted to those.
        names: The name of each label of the result.
        renumbering: The label of the result for each of the task's, unless they are the same.
    """

    task: Task
    parts: Sequence[Part]
    spacing: tuple[float, ...] | None
    order: int
    step: float
    split_above: float
    cleanings: Sequence[Cleaning]
    rough: "Recipe | None" = None
    crop: Region | None = None
    falls_back: bool = False
    within: Region | None = None
    bodies: "Recipe | None" = None
    names: Mapping[int, str] = field(default_factory=dict)
    renumbering: Shape = ()

    @property
    def models(self) -> Iterator[Model]:
        """Every model, in the order in which they run."""
        yield from self.rough.models if self.rough else ()
        yield from (part.model for part in self.parts)
        yield from self.bodies.models if self.bodies else ()

    def __str__(self) -> str:
        datasets = ", ".join(str(part.model.dataset) for part in self.parts)
        return f"TotalSegmentator's {self.task.name}, dataset{'s' * (',' in datasets)} {datasets}"


def recipe_for(name: str, options: Options) -> Recipe:
    """Choose the models and steps for a task and its options, or refuse unsuitable options."""
    task = task_named(name)
    if options.model_size != "big" and name != "total_v3":
        raise ValidationError(f"{setting('model_size', 'small')} is only for the task total_v3.")
    if options.roi_subset and name not in TOTALS:
        raise ValidationError(f"{option('roi_subset')} is only for the tasks {', '.join(TOTALS)}.")
    if (options.fast or options.fastest) and "fast" not in task.sizes:
        logger.warning("The task %s has no faster model, so its usual one runs.", name)
    recipe = _uncropped(task, options)
    if name == REFINED:
        own = Options(resampling_order=options.resampling_order)
        recipe = replace(recipe, bodies=_uncropped(task_named("vertebrae_body"), own))
    return _with_names(_with_crop(recipe, options), options)


def _uncropped(task: Task, options: Options) -> Recipe:
    wanted = ["fast"] if options.fast else ["fastest", "fast"] if options.fastest else []
    size = next(task.sizes[name] for name in (*wanted, "default") if name in task.sizes)
    folder = f"{size.trainer}__{PLANS[options.model_size]}__{task.configuration}"
    folds = None if task.folds is None else tuple(task.folds)
    offsets = itertools.accumulate((classes for _, classes in size.parts), initial=0)
    parts = [
        Part(Model(task.name, dataset, folder, folds), offset, classes)
        for (dataset, classes), offset in zip(size.parts, offsets, strict=False)
    ]
    if subset := task.labels_of(options.roi_subset):
        parts = [x for x in parts if any(0 < n - x.offset <= x.classes for n in subset)]
    cleanings: list[Cleaning] = [CLEANINGS[task.name]] if task.name in CLEANINGS else []
    if blobs := options.remove_small_blobs:
        cleanings.append(partial(remove_small_blobs, SMALL_BLOB if blobs is True else blobs))
    spacing = None if options.higher_order_resampling else size.spacing
    return Recipe(
        task,
        parts,
        None if spacing is None else tuple(spacing[::-1]),
        options.resampling_order,
        STEP_OF_TOTALS if task.name in TOTALS else STEP,
        0 if options.force_split else HUGE_VOXELS if len(size.parts) > 1 else math.inf,
        cleanings,
    )


def _with_crop(recipe: Recipe, options: Options) -> Recipe:
    """Add the rough segmentation that a task, `roi_subset` or `body_seg` asks for."""
    task, is_mr = recipe.task, recipe.task.name.endswith("_mr")
    classes, margin = task.crop or options.roi_subset, task.crop_margin
    own = Options(resampling_order=options.resampling_order)
    if not classes and options.body_seg and not is_mr:
        classes, margin = task_named("body").classes, BODY_MARGIN
    if not classes:
        return recipe
    if task.crop_task:  # Its own crop is to the skull, which a scan of the teeth may lack.
        rough = replace(recipe_for(task.crop_task, own), falls_back=True)
    elif "body_trunc" in classes:
        rough = _uncropped(task_named("body"), replace(own, fast=True))
    else:
        is_robust = is_mr or options.robust_crop or task.crops_robustly
        own = replace(own, fast=is_robust, fastest=not is_robust)
        rough = _uncropped(task_named("total_mr" if is_mr else "total"), own)
    crop = Region(rough.task.labels_of(OLDER_NAMES.get(name, name) for name in classes), margin)
    within = Region(rough.task.labels_of(task.within), task.within_margin) if task.within else None
    return replace(recipe, rough=rough, crop=crop, within=within)


def _with_names(recipe: Recipe, options: Options) -> Recipe:
    classes = recipe.task.classes
    is_old = options.v1_order and recipe.task.name == "total"
    listed = enumerate(facts()["version_1_classes"] if is_old else classes, 1)
    labels = {name: n for n, name in listed if name in options.roi_subset or not options.roi_subset}
    if lacking := [name for name in options.roi_subset if name not in labels]:
        raise ValidationError(f"with {setting('v1_order', True)} there is no class {lacking[0]!r}.")
    renumbering = (0, *(labels.get(name, 0) for name in classes))
    return replace(
        recipe,
        names={label: name for name, label in labels.items()},
        renumbering=renumbering if is_old or options.roi_subset else (),
    )
