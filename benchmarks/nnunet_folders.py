"""Writes nnU-Net model folders with seeded weights, and loads them in nnU-Net's own predictor."""

import contextlib
import functools
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

Json = dict[str, Any]
CONFIGURATION = "3d_fullres"
FIRST_STAGE, SECOND_STAGE = "3d_lowres", "3d_cascade_fullres"
CT_WINDOW = {"percentile_00_5": -950.0, "percentile_99_5": 1200.0, "mean": -60.0, "std": 380.0}


def plans_for(
    patch: Sequence[int],
    spacing: Sequence[float],
    widths: Sequence[int],
    schemes: Sequence[str] = ("CTNormalization",),
    *,
    is_residual: bool = False,
    axes: Sequence[int] = (0, 1, 2),
    reader: str = "NibabelIO",
    network: Json | None = None,
    **configuration: Any,
) -> Json:
    """Return the contents of a plans.json, as nnU-Net's planner writes them.

    `network` replaces entries of the architecture's arguments, and `configuration` replaces entries
    of the configuration.
    """
    rank, stages = len(patch), len(widths)
    name = "ResidualEncoderUNet" if is_residual else "PlainConvUNet"
    options = {
        "n_stages": stages,
        "features_per_stage": [*widths],
        "conv_op": f"torch.nn.modules.conv.Conv{rank}d",
        "kernel_sizes": [[3] * rank] * stages,
        "strides": [[1] * rank] + [[2] * rank] * (stages - 1),
        "n_blocks_per_stage" if is_residual else "n_conv_per_stage": [2] * stages,
        "n_conv_per_stage_decoder": [2] * (stages - 1),
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{rank}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    own: Json = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [*patch],
        "spacing": [*spacing],
        "normalization_schemes": [*schemes],
        "use_mask_for_norm": [False] * len(schemes),
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
            "arch_kwargs": options | (network or {}),
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        },
    }
    for kind, order in ("data", 3), ("seg", 1), ("probabilities", 1):
        own[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        own[f"resampling_fn_{kind}_kwargs"] = {
            "is_seg": kind == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": None,
        }
    return {
        "dataset_name": "Dataset900_Seeded",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "transpose_forward": [*axes],
        "transpose_backward": np.argsort(axes).tolist(),
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {
            str(number): dict(CT_WINDOW) for number in range(len(schemes))
        },
        "configurations": {CONFIGURATION: own | configuration},
    }


def with_cascade(plans: Json, coarse_spacing: Sequence[float]) -> Json:
    """Add to plans the configurations `FIRST_STAGE` and `SECOND_STAGE`, as nnU-Net plans them."""
    first = {"spacing": [*coarse_spacing], "next_stage": SECOND_STAGE}
    for name, own in (FIRST_STAGE, first), (SECOND_STAGE, {"previous_stage": FIRST_STAGE}):
        plans["configurations"][name] = {"inherits_from": CONFIGURATION} | own
    return plans


def dataset_for(channels: int, classes: int, **others: Any) -> Json:
    """Return the contents of a dataset.json. `others` adds or replaces entries."""
    return {
        "channel_names": {str(number): f"channel {number}" for number in range(channels)},
        "labels": {"background": 0} | {f"organ {label}": label for label in range(1, classes)},
        "file_ending": ".nii.gz",
    } | others


def write_json(folder: Path, plans: Json, dataset: Json) -> None:
    """Write plans.json and dataset.json, creating the folder if needed."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in ("plans.json", plans), ("dataset.json", dataset):
        (folder / name).write_text(json.dumps(values, indent=1), encoding="utf-8")


def write_model(
    folder: Path,
    plans: Json,
    dataset: Json,
    folds: Sequence[int | str] = (0,),
    mirror: Sequence[int] | None = None,
    trainer: str = "nnUNetTrainer",
    name: str = CONFIGURATION,
) -> Path:
    """Write a model folder with a seeded checkpoint for each fold, and return the folder.

    nnU-Net builds the network of the configuration `name`, and PyTorch saves it.
    """
    import torch

    write_json(folder, plans, dataset)
    with _quietly():
        from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
        from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

        manager = PlansManager(str(folder / "plans.json"))
        configuration = manager.get_configuration(name)
        labels = manager.get_label_manager(dataset)
        channels, classes = len(configuration.normalization_schemes), labels.num_segmentation_heads
        channels += len(labels.foreground_labels) if configuration.previous_stage_name else 0
        build = recursive_find_trainer_class_by_name(trainer).build_network_architecture
    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        with _quietly():
            network = build(manager, configuration, channels, classes, False).eval()
        # A small patch is enough, if the deepest stage keeps a few voxels.
        size = np.minimum(configuration.patch_size, 64).tolist()
        _make_classes_compete(network, torch.randn(1, channels, *size))
        checkpoint = {
            "network_weights": network.state_dict(),
            "trainer_name": trainer,
            "init_args": {"configuration": name},
            "inference_allowed_mirroring_axes": mirror,
        }
        (folder / f"fold_{fold}").mkdir()
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    return folder


def _make_classes_compete(network: Any, example: Any) -> None:
    """Randomise the biases and norms, and centre the scores, so that several classes appear.

    In a newly initialised network one class wins everywhere, so equal labels would prove nothing.
    """
    import torch

    with torch.no_grad():
        for name, values in network.state_dict().items():
            if values.dim() == 1:
                values.normal_(1 if name.endswith(("weight", "running_var")) else 0, 0.1)
        means = network(example)[0].flatten(1).mean(1)
        network.decoder.seg_layers[-1].bias -= means


def predictor_for(folder: Path, device: str, folds: Any = None, **options: Any) -> Any:
    """Return nnU-Net's own predictor, initialised from a model folder."""
    import torch

    with _quietly():
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        predictor = nnUNetPredictor(device=torch.device(device), allow_tqdm=False, **options)
        predictor.initialize_from_trained_model_folder(str(folder), folds)
    return predictor


@contextlib.contextmanager
def in_strict_float32() -> Iterator[None]:
    """Make nnU-Net predict in float32 in the block, without autocast or TF32.

    By default its blending weights and sums are float16, and on CUDA so is most of its network.
    """
    import torch
    from nnunetv2.inference import predict_from_raw_data as module

    # nnU-Net clears the cache of this function.
    gaussian = functools.cache(functools.partial(module.compute_gaussian, dtype=torch.float32))
    with (
        mock.patch.object(module, "compute_gaussian", gaussian),
        mock.patch.object(torch, "half", torch.float32),
        mock.patch.object(torch, "autocast", return_value=contextlib.nullcontext()),
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
    ):
        yield


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        yield
