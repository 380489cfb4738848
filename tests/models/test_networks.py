"""Real networks from both of PyTorch's exporters, against ONNX Runtime on the CPU."""

import nibabel
import numpy as np
import pytest
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from monai.inferers import sliding_window_inference
from monai.networks import nets
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

import wgpu_ops as ops
from benchmarks import architectures
from benchmarks.architectures import export, untrained
from benchmarks.contenders import OURS
from benchmarks.runner import measure
from benchmarks.workloads.networks import Network
from tests.onnx_graphs import memory_over_live_set, onnx_runtime, stages_of
from tests.reference import relative_error
from tests.support import random
from wgpu_ops.cli import main

EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
VOLUME = (1, 1, 32, 32, 32)
NETWORKS = {
    "ResNet-18": (architectures.resnet18, (2, 3, 64, 64)),
    "MobileNetV2": (architectures.mobilenet_v2, (1, 3, 96, 96)),
    "UNet": (lambda: nets.UNet(3, 1, 3, (8, 16, 32, 64), (2, 2, 2), num_res_units=2), VOLUME),
    "UNet 2D": (lambda: nets.UNet(2, 3, 2, (8, 16, 32), (2, 2), norm="batch"), (2, 3, 40, 48)),
    "BasicUNet": (lambda: nets.BasicUNet(3, 1, 3, (8, 8, 16, 32, 64, 8)), VOLUME),
    "BasicUNet, odd": (lambda: nets.BasicUNet(3, 1, 3, (8, 8, 8, 16, 16, 8)), (1, 1, 33, 38, 35)),
    "DynUNet": (
        lambda: nets.DynUNet(
            3,
            1,
            3,
            [3] * 4,
            [1, (1, 2, 2), 2, 2],
            [(1, 2, 2), 2, 2],
            (8, 16, 32, 64),
            res_block=True,
        ),
        (1, 1, 16, 32, 32),
    ),
    "SegResNet": (lambda: nets.SegResNet(3, 16, 1, 3), VOLUME),
}


@EXPORTERS
@pytest.mark.parametrize("name", NETWORKS)
def test_agrees_with_onnx_runtime(name, dynamo, tmp_path):
    make, shape = NETWORKS[name]
    x = random(*shape)
    path = export(untrained(make()), x, tmp_path / "net.onnx", dynamo=dynamo)
    model = ops.Model.load(path)
    (expected,) = onnx_runtime(path, {model.inputs[0].name: x})
    assert relative_error(model(x), expected) < 2e-5
    assert relative_error(ops.Model.load(path, precision="float16")(x), expected) < 1e-2

    stages = stages_of(model)
    assert "Permute" not in stages[1:-1]
    if name in ("ResNet-18", "MobileNetV2"):
        assert not {"Activate", "Arithmetic", "BatchNorm"}.intersection(stages)
    assert memory_over_live_set(model) <= 1.25


@EXPORTERS
@pytest.mark.parametrize("name", ["SegResNet", "DynUNet", "ResNet-18"])
def test_symbolic_sizes(name, dynamo, tmp_path):
    make, shape = NETWORKS[name]
    free = {0: "n", 2: "a", 3: "b"}
    sizes = (
        {"dynamic_shapes": [dict.fromkeys(free, torch.export.Dim.AUTO)]}
        if dynamo
        else {"dynamic_axes": {"x": free}}
    )
    example, path = random(2, *shape[1:]), tmp_path / "net.onnx"
    export(untrained(make()), example, path, dynamo=dynamo, input_names=["x"], **sizes)
    x = random(1, shape[1], 24, 48, *shape[4:])
    assert relative_error(ops.Model.load(path)(x), onnx_runtime(path, {"x": x})[0]) < 2e-5


class Shapely(torch.nn.Module):
    def forward(self, x):
        small = torch.nn.functional.max_pool2d(x, 2)
        both = x + torch.nn.functional.interpolate(small, size=x.shape[2:], mode="bilinear")
        return torch.nn.functional.pad(both, (0, x.size(2) - small.size(2))).view(x.size(0), -1)


