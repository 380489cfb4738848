"""Runs TotalSegmentator itself, offline and on the CPU, with seeded weights."""

import contextlib
import os
import sys
import warnings
from unittest import mock

import torch

from benchmarks.nnunet_folders import dataset_for, in_strict_float32, plans_for, write_model


def seed(recipe, favoured=()):
    """Write each of a recipe's models that is missing, so that it finds the `favoured` labels."""
    if recipe.rough:
        seed(recipe.rough, [*recipe.crop.labels[:1], *(recipe.within or [()])[0][-1:]])
    if recipe.bodies:
        seed(recipe.bodies)
    for part in recipe.parts:
        model, spacing = part.model, recipe.task.sizes["default"].spacing
        if (folder := model.folder / model.name).exists():
            continue
        for size in recipe.task.sizes.values():
            spacing = size.spacing if model.dataset in dict(size.parts) else spacing
        spacing = (spacing or [2.5, 2, 2])[::-1]
        plans = plans_for([16] * 3, spacing, [8, 8], reader="NibabelIOWithReorient")
        plans["foreground_intensity_properties_per_channel"]["0"]["mean"] += model.dataset % 5
        extra = 2 * (recipe.task.name == "kidney_cysts")
        dataset = dataset_for(1, 1 + part.classes + extra)
        write_model(folder, plans, dataset, model.folds or (0, 1), mirror=(0, 1, 2))
        for path in folder.glob("*/*.pth"):
            # A part leaves room for the others.
            is_part = len(recipe.task.classes) > part.classes
            # The original fails if the vertebrae are all one component.
            background = 1.8 if recipe.task.name.startswith("vertebrae_pp") else 0.9 * is_part
            _change_scores(path, model.dataset, dict.fromkeys(favoured, 5) | {0: background})


def _change_scores(path, dataset, gains):
    """Make each dataset's scores its own, and raise those of some labels."""
    checkpoint = torch.load(path, weights_only=False)
    weights = checkpoint["network_weights"]
    head, bias = (weights[f"decoder.seg_layers.0.{name}"] for name in ("weight", "bias"))
    head.copy_(head.roll(dataset, 0))
    bias.copy_(bias.roll(dataset, 0))
    for label, gain in gains.items():
        bias[label] += gain
    torch.save(checkpoint, path)


def run_theirs(line, in_processes=False):
    """Run TotalSegmentator's command in float32. Without processes, it is ten times as fast."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(mock.patch.dict(os.environ))
        from totalsegmentator import config, libs

        config.setup_nnunet()
        from totalsegmentator import nnunet, python_api
        from totalsegmentator.bin.TotalSegmentator import main

        def in_turn(self, source, target, **_):
            self.predict_from_files_sequential(source, target)

        refusal = AssertionError("TotalSegmentator must stay offline")
        for name in "get", "post":
            stack.enter_context(mock.patch.object(libs.requests, name, side_effect=refusal))
        stack.enter_context(mock.patch.object(python_api, "show_license_info"))
        # For the task teeth it passes the CPU on as None, which it then refuses.
        stack.enter_context(mock.patch.object(python_api, "convert_device_to_string", str))
        if not in_processes:
            predictor = nnunet.nnUNetPredictor
            stack.enter_context(mock.patch.object(predictor, "predict_from_files", in_turn))
        arguments = ["TotalSegmentator", *line.split(), "-d", "cpu", "-ns", "1", "-q"]
        stack.enter_context(mock.patch.object(sys, "argv", arguments))
        stack.enter_context(mock.patch.object(torch, "set_num_threads"))
        stack.enter_context(in_strict_float32())
        main()
