"""Well-known networks in PyTorch, to export and to compare with."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

Module: Any = nn.Module
NNUNET_WIDTHS = 32, 64, 128, 256, 320, 320


def _normed(
    channels: int, columns: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    conv = nn.Conv2d(channels, columns, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(columns)]


class BasicBlock(Module):  # type: ignore[misc]
    """ResNet-18's residual block, which halves the size where it doubles the channels."""

    def __init__(self, channels: int, columns: int) -> None:
        super().__init__()
        stride = columns // channels
        self.conv1, self.bn1 = _normed(channels, columns, 3, stride)
        self.conv2, self.bn2 = _normed(columns, columns, 3)
        self.downsample = nn.Sequential(*_normed(channels, columns, 1, stride) * (stride > 1))

    def forward(self, x: Any) -> Any:
        """Apply both convolutions, add the skip connection, and apply ReLU."""
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> Any:
    """Build ResNet-18 with torchvision's parameter names, so that published weights load."""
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
    """MobileNetV2's block: an expansion, a depthwise convolution and a projection."""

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
        """Apply the layers, and add the input if the block keeps its shape."""
        return x + self.layers(x) if self.has_skip else self.layers(x)


def mobilenet_v2() -> Any:
    """Build MobileNetV2 for 1,000 classes."""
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
        """Return each voxel's highest-scoring class, as `label_type`."""
        return self.layers(x).argmax(1).to(self.label_type)


def _layer(kind: str, rank: int, *arguments: int, **options: bool) -> Any:
    return getattr(nn, f"{kind}{rank}d")(*arguments, **options)


def _convolutions(rank: int, channels: int, columns: int, stride: int = 1, count: int = 2) -> Any:
    layers = nn.Sequential()
    for _ in range(count):
        layers.append(_layer("Conv", rank, channels, columns, 3, stride, 1))
        layers.extend([_layer("InstanceNorm", rank, columns, affine=True), nn.LeakyReLU()])
        channels, stride = columns, 1
    return layers


class ResidualBlock(Module):  # type: ignore[misc]
    """A 3D ResNet-D block: where the size halves, the skip is pooled before it is projected."""

    def __init__(self, channels: int, columns: int, stride: int = 1) -> None:
        super().__init__()
        # The last activation comes after the sum.
        self.layers, self.skip = _convolutions(3, channels, columns, stride)[:-1], nn.Sequential()
        if stride > 1:
            self.skip.append(nn.AvgPool3d(stride))
        if channels != columns:
            self.skip.append(nn.Conv3d(channels, columns, 1, bias=False))
            self.skip.append(nn.InstanceNorm3d(columns, affine=True))

    def forward(self, x: Any) -> Any:
        """Add the convolutions' result to the skip connection, and apply leaky ReLU."""
        return nn.functional.leaky_relu(self.layers(x) + self.skip(x))


class Level(Module):  # type: ignore[misc]
    """One level of a U-Net, with all the levels below it."""

    def __init__(self, encode: Any, below: Any, up: Any, decode: Any) -> None:
        super().__init__()
        self.encode, self.below, self.up, self.decode = encode, below, up, decode

    def forward(self, x: Any) -> Any:
        """Encode, run the lower levels, and decode their upsampled result with the skip."""
        x = self.encode(x)
        return self.decode(torch.cat([x, self.up(self.below(x))], 1))


def _unet(
    rank: int, widths: Sequence[int], encoder: Sequence[Any], classes: int, decoding: int = 2
) -> Any:
    """Build a U-Net from an encoder's stages, with `decoding` convolutions per decoder level."""
    network = encoder[-1]
    for level in reversed(range(len(widths) - 1)):
        width = widths[level]
        up = _layer("ConvTranspose", rank, widths[level + 1], width, 2, 2)
        decode = _convolutions(rank, 2 * width, width, count=decoding)
        network = Level(encoder[level], network, up, decode)
    return nn.Sequential(network, _layer("Conv", rank, widths[0], classes, 1))


def _plain_unet(rank: int, widths: Sequence[int], classes: int) -> Any:
    halving = [_convolutions(rank, *pair, stride=2) for pair in pairwise(widths)]
    return _unet(rank, widths, [_convolutions(rank, 1, widths[0]), *halving], classes)


def unet3d() -> Any:
    """Build a plain 3D U-Net of five levels and three classes."""
    return _plain_unet(3, NNUNET_WIDTHS[:5], 3)


def nnunet(classes: int) -> Any:
    """Build nnU-Net's PlainConvUNet, as planned for a patch of 128³."""
    return _plain_unet(3, NNUNET_WIDTHS, classes)


def nnunet2d(classes: int) -> Any:
    """Build nnU-Net's 2D PlainConvUNet, as planned for a slice of 512²."""
    return _plain_unet(2, (32, 64, 128, 256, 512, 512, 512, 512), classes)


def resenc(classes: int) -> Any:
    """Build nnU-Net's ResidualEncoderUNet, as planned for a patch of 128³."""
    first = NNUNET_WIDTHS[0]
    encoder = [_convolutions(3, 1, first, count=1).append(ResidualBlock(first, first))]
    for (channels, columns), blocks in zip(pairwise(NNUNET_WIDTHS), (3, 4, 6, 6, 6), strict=True):
        others = (ResidualBlock(columns, columns) for _ in range(blocks - 1))
        encoder.append(nn.Sequential(ResidualBlock(channels, columns, 2), *others))
    return _unet(3, NNUNET_WIDTHS, encoder, classes, decoding=1)


def resnet50() -> Any:
    """Build torchvision's ResNet-50."""
    return import_module("torchvision.models").resnet50()


def efficientnet() -> Any:
    """Build torchvision's EfficientNet-B0."""
    return import_module("torchvision.models").efficientnet_b0()


def convnext() -> Any:
    """Build torchvision's ConvNeXt-T."""
    return import_module("torchvision.models").convnext_tiny()


def vit() -> Any:
    """Build torchvision's ViT-B/16, with PyTorch's fused attention turned off."""
    # The legacy exporter cannot follow the fused path of its attention.
    torch.backends.mha.set_fastpath_enabled(False)
    return import_module("torchvision.models").vit_b_16()


def swinunetr() -> Any:
    """Build MONAI's SwinUNETR for one channel and 14 classes."""
    return import_module("monai.networks.nets").SwinUNETR(1, 14, feature_size=48)


def calibrated(network: Any, example: Any) -> Any:
    """Set a network's batch norm statistics from an example input, and return the network.

    Without this, float16 underflows in a deep untrained network.
    """
    norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
        norm.bias.data += 1  # With half their ReLUs shut, untrained layers amplify rounding.
    if norms:
        with torch.no_grad():
            network(torch.from_numpy(example))
    return network.eval()


def untrained(network: Any) -> Any:
    """Give a network seeded weights under which activations neither vanish nor explode."""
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
    """Export a network to ONNX at `path`, by running it on `example`, and return the path."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.from_numpy(example),), path, **options)
    return path
