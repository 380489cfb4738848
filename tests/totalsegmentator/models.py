"""Writes stand-ins for TotalSegmentator's models, without PyTorch."""

from benchmarks.nnunet_folders import dataset_for, write_json
from tests.nnunet import folders
from wgpu_ops.totalsegmentator.recipe import Options, recipe_for


def write_part(part, spacing, folder=None, scores=None):
    """Write a seeded model. `scores` raises some labels' scores everywhere."""
    folder, classes = (folder or part.model.folder) / part.model.name, part.classes + 1
    plans = folders.plans(spacing=spacing, schemes=["CTNormalization"], patch=[16] * 3)
    write_json(folder, plans, dataset_for(1, classes))
    weights = folders.weights(classes=classes, seed=part.model.dataset)
    for label, score in (scores or {}).items():
        weights["decoder.seg_layers.0.bias"][label] = score
    folders.save(folder / "fold_0/checkpoint_final.pth", folders.checkpoint(weights))


def write_task(name="total", scores=None, **options):
    """Write the models of a task, without any rough one, and return its recipe."""
    recipe = recipe_for(name, Options(**options))
    for part in recipe.parts:
        write_part(part, recipe.spacing, scores=scores)
    return recipe