@pytest.mark.parametrize("opset", [11, 12, 13, 17])
def test_sizes_that_are_computed_in_any_opset(opset, tmp_path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "opset_version": opset}
    path = export(Shapely(), random(1, 2, 8, 8), tmp_path / "net.onnx", dynamo=False, **options)
    x = random(2, 2, 7, 10)
    assert relative_error(ops.Model.load(path)(x), onnx_runtime(path, {"x": x})[0]) < 1e-6


@EXPORTERS
def test_pretrained_resnet_knows_a_cup_of_coffee(dynamo, tmp_path):
    espresso = 967
    network = architectures.resnet18().eval()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    photo = ImageOps.fit(Image.fromarray(skimage.data.coffee()), (224, 224))
    photo.save(tmp_path / "coffee.png")
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    x = np.float32((np.asarray(photo) / 255 - mean) / std).transpose(2, 0, 1)[np.newaxis]
    path = export(network, x, tmp_path / "resnet.onnx", dynamo=dynamo, input_names=["x"])

    files = [path, tmp_path / "coffee.png", "-o", tmp_path / "scores.npy"]
    main(["run", *map(str, [*files, "--scale", "0:255", "--mean", *mean, "--std", *std])])
    scores = np.load(tmp_path / "scores.npy")
    assert scores.argmax() == espresso
    assert relative_error(scores, onnx_runtime(path, {"x": x})[0][0]) < 1e-5


@pytest.mark.parametrize(("size", "overlap"), [((40, 50, 16), 0.25), ((13, 33, 41), 0.6)])
def test_windows_agree_with_monai(size, overlap, tmp_path):
    network, window = untrained(NETWORKS["UNet"][0]()), (16, 24, 16)
    path = export(network, random(1, 1, *window), tmp_path / "net.onnx", dynamo=False)
    x = random(1, 1, *size)
    with torch.inference_mode():
        expected = sliding_window_inference(
            torch.from_numpy(x), window, 1, network, overlap, "gaussian"
        )
    actual = ops.Model.load(path)(x, window=window, overlap=overlap)
    assert relative_error(actual, expected.numpy()) < 2e-5


@pytest.mark.parametrize(
    "layer", [nn.ConvTranspose2d(2, 3, 4, 2, 1), nn.Conv2d(2, 3, 3, 2, 1)], ids=["twice", "half"]
)
def test_outputs_of_another_size_agree_with_monai(layer, tmp_path):
    path = export(untrained(layer), random(1, 2, 16, 16), tmp_path / "net.onnx", dynamo=False)
    x = random(2, 2, 50, 12)
    with torch.inference_mode():
        expected = sliding_window_inference(
            torch.from_numpy(x), (16, 16), 1, layer, 0.5, "gaussian"
        )
    assert relative_error(ops.Model.load(path)(x, window=16, overlap=0.5), expected.numpy()) < 2e-5


def test_meshnet_segments_a_whole_brain(brain, tmp_path):
    scan, path = nibabel.load(brain / "t1_crop.nii.gz"), brain / "meshnet.onnx"
    target = tmp_path / "labels.nii.gz"
    main(["run", str(path), scan.get_filename(), "-o", str(target), "--scale", "minmax"])
    labels, voxels = nibabel.load(target), scan.get_fdata(dtype=np.float32)
    x = ((voxels - voxels.min()) / np.ptp(voxels))[None, None]
    (expected,) = onnx_runtime(path, {ops.Model.load(path).inputs[0].name: x})
    assert labels.get_data_dtype() == np.uint8
    assert np.array_equal(labels.affine, scan.affine)
    assert np.mean(labels.dataobj != expected.squeeze()) < 1e-5


@pytest.mark.parametrize(
    "workload",
    [
        Network("", (1, 1, 40, 40, 40), "MeshNet", ("uint8",)),
        Network("", (1, 1, 32, 32, 32), "unet3d"),
    ],
)
def test_the_benchmark_measures_networks(workload):
    assert measure(OURS, workload) > 0
    assert len(np.unique(workload._expected)) > 1
