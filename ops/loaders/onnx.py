"""Builds the pipeline for an ONNX model from its user's options, as `wgpu-ops run` does."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix, flag
from ..core.tensor_info import is_real
from ..core.vocabulary import invalid, option, setting
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.series import check_series
from ..files.orientation import check_orientation
from ..onnx.model import Model, checked_tracer
from ..onnx.options import DEFAULT_MAX_FOLDED_GIB, LoadOptions
from ..onnx.specs import Spec, listed
from ..pipeline.blueprint import Blueprint, Input
from ..pipeline.reading import ImageReader
from ..transforms.axes import CutIntoSlices, Reorient
from ..transforms.grids import PadToMultiple, Resample, Resize
from ..transforms.intensities import Cast, Normalize, ReplaceNan, check_scale
from ..transforms.sample import Transform
from ._common import (
    Match,
    check_channel,
    check_instances,
    check_keep_channel,
    check_list,
    check_names,
    check_nan,
    check_outputs,
    check_scan_spacing,
    check_threshold,
    check_windows,
    finishing_for,
    is_finite,
    is_size,
)

if TYPE_CHECKING:
    from ..onnx.nodes import OnnxGraph

KIND = "an ONNX model"


def match(model: object) -> Match:
    """Take whatever no other loader takes, since an ONNX file may have any name."""
    return Match.PERHAPS


def load(
    model: Any,
    *,
    axes: str | None = None,
    channel: object = None,
    layout: str | None = None,
    scan_spacing: object = None,
    orient: str | None = None,
    nan: float | None = None,
    scale: object = None,
    mean: object = None,
    std: object = None,
    spacing: object = None,
    resize: object = None,
    pad_to: int | None = None,
    window: object = None,
    overlap: float | None = None,
    mirror: Any = None,
    precision: str | None = None,
    fast_math: bool = False,
    max_folded_gib: float = DEFAULT_MAX_FOLDED_GIB,
    outputs: object = None,
    keep_channel: int | str | None = None,
    argmax: bool = False,
    sigmoid: bool = False,
    threshold: Any = None,
    instances: object = None,
    names: object = None,
    series: object = None,
    max_gib: float = DEFAULT_MAX_GIB,
) -> Blueprint:
    """Read the model, and return its blueprint. `Pipeline.load` documents the options."""
    resize, mirror, threshold = (None if x is False else x for x in (resize, mirror, threshold))
    normalize = Normalize(
        check_scale(scale),
        check_list("mean", mean, is_finite, "numbers"),
        check_list("std", std, lambda n: is_finite(n) and n != 0, "numbers other than 0"),
    )
    running = check_windows(window, overlap, mirror, flag("argmax", argmax))
    check_threshold(threshold, argmax, flag("sigmoid", sigmoid))
    graph, loading = _read(model, LoadOptions(precision, fast_math, max_folded_gib), outputs)
    graph, model_axes, moved = _with_channels_first(graph, layout)
    gives_labels = _check_labelling(graph, sigmoid, threshold) or argmax

    inputs = {}
    for spec in graph.inputs:
        shape = spec.shape or ()
        regridding = _regridding(spec, spacing, resize, pad_to, max_gib)
        transforms = [
            Reorient(None if orient is None else check_orientation(orient)),
            ReplaceNan(check_nan(nan), gives_labels),
            normalize,
            *([] if normalize == Normalize(None) else [Cast(spec.dtype)]),
            CutIntoSlices(keeps_volumes=len(shape) != 4),
            *regridding,
        ]
        own_spacing = check_scan_spacing("scan_spacing", scan_spacing)
        reader = ImageReader(
            shape,
            own_spacing,
            check_channel(channel),
            model_axes[spec.name],
            not regridding,
            axes=axes,
            series=check_series(series),
            max_gib=max_gib,
        )
        inputs[spec.name] = Input(reader, transforms)

    from ..onnx.predictor import Predictor

    return Blueprint(
        description=f"{listed(graph.inputs)} -> {listed(graph.outputs)}",
        inputs=inputs,
        predictor=partial(Predictor, graph, loading, running, mirror is True, moved),
        outputs=[spec.name for spec in graph.outputs],
        # The network itself takes any argmax.
        finishing=finishing_for(sigmoid, threshold, check_keep_channel(keep_channel, argmax)),
        names=check_names(names),
        files=graph.files,
        needs_an_image=any(each is not None for each in (orient, spacing, resize, pad_to)),
        precision=loading.precision,
        instances=check_instances(instances),
    )


def _read(model: Any, options: LoadOptions, outputs: object) -> tuple[OnnxGraph, LoadOptions]:
    """Return a model's graph with only the wanted outputs, and the options that it runs with."""
    if isinstance(model, Model) and options != LoadOptions():
        raise ValidationError(f"give {', '.join(options._fields)} to Model.load, or give a path.")
    with error_prefix("Model"):
        tracer = (
            model._runner.tracer if isinstance(model, Model) else checked_tracer(model, options)
        )
    specs = {spec.name: spec for spec in tracer.graph.outputs}
    wanted = map(specs.__getitem__, check_outputs(outputs, [*specs]))
    return tracer.graph.with_outputs(wanted), tracer.options


