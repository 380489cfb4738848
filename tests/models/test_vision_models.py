"""Other libraries' models, small, from both of PyTorch's exporters, against PyTorch itself."""

import functools
import itertools

import numpy as np
import pytest
import segment_anything.modeling
import skimage.data
import timm
import torch
import torchvision
import transformers
from monai.networks import nets
from PIL import Image, ImageOps
from spandrel.architectures import ESRGAN, NAFNet, OmniSR, SwinIR
from torch import nn

import wgpu_ops as ops
from benchmarks.architectures import export
from tests.onnx_graphs import stages_of
from tests.reference import relative_error
from tests.support import random

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(monai|torch)")
EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
PHOTO, VOLUME = (1, 3, 64, 64), (1, 1, 32, 32, 32)


class Calling(nn.Module):
    """A network as a function of one tensor, with one result."""

    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, x):
        return self.call(self.network, x)


def from_timm(name, **settings):
    return functools.partial(timm.create_model, name, num_classes=10, **settings)


def from_transformers(name, output, **settings):
    kind = getattr(transformers, name)
    return lambda: Calling(kind(kind.config_class(**settings)), lambda net, x: net(x)[output])


def sam_encoder():
    return segment_anything.modeling.ImageEncoderViT(
        64, 8, 3, 32, 2, 2, out_chans=16, use_rel_pos=True, window_size=3, global_attn_indexes=[1]
    )


def voxelmorph():
    network = nets.VoxelMorph(nets.VoxelMorphUNet(3, 2, 8, (8, 8, 8, 8), (8, 8)))
    return Calling(network, lambda net, x: torch.cat(net(x[:, :1], x[:, 1:]), 1))


def raft():
    network = torchvision.models.optical_flow.raft_small()
    return Calling(network, lambda net, x: net(x[:, :3], x[:, 3:], num_flow_updates=2)[-1])


def deeplab():
    segmentation = torchvision.models.segmentation
    network = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return Calling(network, lambda net, x: net(x)["out"])


STAGES = {"depths": (1, 1, 1, 1)}
MODELS = {
    # Without `affine`, the older exporter loses count of its channels.
    "SwinUNETR": (
        lambda: nets.SwinUNETR(1, 3, feature_size=12, norm_name=("instance", {"affine": True})),
        (1, 1, 32, 32, 64),
    ),
    "UNETR": (lambda: nets.UNETR(1, 3, (32, 32, 32), 8, 48, 96, 4), VOLUME),
    "VNet": (lambda: nets.VNet(3, 1, 2), (1, 1, 16, 16, 16)),
    "VoxelMorph": (voxelmorph, (1, 2, 16, 16, 16)),
    "ViT": (from_timm("vit_tiny_patch16_224", img_size=64, depth=2), (2, 3, 64, 64)),
    "Swin": (
        from_timm("swin_tiny_patch4_window7_224", img_size=56, depths=(2, 2), num_heads=(3, 6)),
        (1, 3, 56, 56),
    ),
    "ConvNeXt": (from_timm("convnext_atto", ls_init_value=0.5, **STAGES), PHOTO),
    "SAM's encoder": (sam_encoder, PHOTO),
    "SwinIR": (
        lambda: SwinIR.SwinIR(
            img_size=16,
            embed_dim=24,
            depths=[2],
            num_heads=[3],
            window_size=4,
            upscale=2,
            upsampler="pixelshuffle",
        ),
        (1, 3, 18, 20),
    ),
    "ConvNeXt V2": (from_timm("convnextv2_atto", **STAGES), PHOTO),
    "EVA-02": (from_timm("eva02_tiny_patch14_224", img_size=56, depth=2), (1, 3, 56, 56)),
    "MobileViT": (from_timm("mobilevit_xxs"), PHOTO),
    "MaxViT": (from_timm("maxvit_pico_rw_256", img_size=64, **STAGES), PHOTO),
    "XCiT": (from_timm("xcit_nano_12_p16_224", depth=2), PHOTO),
    "Swin V2": (
        lambda: torchvision.models.SwinTransformer(
            [4, 4],
            24,
            [2, 2],
            [2, 4],
            [4, 4],
            block=torchvision.models.swin_transformer.SwinTransformerBlockV2,
            downsample_layer=torchvision.models.swin_transformer.PatchMergingV2,
        ),
        (1, 3, 40, 48),
    ),
    "RAFT": (raft, (1, 6, 128, 128)),
    "DeepLabV3": (deeplab, PHOTO),
    "SegFormer": (from_transformers("SegformerForSemanticSegmentation", "logits", **STAGES), PHOTO),
    "OmniSR": (lambda: OmniSR.OmniSR(num_feat=16, up_scale=2), (1, 3, 30, 32)),
    "NAFNet": (lambda: NAFNet.NAFNet(enc_blk_nums=[1], dec_blk_nums=[1]), (1, 3, 31, 32)),
    "ESRGAN": (lambda: ESRGAN.ESRGAN(num_filters=16, num_blocks=1), (1, 3, 16, 16)),
}


def seeded(name):
    """Return a model and an input. Parameters that start at 0 would hide whole branches."""
    make, shape = MODELS[name]
    torch.manual_seed(0)
    network = make().eval()
    for values in network.parameters():
        values.data += 0.05 * torch.randn_like(values)
    return network, random(*shape)


def agreeing(network, x, path, dynamo):
    with torch.no_grad():
        expected = network(torch.from_numpy(x)).numpy()
    model = ops.Model.load(export(network, x, path, dynamo=dynamo, opset_version=20))
    assert relative_error(model(x), expected) < 1e-4
    return model


@pytest.mark.parametrize(
    ("name", "dynamo"),
    # The newer exporter fails on MaxViT.
    [each for each in itertools.product(MODELS, [False, True]) if each != ("MaxViT", True)],
)
def test_seeded(name, dynamo, tmp_path):
    model = agreeing(*seeded(name), tmp_path / "net.onnx", dynamo)
    if name in ("SwinUNETR", "UNETR", "ViT", "Swin", "SAM's encoder", "SwinIR", "SegFormer"):
        assert "Attention" in stages_of(model)
        assert "Softmax" not in stages_of(model)


@EXPORTERS
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_trained(name, dynamo, tmp_path):
    kind = transformers.AutoModelForImageClassification if "vit" in name else transformers.AutoModel
    network = Calling(kind.from_pretrained(name), lambda net, x: net(x)[0]).eval()
    photo = ImageOps.fit(Image.fromarray(skimage.data.coffee()), (224, 224))
    x = (np.float32(photo) / 127.5 - 1).transpose(2, 0, 1)[np.newaxis].copy()
    stages = stages_of(agreeing(network, x, tmp_path / "net.onnx", dynamo))
    assert stages.count("Attention") == 12
