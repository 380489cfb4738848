"""Builds the pipeline for a trained nnU-Net's folder, as `wgpu-ops segment` runs it."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from ..core.checks import flag, one_of
from ..core.vocabulary import invalid
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.series import check_series
from ..files.image import is_path
from ..nnunet.combining.ensemble import Ensemble
from ..nnunet.combining.postprocessing import find_postprocessing, read_postprocessing
from ..nnunet.combining.stages import Stages, describe, read_members
from ..nnunet.predictor import AUTO, IMAGE, PRECISIONS, Predictor, outputs_for
from ..nnunet.preprocessing import transforms_for
from ..nnunet.reader import NnUNetReader, check_orient
from ..nnunet.trained import DEFAULT_CHECKPOINT
from ..pipeline.blueprint import Blueprint, Input
from ._common import Match, check_list, check_scan_spacing

KIND = "an nnU-Net model"


def match(model: object) -> Match:
    """Take any folder, or zip of one, that no other loader is sure of."""
    if not isinstance(model, str | os.PathLike):
        return Match.NO
    suffix = Path(model).suffix.lower()
    is_missing_folder = not (suffix or os.path.exists(model))  # noqa: PTH110 (false for a bad name)
    is_folder = os.path.isdir(model) or is_missing_folder  # noqa: PTH112
    return Match.PROBABLY if is_folder or suffix == ".zip" else Match.NO


def load(
    folder: Any,
    *,
    folds: object = None,
    checkpoint: str = DEFAULT_CHECKPOINT,
    precision: str = AUTO,
    trust_trainer: bool = False,
    mirror: bool = True,
    step: float = 0.5,
    probabilities: bool = False,
    ensemble: object = None,
    postprocess: bool = False,
    postprocess_file: Any = None,
    orient: str | None = None,
    spacing: object = None,
    axes: str | None = None,
    series: object = None,
    max_gib: float = DEFAULT_MAX_GIB,
) -> Blueprint:
    """Read the model, and return its blueprint. `Pipeline.load` documents the options."""
    precision = one_of("precision", precision, PRECISIONS)
    others = check_list("ensemble", ensemble, is_path, "the folders of other models")
    members = read_members([*map(Path, (folder, *others))], folds, checkpoint, trust_trainer)
    models, trained = [stage for stages in members for stage in stages], members[0][-1]
    configuration, dataset = trained.configuration, trained.dataset
    reader = NnUNetReader(
        configuration.reader,
        dataset.channels,
        configuration.typical_spacing,
        check_scan_spacing("spacing", spacing),
        check_orient(orient),
        axes=axes,
        series=check_series(series),
        max_gib=max_gib,
    )
    outputs = outputs_for(flag("probabilities", probabilities))
    mirror, step = flag("mirror", mirror), min(each.checked_step(step) for each in models)
    settings = {"mirrors": mirror, "step": step, "outputs": outputs}
    cleaning = _postprocessing_files(postprocess, postprocess_file, members)
    steps = [step for path in cleaning for step in read_postprocessing(path, dataset)]
    description = "; averaged with ".join(describe(stages, mirror) for stages in members)
    description += "".join(f"; then the {len(steps)} step(s) of {path}" for path in cleaning)
    # Several models each prepare the scan in their own way, as they run.
    is_alone = len(models) == 1
    on = partial(Predictor.on, trained) if is_alone else partial(Ensemble.on, members)
    return Blueprint(
        description=description,
        inputs={IMAGE: Input(reader, transforms_for(configuration) if is_alone else [])},
        predictor=partial(on, precision, **settings),
        outputs=outputs,
        finishing=steps,
        names=dataset.labels,
        files=[path for each in models for path in each.files] + cleaning,
        precision=precision,
    )


def _postprocessing_files(is_wanted: object, given: Any, members: list[Stages]) -> list[Path]:
    """Return the postprocessing.pkl that the options ask for, or nothing."""
    if not (given is None or is_path(given)):
        raise invalid("postprocess_file", given, "the path of a postprocessing.pkl")
    if flag("postprocess", is_wanted) and given is None:
        return [find_postprocessing([stages[-1] for stages in members])]
    return [] if given is None else [Path(given)]
