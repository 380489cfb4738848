"""Reads the models of a cascade or an ensemble, and checks that they belong together."""

from collections.abc import Sequence
from pathlib import Path

from wgpu_backend.errors import ValidationError

from ...core.checks import error_prefix
from ...core.vocabulary import option
from ..fields import Fields
from ..trained import Trained

# The models of a cascade, in the order in which they run. Any other model is a single stage.
Stages = tuple[Trained, ...]


def read_stages(given: Path, folds: object, checkpoint: str, trusts_trainer: bool) -> Stages:
    """Read a model and any stages before it. The arguments are those of `Trained.read`."""
    last = Trained.read(given, folds, checkpoint, trusts_trainer)
    return stages_up_to(last, None if folds is None else last.folds, checkpoint, trusts_trainer)


def stages_up_to(last: Trained, folds: object, checkpoint: str, trusts_trainer: bool) -> Stages:
    """Read the stages before a model from the folders beside it, and return them with it."""
    stages = [last]
    while name := stages[0].configuration.previous_stage:
        if any(each.configuration.name == name for each in stages):
            raise ValidationError(f"in the plans of {last.folder}, {name} comes before itself.")
        folder = _folder_beside(stages[0], name)
        with error_prefix(f"{stages[0].folder} is a later stage of a cascade, after {name}"):
            if not folder.is_dir():
                raise ValidationError(f"{folder} is missing. Put that stage's model there.")
            stage = Trained.read(folder, folds, checkpoint, trusts_trainer)
            if stage.configuration.name != name:
                raise ValidationError(f"{folder} was trained as {stage.configuration.name}.")
            _check_alike(stage, last)
        stages.insert(0, stage)
    return tuple(stages)


def read_members(
    folders: Sequence[Path], folds: object, checkpoint: str, trusts_trainer: bool
) -> list[Stages]:
    """Read the models of an ensemble, each with any stages before it."""
    members = [read_stages(folders[0], folds, checkpoint, trusts_trainer)]
    first = members[0][-1]
    for folder in folders[1:]:
        with error_prefix(option("ensemble")):
            stages = read_stages(
                folder, None if folds is None else first.folds, checkpoint, trusts_trainer
            )
            _check_alike(stages[-1], first)
            if any(stages[-1].folder.samefile(each[-1].folder) for each in members):
                raise ValidationError(f"{stages[-1].folder} is given twice.")
        members.append(stages)
    return members


def describe(stages: Stages, mirrors: bool) -> str:
    """Describe a model in a few words: its folder, stages, folds and mirroring."""
    *earlier, last = stages
    passes = 2 ** len(last.mirror) if mirrors else 1
    mirroring = f"mirrored {passes} ways" if passes > 1 else "not mirrored"
    return f"{last.folder}: {last}, {mirroring}" + "".join(f", after {x}" for x in earlier[::-1])


def _folder_beside(model: Trained, configuration: str) -> Path:
    """Return the folder that nnU-Net gives another configuration of the same trainer and plans."""
    folder = model.folder if model.folder.name not in ("", "..") else model.folder.resolve()
    start = folder.name.removesuffix(f"__{model.configuration.name}")
    if start == folder.name:  # It has been renamed.
        plans = Fields.read(folder / "plans.json").values.get("plans_name", "nnUNetPlans")
        start = f"{model.trainer}__{plans}"
    return folder.parent / f"{start}__{configuration}"


def _check_alike(model: Trained, other: Trained) -> None:
    """Refuse two models that differ in their channels, labels or reader."""

    def facts_of(each: Trained) -> dict[str, object]:
        dataset = each.dataset
        # The order of the regions is that of the network's channels.
        labels = [*dataset.labels.items()] if dataset.regions else dataset.labels
        return {
            "channels": dataset.channels,
            "labels": labels,
            "regions_class_order": dataset.regions,
            "image_reader_writer": each.configuration.reader,
        }

    for (name, own), others in zip(facts_of(model).items(), facts_of(other).values(), strict=True):
        if own != others:
            raise ValidationError(
                f"{model.folder} has the {name} {own}, but {other.folder} has {others}. Use models "
                "of one dataset."
            )
