"""Builds the pipeline for a trained nnU-Net's folder, as `wgpu-ops segment` runs it."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from ..core.checks import flag, one_of
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.series import check_series
from ..layers.checks import FLOATS
from ..nnunet.predictor import IMAGE, Predictor, outputs_for
from ..nnunet.preprocessing import transforms_for
from ..nnunet.reader import NnUNetReader, check_orient
from ..nnunet.trained import DEFAULT_CHECKPOINT, Trained
from ..pipeline.blueprint import Blueprint, Input
from ._common import Match, check_scan_spacing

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
    precision: str = "float32",
    trust_trainer: bool = False,
    mirror: bool = True,
    step: float = 0.5,
    probabilities: bool = False,
    orient: str | None = None,
    spacing: object = None,
    axes: str | None = None,
    series: object = None,
    max_gib: float = DEFAULT_MAX_GIB,
) -> Blueprint:
    """Read the model, and return its blueprint. `Pipeline.load` documents the options."""
    precision = one_of("precision", precision, FLOATS)
    trained = Trained.read(Path(folder), folds, checkpoint, trust_trainer)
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
    mirror, step = flag("mirror", mirror), trained.checked_step(step)
    passes = 2 ** len(trained.mirror) if mirror else 1
    mirroring = f"mirrored {passes} ways" if passes > 1 else "not mirrored"
    return Blueprint(
        description=f"{trained.folder}: {trained}, {mirroring}",
        inputs={IMAGE: Input(reader, transforms_for(configuration))},
        predictor=partial(
            Predictor.on, trained, precision, mirrors=mirror, step=step, outputs=outputs
        ),
        outputs=outputs,
        names=dataset.labels,
        files=trained.files,
    )
