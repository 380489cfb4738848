"""Lists TotalSegmentator's tasks for the page's menu, with the zips that each needs."""

from collections.abc import Iterator
from typing import Any

from wgpu_ops.totalsegmentator.recipe import Options, recipe_for
from wgpu_ops.totalsegmentator.tasks import facts, task_named

SPEEDS = {"default": Options(), "fast": Options(fast=True), "fastest": Options(fastest=True)}


def tasks() -> Iterator[dict[str, Any]]:
    """Yield each task at each of its speeds. A zip that needs a licence has no URL."""
    for task in map(task_named, facts()["tasks"]):
        for speed in task.sizes:
            recipe = recipe_for(task.name, SPEEDS[speed])
            yield {
                "name": task.name,
                "speed": None if speed == "default" else speed,
                "modality": task.modality,
                "labels": [*recipe.names.values()],
                "spacing": recipe.spacing,
                "zips": {each.folder.name: each.address() for each in recipe.models},
            }
