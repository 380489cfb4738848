"""`wgpu-ops run`: matches files to the model's inputs and outputs, and runs each case."""

import argparse
import contextlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from wgpu_backend.errors import ValidationError

from ..files import formats
from ..onnx.model import Model
from ..onnx.specs import Spec, listed
from .case import Case
from .folders import Files, cases_in, checked_suffix, is_for_a_folder, one_by_one
from .inputs import Input, is_channels_last, load
from .replacing import Replacer
from .reports import say
from .settings import Settings
from .work import Work


def run(options: argparse.Namespace) -> None:
    """Load the ONNX model, and run it on one case or on each scan of a folder."""
    settings = Settings.of(options)
    model = Model.load(
        options.path,
        None,
        options.precision,
        options.fast_math,
        max_folded_gib=options.max_folded_gib,
    )
    targets = _paths_by_name("output", options.outputs, model.outputs)
    if repeated := [name for name, paths in targets.items() if len(paths) > 1]:
        raise ValidationError(f"the output {repeated[0]!r} is given two files.")
    files = Files(
        _paths_by_name("input", options.inputs, model.inputs),
        {name: path for name, (path,) in targets.items()},
        options.preview,
    )
    model = model._with_outputs([*targets])
    work = Work(
        partial(_load, model, settings),
        partial(_run_case, model, settings),
        lambda files: [*map(formats.writer_of, files.targets.values())],
        model._runner.graph.files,
        options,
    )
    with model.device.profile() if options.profile else contextlib.nullcontext() as profile:
        if is_for_a_folder(files, options.outputs[0], options.suffix):
            suffixes = dict.fromkeys(targets, checked_suffix(options.suffix))
            work.on_cases(cases_in(files, suffixes, one_by_one))
        else:
            work.on_case(files)
    if profile is not None:
        sys.stdout.write(f"{profile}\n")


def _load(model: Model, settings: Settings, files: Files) -> dict[str, Input]:
    kinds = {formats.kind_of(path) for path in (*files.read, *files.written)}
    for spec in model.inputs:
        if is_channels_last(spec) and (kinds != {"npy"} or settings.needs_channels_first):
            raise ValidationError(
                f"the input {spec.name!r} has shape {spec.shape}, which looks channels last. "
                "Scans, images and the options for channels and grids need channels on axis 1: "
                "export the model that way, or use plain .npy files."
            )
    given = (spec for spec in model.inputs if spec.name in files.sources)
    return {spec.name: load(files.sources[spec.name], spec, settings) for spec in given}


def _run_case(
    model: Model, settings: Settings, files: Files, inputs: Mapping[str, Input], replacer: Replacer
) -> None:
    for note in (note for each in inputs.values() for note in each.notes):
        say(note)
    Case(model, inputs, settings).run(files.targets, files.preview, replacer)


def _paths_by_name(role: str, words: Sequence[str], specs: Sequence[Spec]) -> dict[str, list[Path]]:
    """Group the arguments NAME=FILE by the name of the model's input or output.

    `role` is "input" or "output". A plain FILE is allowed if the model has only one of those.
    """
    paths = defaultdict(list)
    for word in words:
        name = next((spec.name for spec in specs if word.startswith(f"{spec.name}=")), None)
        # A file's own name may hold a "=" too, as in id=7.nii.gz.
        is_path = os.path.exists(word) if role == "input" else name is None  # noqa: PTH110
        is_path = is_path and len(specs) == 1
        if name is None and not is_path and re.match(r"[\w.:-]+=", word):
            raise ValidationError(
                f"there is no {role} {word.partition('=')[0]!r}; the model has {listed(specs)}. "
                + (f"Nor is there a file {word}." if len(specs) == 1 else f"Write NAME={word}.")
            )
        if name is None and len(specs) != 1:
            raise ValidationError(f"the model's {role}s are {listed(specs)}, so write NAME={word}.")
        if name is None or is_path:
            paths[specs[0].name].append(Path(word))
        else:
            paths[name].append(Path(word[len(name) + 1 :]))
    return dict(paths)
