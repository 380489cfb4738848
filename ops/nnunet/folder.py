"""Finds a model, and the checkpoints of its folds, in a folder as it was unzipped."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from wgpu_backend.errors import ValidationError

from ..core.tensor_info import is_integer
from ..core.vocabulary import invalid
from .checkpoint import SAFETENSORS

Fold = int | str  # a number, or "all"
MAX_DEPTH = 6
WEIGHT_SUFFIXES = ".pth", ".pt", ".ckpt", ".model", ".safetensors", ".onnx"
FOLD = re.compile(r"fold_(0|[1-9][0-9]*|all)")


def check_folder(folder: Path) -> None:
    """Refuse a path that is not a folder."""
    if not folder.is_dir():
        advice = " Unzip it first." if folder.suffix.lower() == ".zip" else ""
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise ValidationError(f"{folder} {fault}.{advice}")


def find_model(folder: Path) -> Path:
    """Return the one folder at or beneath this one that has plans.json."""
    check_folder(folder)
    planned = sorted(_folders_with("plans.json", folder))
    # nnU-Net copies the plans to its ensembles too, which have no weights.
    models = [each for each in planned if _folds_in(each)] or planned
    if len(models) > 1:
        listed = "".join(f"\n  {each}" for each in models)
        raise ValidationError(f"{folder} holds {len(models)} models. Give one of them:{listed}")
    if models:
        return models[0]
    if any(_folders_with("plans.pkl", folder)):
        raise ValidationError(f"{folder} holds a model of nnU-Net v1. Only those of v2 can run.")
    raise ValidationError(
        f"{folder} holds no nnU-Net model. Give the folder with plans.json, dataset.json and "
        "fold_0, or one above it."
    )


def find_checkpoints(model: Path, folds: object, name: str) -> dict[Fold, Path]:
    """Return the path of the checkpoint `name` in each of the wanted folds.

    With `folds` of None, take each numbered fold that has the checkpoint, as nnU-Net does, or else
    the fold "all".
    """
    present = _folds_in(model)
    paths = {fold: model / f"fold_{fold}" / name for fold in present}
    trained = [fold for fold in present if paths[fold].is_file()]
    if folds is not None:
        wanted = _checked_folds(folds)
    else:
        wanted = [fold for fold in trained if fold != "all"] or trained or present
        if skipped := [fold for fold in present if fold not in (*wanted, "all")]:
            logging.getLogger("wgpu_ops").warning(
                "wgpu-ops leaves out the folds without %s: %s.", name, format_folds(skipped)
            )
    if not wanted:
        raise ValidationError(f"{model} has no fold, such as fold_0, and so no weights.")
    for fold in wanted:
        if fold not in present:
            raise ValidationError(
                f"{model} has no fold {fold}. Its folds are: {format_folds(present) or 'none'}."
            )
        if fold not in trained:
            files = sorted(model.glob(f"fold_{fold}/*"))
            others = ", ".join(each.name for each in files if each.suffix in WEIGHT_SUFFIXES)
            advice = f" {SAFETENSORS}" if ".safetensors" in others and ".pth" not in others else ""
            raise ValidationError(
                f"the checkpoint {paths[fold]} is missing. That fold has {others or 'no other'}."
                + advice
            )
    return {fold: paths[fold] for fold in wanted}


def format_folds(folds: list[Fold] | tuple[Fold, ...]) -> str:
    """Format folds for a message, such as "0, 1, all"."""
    return ", ".join(map(str, folds))


def _folders_with(name: str, folder: Path, depth: int = 0) -> Iterator[Path]:
    if (folder / name).is_file():
        yield folder
    elif depth < MAX_DEPTH:
        for each in folder.glob("[!.]*/"):
            yield from _folders_with(name, each, depth + 1)


def _folds_in(model: Path) -> list[Fold]:
    names = [match[1] for each in model.glob("fold_*/") if (match := FOLD.fullmatch(each.name))]
    return [*sorted(int(name) for name in names if name != "all"), *{"all"}.intersection(names)]


def _checked_folds(given: object) -> list[Fold]:
    each_given = [given] if is_integer(given) or isinstance(given, str) else given
    names = [*map(str, each_given)] if hasattr(each_given, "__iter__") else []
    if (
        not names
        or len(set(names)) < len(names)
        or not all(FOLD.fullmatch(f"fold_{n}") for n in names)
    ):
        raise invalid("folds", given, "different numbers, or 'all'")
    return [name if name == "all" else int(name) for name in names]
