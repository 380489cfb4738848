"""Loads a TotalSegmentator task for `Pipeline.load`, by a name like "totalsegmentator:total"."""

from functools import partial

from ..core.checks import one_of
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.series import check_series
from ..files.image import is_path
from ..nnunet.predictor import AUTO, IMAGE, LABELS, PRECISIONS
from ..pipeline.blueprint import Blueprint, Input
from ._common import Match, check_list

KIND = "a task of TotalSegmentator"
PREFIX = "totalsegmentator:"


def match(model: object) -> Match:
    """Return YES for a model whose name starts with "totalsegmentator:"."""
    return Match.YES if is_path(model) and str(model).startswith(PREFIX) else Match.NO


def load(
    model: object,
    *,
    fast: bool = False,
    fastest: bool = False,
    model_size: str = "big",
    roi_subset: object = None,
    robust_crop: bool = False,
    body_seg: bool = False,
    force_split: bool = False,
    resampling_order: int = 1,
    higher_order_resampling: bool = False,
    remove_small_blobs: float = False,
    v1_order: bool = False,
    precision: str = AUTO,
    axes: str | None = None,
    series: object = None,
    max_gib: float = DEFAULT_MAX_GIB,
) -> Blueprint:
    """Fetch and read the task's models, and return its blueprint. See `Pipeline.load`."""
    from ..totalsegmentator.reader import ScanReader
    from ..totalsegmentator.recipe import Options, recipe_for
    from ..totalsegmentator.segmenter import Segmenter

    options = Options(
        fast=fast,
        fastest=fastest,
        model_size=model_size,
        roi_subset=check_list(
            "roi_subset", roi_subset, lambda x: isinstance(x, str), "names of classes"
        ),
        robust_crop=robust_crop,
        body_seg=body_seg,
        force_split=force_split,
        resampling_order=resampling_order,
        higher_order_resampling=higher_order_resampling,
        remove_small_blobs=remove_small_blobs,
        v1_order=v1_order,
    )
    recipe = recipe_for(str(model).removeprefix(PREFIX), options)
    reader = ScanReader(
        recipe.task.modality, axes=axes, series=check_series(series), max_gib=max_gib
    )
    precision = one_of("precision", precision, PRECISIONS)
    for each in recipe.models:
        each.fetch()
    models = {each: each.read() for each in recipe.models}
    return Blueprint(
        description=str(recipe),
        inputs={IMAGE: Input(reader, ())},
        predictor=partial(Segmenter, recipe, models.__getitem__, precision),
        outputs=[LABELS],
        names={name: (label,) for label, name in recipe.names.items()},
        files=[path for trained in models.values() for path in trained.files],
        precision=precision,
    )
