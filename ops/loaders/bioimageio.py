"""Builds the pipeline for a bioimage.io package, from the steps and sizes that it states."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wgpu_backend.errors import ValidationError

from ..bioimageio.folder import is_package, opened
from ..core.checks import error_prefix, flag
from ..core.vocabulary import option, setting
from ..files.claims import DEFAULT_MAX_GIB, check_max_gib
from ..files.formats.dicom.series import check_series
from ..files.formats.modules import needing
from ..onnx.options import DEFAULT_MAX_FOLDED_GIB, LoadOptions
from ..pipeline.blueprint import Blueprint, Input
from ..pipeline.reading import ImageReader
from ..transforms.axes import ByAxisNames
from ..transforms.finishing import Argmax
from ..transforms.intensities import ReplaceNan
from . import _common as common
from ._common import Match

KIND = "a bioimage.io package, which states its own steps"


def match(model: object) -> Match:
    """Take a YAML file, and a folder or zip that has a package's description."""
    return Match.YES if is_package(model) else Match.NO


def load(
    path: Any,
    *,
    axes: str | None = None,
    channel: object = None,
    scan_spacing: object = None,
    nan: float | None = None,
    window: object = None,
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
    """Read the package, and return its blueprint. `Pipeline.load` documents the options."""
    with needing("A bioimage.io package", "microscopy"):
        from ..bioimageio.description import read_description
        from ..bioimageio.package import Package
        from ..bioimageio.pixel_sizes import CheckPixelSizes
        from ..bioimageio.predictor import PackagePredictor

    mirror, threshold = (None if x is False else x for x in (mirror, threshold))
    running = common.check_windows(window, None, mirror, False)
    common.check_threshold(threshold, flag("argmax", argmax), flag("sigmoid", sigmoid))
    options = LoadOptions(precision, fast_math, max_folded_gib).checked()
    with error_prefix(str(path := Path(path))), opened(path, check_max_gib(max_gib)) as folder:
        package = Package.read(folder, read_description(folder.description), options)
    package = package.with_outputs(common.check_outputs(outputs, [x.name for x in package.outputs]))
    if running.window is not None:
        package = replace(package, tiling=package.tiling.with_window(running.window))
    scores = [each for each in package.outputs if each.result_type.kind == "f"]
    if not scores and (argmax or sigmoid or keep_channel is not None):
        name = option("argmax" if argmax else "sigmoid" if sigmoid else "keep_channel")
        raise ValidationError(f"{name} needs scores, but the package gives labels.")
    if not scores and threshold not in (None, True):
        raise ValidationError(f"{option('threshold')} needs scores, but the package gives labels.")
    if sigmoid and any(map(package.gives_probabilities, scores)):
        raise ValidationError(
            f"the package gives probabilities already. Leave out {setting('sigmoid', True)}."
        )

    gives_labels = argmax or threshold is not None or len(scores) < len(package.outputs)
    inputs = {}
    for tensor in package.inputs:
        reader = ImageReader(
            package.shape_of(tensor),
            common.check_scan_spacing("scan_spacing", scan_spacing),
            common.check_channel(channel),
            tensor.letters,
            is_lazy=True,
            axes=axes,
            series=check_series(series),
            max_gib=max_gib,
        )
        transforms = (
            ByAxisNames(len(tensor.space)),
            CheckPixelSizes(tuple(tensor.space)),
            ReplaceNan(common.check_nan(nan), gives_labels),
        )
        inputs[tensor.name] = Input(reader, transforms)

    outs = [each.name for each in package.outputs]
    channel_names = scores[0].channel_names if scores else ()
    kept = common.check_keep_channel(keep_channel, argmax, channel_names)
    finishing = common.finishing_for(sigmoid, threshold, kept)
    return Blueprint(
        description=f"{path.name}: {', '.join(inputs)} -> {', '.join(outs)}",
        inputs=inputs,
        predictor=partial(PackagePredictor, package, replace(running, window=None), mirror is True),
        outputs=outs,
        finishing=[Argmax(), *finishing] if argmax else finishing,
        names=common.check_names(names),
        files=[x for x in (path, folder.description, *package.graph.files) if x.is_file()],
        precision=package.loading.precision,
        instances=common.check_instances(instances),
    )
