"""`NnUNet.predict` against nnU-Net's own predictor, on the CPU and with its sums in float32."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage

import wgpu_ops as ops
from benchmarks.nnunet_folders import CONFIGURATION, dataset_for, plans_for, write_json, write_model
from tests.models.nnunet_oracle import assert_agrees, oracle
from tests.support import random
from wgpu_ops.nnunet.architecture import KNOWN_TRAINERS, is_known_trainer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CT, Z_SCORE = "CTNormalization", "ZScoreNormalization"
SIZE, FINE, THICK = (19, 26, 23), (1.1, 0.8, 0.9), (4.0, 0.8, 0.9)
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "rim": 3, "ignore": 4},
    "regions_class_order": [1, 3, 2],
}


def volumes(**changes):
    return plans_for(
        **{"patch": (8, 16, 12), "spacing": (1.4, 1, 1.2), "widths": (4, 8, 12)} | changes
    )


def slices(**changes):
    return volumes(**{"patch": (16, 12), "spacing": (1, 1.2)} | changes)


def resampling(function="resample_data_or_seg_to_shape", **options):
    """The same for the image and for the scores, but that those are never cubic."""
    changes = {}
    for kind in "data", "probabilities":
        own = {k: min(v, 1) if "order" in k and kind != "data" else v for k, v in options.items()}
        changes |= {f"resampling_fn_{kind}": function, f"resampling_fn_{kind}_kwargs": own}
    return changes


def in_the_older_form(plans):
    """It also inherits: all but the spacing, from two ancestors."""
    own = plans["configurations"].pop(CONFIGURATION)
    described = own.pop("architecture")
    options = described["arch_kwargs"]
    grandparent = own | {
        "UNet_class_name": described["network_class_name"].rpartition(".")[2],
        "UNet_base_num_features": 4,
        "unet_max_num_features": 12,
        "n_conv_per_stage_encoder": [2, 1, 2],
        "n_conv_per_stage_decoder": [1, 2],
        "num_pool_per_axis": [2, 2, 2],
        "pool_op_kernel_sizes": options["strides"],
        "conv_kernel_sizes": options["kernel_sizes"],
        "resampling_fn_data_kwargs": {"order": 0, "order_z": 1, "force_separate_z": True},
    }
    plans["configurations"] = {
        "grandparent": grandparent,
        "parent": {"inherits_from": "grandparent", "resampling_fn_data_kwargs": {"order": 3}},
        CONFIGURATION: {"inherits_from": "parent", "spacing": [1.2, 1.1, 1.0]},
    }
    key = "foreground_intensity_properties_"
    plans[f"{key}by_modality"] = plans.pop(f"{key}per_channel")
    return plans


def scan(channels=1, size=SIZE, dtype=np.int16):
    """Smooth, with noise and edges at which a spline overshoots, and zeros around it."""
    noise = random(channels, *size)
    smooth = scipy.ndimage.gaussian_filter(noise, (0, 2, 2, 2))
    values = 700 * smooth / smooth.std() + 100 * noise
    if dtype == np.uint8:
        values = (128 + values / 8).clip(0, 255)
    return np.pad(values.astype(dtype), [(0, 0), (size[0] > 1, 0), (2, 3), (0, 1)])


def body():
    """A ball with a closed cavity and an open one, and a voxel that only one channel has."""
    image = scan(3, dtype=np.float32) + 900
    offsets = np.moveaxis(np.indices(image.shape[1:]), 0, -1) - [10, 15, 12]
    image[:, np.linalg.norm(offsets, axis=-1) > 9] = 0
    image[:, 8:11, 12:15, 10:13] = image[:, 12:14, 16:18, :14] = 0
    image[1, 0, 2, 22] = 500
    return image


ANISOTROPIC = {
    "kernel_sizes": [[1, 3, 3], [3, 3, 3], [3, 5, 3]],
    "strides": [[1, 1, 1], [1, 2, 2], [2, 2, 1]],
}
OTHER_SCHEMES = ["RescaleTo01Normalization", "RGBTo01Normalization", Z_SCORE]
MASKED = {"schemes": [Z_SCORE, Z_SCORE, CT], "use_mask_for_norm": [True, False, True]}
# The plans, and what differs from one fold without mirroring on a CT of 4 classes.
CASES = {
    "plain": (volumes(), {}),
    "mirrored folds": (volumes(), {"folds": (0, 2, 3), "mirror": (0, 1, 2), "step": 1}),
    "mirrored along two": (volumes(axes=(1, 2, 0)), {"mirror": (0, 2), "step": 0.8}),
    "anisotropic": (volumes(network=ANISOTROPIC, axes=(2, 0, 1)), {"step": 0.3}),
    "residual": (volumes(is_residual=True, widths=(4, 8, 8), network=ANISOTROPIC), {}),
    "residual, wider without a stride": (
        volumes(is_residual=True, network={"strides": [1, 1, 2], "n_blocks_per_stage": 1}),
        {},
    ),
    "2D": (slices(), {"mirror": (0, 1), "folds": (0, 1), "spacing": THICK}),
    "2D residual, transposed": (slices(is_residual=True, axes=(2, 0, 1)), {"mirror": (1,)}),
    "2D, coarse within the slices": (slices(), {"spacing": (1, 3.7, 0.9)}),
    "2D picture": (
        slices(schemes=OTHER_SCHEMES, spacing=(1, 1)),
        {"image": scan(3, (1, 37, 9), np.uint8), "spacing": (999, 1, 1)},
    ),
    "older plans": (in_the_older_form(volumes()), {"spacing": THICK}),
    "older residual plans": (in_the_older_form(volumes(is_residual=True)), {}),
    "other schemes": (volumes(schemes=OTHER_SCHEMES), {"image": scan(3, dtype=np.uint8)}),
    "no normalisation": (volumes(schemes=["NoNormalization"]), {"image": scan() / 500}),
    "masked": (volumes(**MASKED), {"image": body()}),
    "masked, separate z": (volumes(**MASKED), {"image": body(), "spacing": THICK}),
    "separate z from the scan": (volumes(spacing=(2.4, 1, 1.2)), {"spacing": THICK}),
    "separate z from the plans": (volumes(spacing=(0.9, 0.7, 2.9)), {}),
    "separate z that stays": (volumes(spacing=(4, 1, 1.2)), {"spacing": THICK}),
    "separate z alone": (volumes(spacing=(2.4, 0.8, 0.9)), {"spacing": THICK}),
    "two coarse axes": (volumes(), {"spacing": (2.5, 2.5, 0.7)}),
    "a ratio of just 3": (volumes(), {"spacing": (3, 1, 1)}),
    "forced z, linear": (volumes(**resampling(order=3, order_z=1, force_separate_z=True)), {}),
    "forced z, cubic": (volumes(**resampling(order=1, order_z=3, force_separate_z=True)), {}),
    "never separate": (volumes(**resampling(order=0, force_separate_z=False)), {"spacing": THICK}),
    "PyTorch's": (volumes(**resampling("resample_torch_fornnunet")), {}),
    # From 14 slices to 23, float32 breaks a tie otherwise than float64 does.
    "PyTorch's, separate z": (
        volumes(**resampling("resample_torch_fornnunet")),
        {"image": scan(1, (14, 20, 15)), "spacing": (2.3, 0.7, 0.7)},
    ),
    "no resampling": (volumes(**resampling("no_resampling_hack")), {}),
    "the same spacing": (volumes(spacing=FINE), {}),
    "sizes at a tie": (volumes(spacing=(2, 2, 2)), {"spacing": (1, 1, 3)}),
    "smaller than the patch": (volumes(), {"image": scan(1, (6, 14, 30)), "mirror": (0, 1)}),
    "an odd patch": (
        volumes(patch=(7, 16, 12), network={"strides": [1, [1, 2, 2], [1, 2, 2]]}),
        {},
    ),
    "regions": (volumes(), {"dataset": REGIONS, "folds": (0, 1)}),
    "regions on the same grid": (slices(spacing=FINE[1:]), {"dataset": REGIONS}),
    "an ignored label": (
        volumes(),
        {"dataset": {"labels": {"background": 0, "a": 1, "ignore": 2}}},
    ),
    "300 classes": (volumes(), {"classes": 300}),
    "batch norm": (volumes(is_residual=True), {"trainer": "nnUNetTrainerBN"}),
    "other options": (
        volumes(
            network={
                "conv_bias": False,
                "norm_op_kwargs": {"eps": 1e-2},
                "nonlin_kwargs": {"negative_slope": 0.2},
                "dropout_op": "torch.nn.Dropout3d",
                "dropout_op_kwargs": {"p": 0.3},
            }
        ),
        {},
    ),
    **{
        name: (slices(network={"nonlin": f"torch.nn.{name}", "nonlin_kwargs": None}), {})
        for name in ("ReLU", "GELU", "ELU", "SiLU")
    },
}


def check(folder, plans, device=None, *, image=None, spacing=FINE, step=0.5, classes=4, **others):
    image = scan() if image is None else image
    dataset = dataset_for(len(image), classes, **others.pop("dataset", {}))
    write_model(folder, plans, dataset, **others)
    actual = ops.NnUNet.load(folder, device).predict(image, spacing, step=step, probabilities=True)
    assert_agrees(actual, oracle(folder, image, spacing, tile_step_size=step))


@pytest.mark.parametrize("name", CASES)
def test_each_branch(name, tmp_path):
    plans, options = CASES[name]
    check(tmp_path, plans, **options)


@pytest.mark.parametrize("name", ["masked, separate z", "regions", "2D"])
def test_in_slabs_and_tiles(name, tmp_path):
    plans, options = CASES[name]
    check(tmp_path, plans, ops.Device(limits={"max-buffer-size": 2**16}), **options)


def test_without_mirroring_and_with_some_folds(tmp_path):
    write_model(tmp_path, volumes(), dataset_for(1, 4), folds=(0, 1, "all"), mirror=(0, 1, 2))
    net = ops.NnUNet.load(tmp_path, folds=["all", 1])
    expected = oracle(tmp_path, scan(), FINE, folds=["all", 1], use_mirroring=False)
    assert_agrees(net.predict(scan(), FINE, mirror=False, probabilities=True), expected)


def test_float16_changes_few_labels(tmp_path):
    write_model(tmp_path, volumes(), dataset_for(1, 4), folds=(0, 1))
    net = ops.NnUNet.load(tmp_path, precision="float16")
    expected = oracle(tmp_path, scan(), FINE)
    labels, probabilities = net.predict(scan(), FINE, probabilities=True)
    assert 1e-5 < np.abs(probabilities - expected.probabilities).max() < 1e-2
    assert np.mean(labels == expected.labels) > 0.995


def test_labels_with_a_gap_are_written_as_nnunet_writes_them(tmp_path):
    dataset = dataset_for(1, 4, labels={"background": 0, "a": 1, "b": 2, "c": 4})
    folder = write_model(tmp_path, volumes(), dataset)
    actual = ops.NnUNet.load(folder).predict(scan(), FINE, probabilities=True)
    assert actual[0].max() == 3
    assert_agrees(actual, oracle(folder, scan(), FINE))


def test_every_trainer_of_nnunet_that_builds_the_plans_network_is_known():
    source = Path(importlib.util.find_spec("nnunetv2").origin).parent / "training/nnUNetTrainer"
    texts = [path.read_text(encoding="utf-8") for path in source.rglob("*.py")]
    names = {name for text in texts for name in re.findall(r"^class (nnUNet\w+)", text, re.M)}
    assert [name for name in names if is_known_trainer(name) == ("Primus" in name)] == []
    assert len(KNOWN_TRAINERS - names) == 3  # TotalSegmentator's


def test_the_preset_of_fine_tuning_is_the_large_residual_encoder(tmp_path):
    network = {"n_blocks_per_stage": [1, 3, 4, 6, 6, 6], "n_conv_per_stage_decoder": [1] * 5}
    widths = 32, 64, 128, 256, 320, 320
    plans = volumes(patch=(32, 32, 64), widths=widths, is_residual=True, network=network)
    folder = write_model(tmp_path, plans, dataset := dataset_for(1, 3))
    expected = ops.NnUNet.load(folder).predict(scan(), FINE)
    preset = {"network_class_name": "ResEncL", "arch_kwargs": None, "_kw_requires_import": None}
    plans["configurations"][CONFIGURATION]["architecture"] = preset
    write_json(folder, plans, dataset)
    assert np.array_equal(ops.NnUNet.load(folder).predict(scan(), FINE), expected)
