"""Well-known networks in PyTorch, to export and to compare with."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

Module: Any = nn.Module


def _normed(
    channels: int, columns: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    conv = nn.Conv2d(channels, columns, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(columns)]


class BasicBlock(Module):  # type: ignore[misc]
    def __init__(self, channels: int, columns: int) -> None:
        super().__init__()
        stride = columns // channels
        self.conv1, self.bn1 = _normed(channels, columns, 3, stride)
        self.conv2, self.bn2 = _normed(columns, columns, 3)
        self.downsample = nn.Sequential(*_normed(channels, columns, 1, stride) * (stride > 1))

    def forward(self, x: Any) -> Any:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> Any:
    """With torchvision's names for the parameters, so that published weights load."""
    network = nn.Sequential()
    network.conv1, network.bn1 = _normed(3, 64, 7, 2)
    network.relu, network.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for index, width in enumerate((64, 128, 256, 512), 1):
        blocks = BasicBlock(max(width // 2, 64), width), BasicBlock(width, width)
        network.add_module(f"layer{index}", nn.Sequential(*blocks))
    network.avgpool, network.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network.fc = nn.Linear(512, 1000)
    return network


class InvertedResidual(Module):  # type: ignore[misc]
    def __init__(self, channels: int, columns: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = channels * expansion
        self.has_skip = stride == 1 and channels == columns
        self.layers = nn.Sequential(
            *[*_normed(channels, wide, 1), nn.ReLU6()] * (expansion > 1),
            *_normed(wide, wide, 3, stride, groups=wide),
            nn.ReLU6(),
            *_normed(wide, columns, 1),
        )

    def forward(self, x: Any) -> Any:
        return x + self.layers(x) if self.has_skip else self.layers(x)


def mobilenet_v2() -> Any:
    layers, channels = [*_normed(3, 32, 3, 2), nn.ReLU6(), InvertedResidual(32, 16, 1, 1)], 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for columns, blocks, stride in stages:
        for block in range(blocks):
            layers.append(InvertedResidual(channels, columns, 1 if block else stride, 6))
            channels = columns
    head = nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, *_normed(channels, 1280, 1), *head)


class MeshNet(Module):  # type: ignore[misc]
    """The layers of Brainchop's model5_gw_ae, which ends in labels of three classes."""

    def __init__(self, label_type: str) -> None:
        super().__init__()
        self.label_type, self.layers = getattr(torch, label_type), nn.Sequential()
        for index, step in enumerate((1, 2, 4, 8, 16, 8, 4, 2, 1)):
            conv = nn.Conv3d(5 if index else 1, 5, 3, padding=step, dilation=step)
            self.layers.extend([conv, nn.ReLU()])
        self.layers.append(nn.Conv3d(5, 3, 1))

    def forward(self, x: Any) -> Any:
        return self.layers(x).argmax(1).to(self.label_type)


def _two_convolutions(channels: int, columns: int, stride: int) -> Any:
    layers = nn.Sequential()
    for conv in nn.Conv3d(channels, columns, 3, stride, 1), nn.Conv3d(columns, columns, 3, 1, 1):
        layers.extend([conv, nn.InstanceNorm3d(columns, affine=True), nn.LeakyReLU()])
    return layers


class UNet3d(Module):  # type: ignore[misc]
    """One level of a U-Net as nnU-Net builds them, with all the levels below it."""

    def __init__(self, channels: int, widths: tuple[int, ...], stride: int = 1) -> None:
        super().__init__()
        width, *deeper = widths
        self.encode = _two_convolutions(channels, width, stride)
        self.below = self.decode = None
        if deeper:
            up = nn.ConvTranspose3d(deeper[0], width, 2, 2)
            self.below = nn.Sequential(UNet3d(width, tuple(deeper), 2), up)
            self.decode = _two_convolutions(2 * width, width, 1)

    def forward(self, x: Any) -> Any:
        x = self.encode(x)
        return self.decode(torch.cat([x, self.below(x)], 1)) if self.below and self.decode else x


def unet3d() -> Any:
    return nn.Sequential(UNet3d(1, (32, 64, 128, 256, 320)), nn.Conv3d(32, 3, 1))


def nnunet(classes: int) -> Any:
    """nnU-Net's PlainConvUNet, as it plans it for a patch of 128³."""
    return nn.Sequential(UNet3d(1, (32, 64, 128, 256, 320, 320)), nn.Conv3d(32, classes, 1))


def resnet50() -> Any:
    return import_module("torchvision.models").resnet50()


def efficientnet() -> Any:
    return import_module("torchvision.models").efficientnet_b0()


def vit() -> Any:
    # The legacy exporter cannot follow the fused path of its attention.
    torch.backends.mha.set_fastpath_enabled(False)
    return import_module("torchvision.models").vit_b_16()


def swinunetr() -> Any:
    return import_module("monai.networks.nets").SwinUNETR(1, 14, feature_size=48)


def calibrated(network: Any, example: Any) -> Any:
    """Give its batch norms the statistics of an input. Else float16 underflows in a deep one."""
    norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
        norm.bias.data += 1  # With half their ReLUs shut, untrained layers amplify rounding.
    if norms:
        with torch.no_grad():
            network(torch.from_numpy(example))
    return network.eval()


def untrained(network: Any) -> Any:
    """Give it seeded weights under which a signal neither dies nor explodes."""
    torch.manual_seed(0)
    for name, values in network.state_dict().items():
        if values.dim() > 1 and values.is_floating_point():
            nn.init.kaiming_normal_(values)
        elif name.endswith(("weight", "running_var")):
            nn.init.uniform_(values, 0.7, 1.1)
        elif values.is_floating_point():
            nn.init.normal_(values, std=0.1)
    return network.eval()


def export(network: Any, example: Any, path: Path, **options: Any) -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.from_numpy(example),), path, **options)
    return path
