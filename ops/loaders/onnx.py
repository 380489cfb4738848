"""Builds the pipeline for an ONNX model from its user's options, as `wgpu-ops run` does."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from wgpu_backend.errors import ValidationError

from ..core.checks import error_prefix, flag
from ..core.splitting import Shape
from ..core.tensor_info import is_integer, is_real
from ..core.vocabulary import invalid, option, setting
from ..files.claims import DEFAULT_MAX_GIB
from ..files.formats.dicom.series import check_series
from ..files.labels import MAX_LABEL
from ..files.orientation import check_orientation
from ..onnx.model import Model, checked_tracer
from ..onnx.options import DEFAULT_MAX_FOLDED_GIB, LoadOptions, RunOptions
from ..onnx.specs import Spec, listed
from ..pipeline.blueprint import Blueprint, Input
from ..pipeline.reading import CHANNELS_LAST, ImageReader, is_channels_last
from ..transforms.axes import CutIntoSlices, Reorient
from ..transforms.finishing import Finishing, Narrow, Sigmoid, Threshold
from ..transforms.grids import PadToMultiple, Resample, Resize
from ..transforms.intensities import Cast, Normalize, ReplaceNan, check_scale
from ..transforms.sample import Transform
from ._common import Match, check_list, check_scan_spacing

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
    argmax: bool = False,
    sigmoid: bool = False,
    threshold: Any = None,
    names: object = None,
    series: object = None,
    max_gib: float = DEFAULT_MAX_GIB,
) -> Blueprint:
    """Read the model, and return its blueprint. `Pipeline.load` documents the options."""
    resize, mirror, threshold = (None if x is False else x for x in (resize, mirror, threshold))
    normalize = Normalize(
        check_scale(scale),
        check_list("mean", mean, _is_finite, "numbers"),
        check_list("std", std, lambda n: _is_finite(n) and n != 0, "numbers other than 0"),
    )
    running = _checked_windows(window, overlap, mirror, flag("argmax", argmax))
    _check_threshold(threshold, argmax, flag("sigmoid", sigmoid))
    if nan is not None and not _is_finite(nan):
        raise invalid("nan", nan, "a finite number")
    graph, loading = _read(model, LoadOptions(precision, fast_math, max_folded_gib), outputs)
    gives_labels = _check_labelling(graph, sigmoid, threshold) or argmax

    inputs = {}
    for spec in graph.inputs:
        shape = spec.shape or ()
        regridding = _regridding(spec, spacing, resize, pad_to, max_gib)
        by_channel = argmax or normalize.mean or normalize.std or normalize.has_percentiles
        by_axis = axes or orient or regridding or window is not None or mirror is not None
        if is_channels_last(shape) and (by_channel or by_axis):
            raise ValidationError(CHANNELS_LAST.format(shape))
        transforms = [
            Reorient(None if orient is None else check_orientation(orient)),
            ReplaceNan(nan, gives_labels),
            normalize,
            *([] if normalize == Normalize(None) else [Cast(spec.dtype)]),
            CutIntoSlices(keeps_volumes=len(shape) != 4),
            *regridding,
        ]
        own_spacing = check_scan_spacing("scan_spacing", scan_spacing)
        reader = ImageReader(
            shape, own_spacing, axes=axes, series=check_series(series), max_gib=max_gib
        )
        inputs[spec.name] = Input(reader, transforms)

    # The network itself takes any argmax, a tile at a time.
    finishing: list[Finishing] = [Sigmoid(threshold is True)] if sigmoid else []
    if threshold is not None:
        has_channels_first = not any(is_channels_last(spec.shape or ()) for spec in graph.inputs)
        finishing.append(Threshold(None if threshold is True else threshold, has_channels_first))

    from ..onnx.predictor import Predictor

    return Blueprint(
        description=f"{listed(graph.inputs)} -> {listed(graph.outputs)}",
        inputs=inputs,
        predictor=partial(Predictor, graph, loading, running, mirror is True),
        outputs=[spec.name for spec in graph.outputs],
        finishing=[*finishing, Narrow()],
        names=_checked_names(names),
        files=graph.files,
        needs_an_image=any(each is not None for each in (orient, spacing, resize, pad_to)),
        precision=loading.precision,
    )


def _read(model: Any, options: LoadOptions, outputs: object) -> tuple[OnnxGraph, LoadOptions]:
    """Return a model's graph with only the wanted outputs, and the options that it runs with.

    The command gives `outputs` as a function that chooses among the names.
    """
    if isinstance(model, Model) and options != LoadOptions():
        raise ValidationError(f"give {', '.join(options._fields)} to Model.load, or give a path.")
    with error_prefix("Model"):
        tracer = (
            model._runner.tracer if isinstance(model, Model) else checked_tracer(model, options)
        )
    specs = {spec.name: spec for spec in tracer.graph.outputs}
    names = [*specs] if outputs is None else outputs([*specs]) if callable(outputs) else outputs
    expected = f"some of {listed(tracer.graph.outputs)}"
    wanted = check_list("outputs", names, lambda x: isinstance(x, str) and x in specs, expected)
    return tracer.graph.with_outputs(map(specs.__getitem__, dict.fromkeys(wanted))), tracer.options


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
    elif size := check_list("resize", resize, _is_size, "sizes such as 224,224"):
        transforms.append(Resize(size, max_gib))
    if pad_to is not None:
        if not _is_size(pad_to):
            raise invalid("pad_to", pad_to, "an integer of at least 1")
        transforms.append(PadToMultiple(pad_to, max_gib))
    return transforms


def _checked_windows(
    window: object, overlap: float | None, mirror: Any, argmax: bool
) -> RunOptions:
    if window is None and overlap is not None:
        raise ValidationError(f"{setting('overlap')} needs {setting('window')}.")
    sizes = check_list("window", window, _is_size, "sizes such as 128,128,128")
    expected = "spatial axes such as 0,2"
    axes = () if mirror is True else check_list("mirror", mirror, is_integer, expected)
    size = sizes[0] if len(sizes) == 1 else sizes or None
    options = RunOptions(size, 0.25 if overlap is None else overlap, axes, argmax)
    options.checked_overlap()
    return options


def _check_threshold(threshold: float | None, argmax: bool, sigmoid: bool) -> None:
    if threshold is None:
        return
    if argmax:
        raise ValidationError(f"give {setting('argmax', True)} or {setting('threshold')}.")
    if not _is_finite(threshold):
        raise invalid("threshold", threshold, "a finite number")
    if sigmoid and threshold is not True and not 0 < threshold < 1:
        raise ValidationError(
            f"after {setting('sigmoid', True)}, {option('threshold')} must lie between 0 and 1."
        )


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


def _checked_names(given: Any) -> dict[str, Shape]:
    """Return the option `names` as the labels that each name covers."""
    names = {} if given is None else given
    are_valid = isinstance(names, Mapping) and all(
        is_integer(label) and 0 <= label <= MAX_LABEL and isinstance(name, str)
        for label, name in names.items()
    )
    if not are_valid or len({*names.values()}) < len(names):
        raise invalid("names", given, "a different name for each label, such as {1: 'liver'}")
    return {name: (int(label),) for label, name in sorted(names.items())}


def _is_finite(value: object) -> bool:
    return is_real(value, -sys.float_info.max, sys.float_info.max)


def _is_size(value: Any) -> bool:
    return is_integer(value) and value >= 1
