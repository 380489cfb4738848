"""Finds a model and the files of each case by nnU-Net's rules for their names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError

from ...core.checks import unexpected
from ...core.tensor_info import is_integer
from ...core.vocabulary import invalid, option
from ...files import formats
from ...files.descriptions import logger
from ...files.image import as_path, is_path
from ...pipeline.folders import MAX_NAMED
from ..folder import check_folder

RESULTS_VARIABLE = "nnUNet_results"
CHANNEL_NUMBER = "_0000"


class CaseFiles(NamedTuple):
    """One case to predict.

    Attributes:
        channels: The files to read, in the order of the model's channels.
        stem: The path of its results without their endings, or None if they are to be returned.
    """

    name: str
    channels: list[Path]
    stem: str | None


def model_folder(dataset: str, trainer: str, plans: str, configuration: str) -> Path:
    """Return a model's folder among nnU-Net's results. `dataset` is a name or a number."""
    if not (root := os.environ.get(RESULTS_VARIABLE)):
        raise ValidationError(
            f"the variable {RESULTS_VARIABLE} is not set. Set it to the folder that holds the "
            "models' folders, such as Dataset005_Prostate."
        )
    check_folder(results := Path(root))
    if dataset.startswith("Dataset"):
        found = [*filter(Path.is_dir, [results / dataset])]
    elif dataset.isdecimal():
        start = re.compile(f"Dataset{int(dataset):03}(?![0-9])")
        found = [each for each in sorted(results.glob("Dataset*/")) if start.match(each.name)]
    else:
        raise invalid("dataset", dataset, "a number, or a name such as Dataset005_Prostate")
    if len(found) > 1:
        raise ValidationError(
            f"{results} has several datasets numbered {dataset}: {_listed(found)}. Give "
            f"{option('dataset')} the name of one."
        )
    if not found:
        raise ValidationError(
            f"{results}, which {RESULTS_VARIABLE} names, has no dataset {dataset}. It has: "
            f"{_listed(sorted(results.glob('Dataset*/')))}."
        )
    if not (folder := found[0] / f"{trainer}__{plans}__{configuration}").is_dir():
        options = ", ".join(map(option, ("trainer", "plans", "configuration")))
        raise ValidationError(
            f"{found[0]} has no model {folder.name}. The three parts of that name are {options}. "
            f"It has: {_listed(sorted(found[0].glob('*__*__*/')))}."
        )
    return folder


def cases_of(sources: Any, targets: Any, ending: str) -> list[CaseFiles]:
    """Pair the first two arguments of `nnUNetPredictor.predict_from_files` as cases."""
    if is_path(sources):
        channels = _channels_in(as_path(sources), ending)
    elif _is_list(sources) and all(_is_list(each) and len(each) for each in sources):
        channels = [[*map(as_path, each)] for each in sources]
    else:
        raise unexpected("the source", sources, "a folder, or a list of files for each case")
    names = [paths[0].name[: -len(CHANNEL_NUMBER + ending)] for paths in channels]
    stems: list[str | None]
    if targets is None:
        stems = [None] * len(names)
    elif is_path(targets):
        if "" in names:
            raise ValidationError(
                f"{channels[names.index('')][0]} is not named as case{CHANNEL_NUMBER}{ending}, so "
                "its results have no name. Rename it, or give a path for each case's results."
            )
        stems = [f"{as_path(targets)}{os.sep}{name}" for name in names]
    elif _is_list(targets) and len(targets) == len(names):
        stems = [str(as_path(each)) for each in targets]
    else:
        expected = f"a folder, None, or a path for each of the {len(names)} case(s)"
        raise unexpected("the output", targets, expected)
    return [*map(CaseFiles, names, channels, stems)]


def part_of(cases: list[CaseFiles], parts: Any, part: Any) -> list[CaseFiles]:
    """Return the cases of one of several processes: every `parts`th, starting at `part`."""
    if not (is_integer(parts) and parts > 0):
        raise invalid("num_parts", parts, "a positive integer")
    if not (is_integer(part) and 0 <= part < parts):
        raise invalid("part_id", part, f"0 to {parts - 1}, since {option('num_parts')} is {parts}")
    return cases[part::parts]


def _is_list(given: object) -> bool:
    return isinstance(given, list | tuple)


def _channels_in(folder: Path, ending: str) -> list[list[Path]]:
    """Group a folder's files such as case_0000.nii.gz by case, and sort the cases by name."""
    check_folder(folder)
    with formats.naming_faults(folder):
        files = sorted(x for x in folder.iterdir() if x.is_file() and not x.name.startswith("."))
    cases, others = defaultdict(list), []
    for path in files:
        if match := re.fullmatch(rf"(.+)_[0-9]{{4}}{re.escape(ending)}", path.name):
            cases[match[1]].append(path)
        elif formats.suffix_of(path):
            others.append(path)
    rule = f"this model takes files named as case{CHANNEL_NUMBER}{ending}, one for each channel"
    if others and not cases:
        raise ValidationError(f"{rule}, but {folder} has only {_listed(others)}. Rename them.")
    if others:
        logger.warning("passed over in %s, since %s: %s", folder, rule, _listed(others))
    if not cases:
        logger.warning("%s holds no case: %s.", folder, rule)
    return [cases[name] for name in sorted(cases)]


def _listed(paths: Sequence[Path]) -> str:
    names = ", ".join(path.name for path in paths[:MAX_NAMED]) or "none"
    return names + (", and more" if paths[MAX_NAMED:] else "")
