"""TotalSegmentator's tasks, as the facts in `tasks.json`."""

import difflib
import functools
import importlib.resources
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError


class Size(NamedTuple):
    """The models with which a task runs by default, or fast.

    Attributes:
        parts: The number of each model's dataset, and how many of the task's classes it gives.
        trainer: The trainer in the name of their folders.
        spacing: What the scan is resampled to, in mm along R, A and S. None leaves that to nnU-Net.
    """

    parts: Sequence[tuple[int, int]]
    trainer: str
    spacing: Sequence[float] | None


@dataclass(frozen=True)
class Task:
    """One task of TotalSegmentator.

    Attributes:
        sizes: Its models, as "default" and perhaps "fast" and "fastest".
        configuration: The nnU-Net configuration in the name of their folders.
        folds: The folds to average, or None for all that are there.
        classes: The name of each label, from 1.
        crop: The classes of a rough segmentation to which the scan is cropped first.
        crops_robustly: Whether that always takes the 3 mm model.
        crop_task: The task that has those classes, if it is not the usual one.
        crop_margin: The millimetres that are kept around them.
        within: The classes of the rough segmentation outside which all labels are dropped.
        within_margin: The millimetres by which those grow first.
    """

    name: str
    modality: str
    needs_licence: bool
    sizes: Mapping[str, Size]
    configuration: str
    folds: Sequence[int] | None
    classes: Sequence[str]
    crop: Sequence[str] = ()
    crops_robustly: bool = False
    crop_task: str | None = None
    crop_margin: float = 20
    within: Sequence[str] = ()
    within_margin: float = 0

    def labels_of(self, names: Iterable[str]) -> tuple[int, ...]:
        """Return the labels of some classes, or refuse a name that the task lacks."""
        for name in (names := [*names]):
            if name not in self.classes:
                raise _unknown(f"the task {self.name} has no class", name, self.classes)
        return tuple(self.classes.index(name) + 1 for name in names)


@functools.cache
def facts() -> dict[str, Any]:
    """Return the contents of `tasks.json`."""
    return dict(
        json.loads(importlib.resources.files(__package__).joinpath("tasks.json").read_bytes())
    )


def task_named(name: str) -> Task:
    """Return the task of a name, or refuse one that is unknown."""
    if name not in (tasks := facts()["tasks"]):
        raise _unknown("TotalSegmentator has no task", name, [*tasks])
    sizes = {key: Size(**size) for key, size in tasks[name]["sizes"].items()}
    return Task(name, **tasks[name] | {"sizes": sizes})


def _unknown(lack: str, name: str, known: Sequence[str]) -> ValidationError:
    near = difflib.get_close_matches(name, known)
    advice = f"Did you mean {' or '.join(near)}?" if near else f"It has: {', '.join(known)}."
    return ValidationError(f"{lack} {name!r}. {advice}")