def _regridding(
    spec: Spec, spacing: object, resize: object, pad_to: int | None, max_gib: float
) -> list[Transform]:
    """Return the transforms that resample and pad an input."""
    transforms: list[Transform] = []
    if spacing is not None and resize is not None:
        raise ValidationError(f"give {setting('spacing')} or {setting('resize')}.")
    if steps := check_list("spacing", spacing, lambda n: is_real(n, 1e-9, 1e12), "millimetres"):
        transforms.append(Resample(steps, max_gib))
    if resize is True:
        fixed = tuple(size for size in (spec.shape or ())[2:] if isinstance(size, int))
        transforms.append(Resize(fixed if fixed == (spec.shape or ())[2:] else (), max_gib))
    elif size := check_list("resize", resize, is_size, "sizes such as 224,224"):
        transforms.append(Resize(size, max_gib))
    if pad_to is not None:
        if not is_size(pad_to):
            raise invalid("pad_to", pad_to, "an integer of at least 1")
        transforms.append(PadToMultiple(pad_to, max_gib))
    return transforms


def _with_channels_first(
    graph: OnnxGraph, layout: object
) -> tuple[OnnxGraph, dict[str, str | None], set[str]]:
    """Wrap a model that has its channels last, so that it takes and gives them first.

    Returns:
        The graph, each input's `ImageReader.model_axes`, and the outputs whose channels were last.
    """
    from ..onnx import layouts

    if layout not in (None, layouts.FIRST, layouts.LAST):
        raise invalid("layout", layout, f"{layouts.FIRST} or {layouts.LAST}")
    axes: dict[str, str | None] = {}
    for spec in graph.inputs:
        rank = len(spec.shape or ())
        own = layout if layout and rank in (4, 5) else layouts.layout_of(graph, spec)
        axes[spec.name] = {layouts.FIRST: "", layouts.LAST: f"T{'ZYX'[5 - rank :]}C"}.get(str(own))
    if layout == layouts.LAST and not any(axes.values()):
        raise ValidationError(f"{setting('layout', layout)} needs an input of 4 or 5 axes.")
    graph, moved = layouts.with_channels_first(graph, [x for x in graph.inputs if axes[x.name]])
    return graph, axes, moved


def _check_labelling(graph: OnnxGraph, sigmoid: bool, threshold: float | None) -> bool:
    """Refuse options that do not suit the model's outputs, and return whether labels come out."""
    scores = [spec for spec in graph.outputs if graph.holds_scores(spec)]
    if not scores and (threshold is not None or sigmoid):
        name = option("sigmoid" if threshold is None else "threshold")
        raise ValidationError(f"{name} needs scores, but the model gives labels.")
    if sigmoid and any(map(graph.gives_probabilities, scores)):
        raise ValidationError(
            f"the model ends in a Sigmoid or Softmax already. Leave out {setting('sigmoid', True)}."
        )
    has_labels = any(spec not in scores or graph.threshold_of(spec) for spec in graph.outputs)
    return has_labels or threshold is not None
