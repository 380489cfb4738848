"""Other people's programs with `torch.compile(backend="wgpu")`, each against itself on the CPU."""

import json
import logging
from contextlib import contextmanager

import cellpose.models
import cellpose.vit
import monai.bundle
import nibabel
import numpy as np
import PIL.Image
import pytest
import skimage.data
import timm
import torch
import torchvision
import transformers
from nnInteractive.inference.inference_session import nnInteractiveInferenceSession
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from spandrel.architectures import SwinIR

import wgpu_ops as ops
from tests.reference import relative_error
from tests.support import random

pytestmark = pytest.mark.filterwarnings("ignore")
PHOTO = PIL.Image.fromarray(skimage.data.astronaut())


def compiled(network):
    return torch.compile(network, backend="wgpu")


@pytest.fixture
def on_the_device(caplog):
    """A context whose profile must show an operator, and which leaves PyTorch only `causes`."""
    torch.compiler.reset()
    torch.manual_seed(0)

    @contextmanager
    def expecting(operator, causes=()):
        with caplog.at_level(logging.WARNING), ops.default_device().profile() as profile:
            yield
        assert operator in str(profile)
        notes = [note for note in caplog.messages if "to PyTorch" in note]
        assert not [note for note in notes if not any(cause in note for cause in causes)]

    return expecting


def assert_labels_agree(actual, expected, share=0.999):
    assert len(np.unique(expected)) > 1
    assert np.mean(np.asarray(actual) == np.asarray(expected)) >= share


def blobs(*shape):
    return skimage.filters.gaussian(random(*shape), 3).astype(np.float32) * 2000


def test_a_monai_bundle(on_the_device, tmp_path):
    """It has the parts of the model zoo's segmentations, with a small network."""
    nibabel.save(nibabel.Nifti1Image(blobs(50, 40, 30), np.diag([1, 1, 2, 1])), tmp_path / "ct.nii")
    sizes = {"channels": [8, 16, 32], "strides": [2, 2], "num_res_units": 2, "norm": "batch"}
    unet = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, **sizes}
    torch.save({"model": monai.networks.nets.UNet(**unet).state_dict()}, tmp_path / "model.pt")

    def step(name, keys, **options):
        return {"_target_": name, "keys": keys, **options}

    config = {
        "network": {"_target_": "UNet", **unet},
        "preprocessing": {
            "_target_": "Compose",
            "transforms": [
                step("LoadImaged", "image", ensure_channel_first=True),
                step("Spacingd", "image", pixdim=[1.5] * 3),
                step("NormalizeIntensityd", "image"),
            ],
        },
        "postprocessing": {
            "_target_": "Compose",
            "transforms": [
                step("Invertd", "pred", transform="@preprocessing", orig_keys="image"),
                step("AsDiscreted", "pred", argmax=True),
                step("SaveImaged", "pred", output_dir="@output_dir", separate_folder=False),
            ],
        },
        "dataset": {
            "_target_": "Dataset",
            "data": [{"image": str(tmp_path / "ct.nii")}],
            "transform": "@preprocessing",
        },
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "device": "cpu",
            "val_data_loader": {"_target_": "DataLoader", "dataset": "@dataset"},
            "network": "@network",
            "inferer": {"_target_": "SlidingWindowInferer", "roi_size": 24, "sw_batch_size": 3},
            "postprocessing": "@postprocessing",
            "val_handlers": [
                {
                    "_target_": "CheckpointLoader",
                    "load_path": str(tmp_path / "model.pt"),
                    "load_dict": {"model": "@network"},
                }
            ],
        },
        "run": ["$@evaluator.run()"],
    }
    (tmp_path / "inference.json").write_text(json.dumps(config))

    def labels(folder, **overrides):
        config_file = str(tmp_path / "inference.json")
        monai.bundle.run(config_file=config_file, output_dir=str(tmp_path / folder), **overrides)
        return nibabel.load(tmp_path / folder / "ct_trans.nii.gz").get_fdata()

    line = {"evaluator#network": "$torch.compile(@network, backend='wgpu')"}
    with on_the_device("Conv"):
        actual = labels("gpu", **line)
    assert_labels_agree(actual, labels("cpu"))


@pytest.mark.parametrize("use_bfloat16", [False, True])
def test_cellpose(use_bfloat16, on_the_device, tmp_path, monkeypatch):
    """Its transformer keeps 2 of its 24 blocks. bfloat16 is its default."""
    build = cellpose.vit.sam_model_registry["vit_l"]

    def shallow(checkpoint):
        del (sam := build(checkpoint)).image_encoder.blocks[2:]
        return sam

    monkeypatch.setitem(cellpose.vit.sam_model_registry, "vit_l", shallow)
    seeded = cellpose.vit.CPSAM()
    # Flows towards the middle of each token, and enough probability, give cells to find.
    towards = torch.stack(torch.meshgrid(*[torch.linspace(4, -4, 8)] * 2, indexing="ij"))
    seeded.out.bias.data = torch.cat([towards.flatten(), torch.ones(64)])
    seeded.save_model(tmp_path / "cells")
    image = skimage.data.immunohistochemistry()[:200, :180]

    def segment(change, use_bfloat16):
        path = str(tmp_path / "cells")
        model = cellpose.models.CellposeModel(pretrained_model=path, use_bfloat16=use_bfloat16)
        model.net = change(model.net)
        masks, flows, _ = model.eval(image, flow_threshold=0)
        return masks, flows[1]

    with on_the_device("Attention"):
        masks, flows = segment(compiled, use_bfloat16)
    own_masks, own_flows = segment(lambda net: net, use_bfloat16)
    assert own_masks.max() > 20
    assert relative_error(flows, own_flows) < (1e-2 if use_bfloat16 else 1e-5)
    edges = [skimage.segmentation.find_boundaries(each) for each in (masks, own_masks)]
    assert_labels_agree(*edges, 0.97 if use_bfloat16 else 0.999)


def write_nnunet(folder, channels, folds, trainer):
    """Write a model folder with a small residual U-Net, of seeded weights."""
    unets = "dynamic_network_architectures.architectures.unet"
    architecture = {
        "network_class_name": f"{unets}.ResidualEncoderUNet",
        "arch_kwargs": {
            "n_stages": 3,
            "features_per_stage": [8, 16, 32],
            "conv_op": "torch.nn.Conv3d",
            "kernel_sizes": [[3] * 3] * 3,
            "strides": [[1] * 3, [2] * 3, [2] * 3],
            "n_blocks_per_stage": [1, 2, 2],
            "n_conv_per_stage_decoder": [1, 1],
            "conv_bias": True,
            "norm_op": "torch.nn.InstanceNorm3d",
            "norm_op_kwargs": {"affine": True},
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
    }
    plans = {"configurations": {"3d": {"architecture": architecture, "patch_size": [24] * 3}}}
    dataset = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "organ": 1}}
    for name, contents in ("plans", plans), ("dataset", dataset):
        (folder / f"{name}.json").write_text(json.dumps(contents))
    for fold in folds:
        network = get_network_from_plans(
            *architecture.values(), channels, 2, deep_supervision=False
        )
        checkpoint = {"network_weights": network.state_dict(), "trainer_name": trainer}
        (folder / f"fold_{fold}").mkdir()
        checkpoint["init_args"] = {"configuration": "3d"}
        torch.save(checkpoint, folder / f"fold_{fold}/checkpoint_final.pth")


def test_an_nninteractive_session(on_the_device, tmp_path):
    write_nnunet(tmp_path, 8, [0], "nnInteractiveTrainer_stub")
    session_class = {"inference_class": "nnInteractiveInferenceSession", "point_radius": 4}
    (tmp_path / "inference_session_class.json").write_text(json.dumps(session_class))

    def after_each_click(change):
        session = nnInteractiveInferenceSession(torch.device("cpu"), do_autozoom=False)
        session.initialize_from_trained_model_folder(str(tmp_path))
        session.network = change(session.network)
        session.set_image(blobs(1, 30, 32, 28))
        session.set_target_buffer(target := np.zeros((30, 32, 28), np.uint8))
        for point, is_inside in ((12, 14, 10), True), ((20, 9, 17), True), ((5, 22, 20), False):
            session.add_point_interaction(point, include_interaction=is_inside)
            yield target.copy()

    with on_the_device("Conv"):
        actual = [*after_each_click(compiled)]
    assert_labels_agree(actual, [*after_each_click(lambda net: net)])


def test_nnunet_loads_each_fold_into_one_module(on_the_device, tmp_path):
    write_nnunet(tmp_path, 1, [0, 1], "nnUNetTrainer")
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(tmp_path), [0, 1])
    scan = torch.from_numpy(blobs(1, 30, 24, 26) / 50)
    expected = predictor.predict_logits_from_preprocessed_data(scan)
    predictor.network = compiled(predictor.network)
    with on_the_device("Conv"):
        actual = predictor.predict_logits_from_preprocessed_data(scan)
    assert relative_error(actual.float().numpy(), expected.float().numpy()) < 1e-3  # in float16


@torch.no_grad()
def test_segment_anything_with_a_point(on_the_device):
    name = "facebook/sam-vit-base"
    model, processor = (
        x.from_pretrained(name) for x in (transformers.SamModel, transformers.SamProcessor)
    )
    inputs = processor(PHOTO, input_points=[[[220, 120]]], return_tensors="pt")
    with on_the_device("Attention", ["float64"]):  # The processor gives the point in that.
        actual = compiled(model)(**inputs)
    expected = model(**inputs)
    assert expected.iou_scores.max() > 0.9
    torch.testing.assert_close(actual.iou_scores, expected.iou_scores, atol=1e-4, rtol=0)
    assert_labels_agree(actual.pred_masks > 0, expected.pred_masks > 0, 0.9999)


@torch.no_grad()
def test_detection_with_detr(on_the_device):
    detector = transformers.pipeline("object-detection", "facebook/detr-resnet-50", device="cpu")
    detector.image_processor.size = {"shortest_edge": 320, "longest_edge": 320}
    expected = detector(PHOTO)
    detector.model = compiled(detector.model)
    with on_the_device("Conv"):
        actual = detector(PHOTO)
    assert [x["label"] for x in actual] == [x["label"] for x in expected]
    assert actual[0] == {**expected[0], "score": pytest.approx(expected[0]["score"], abs=1e-4)}


def test_a_language_model_continues_a_text(on_the_device):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The scan shows", return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=6, do_sample=False)
    model.forward = compiled(model.forward)
    with on_the_device("MatMul"):
        assert torch.equal(model.generate(**prompt, max_new_tokens=6, do_sample=False), expected)


@torch.no_grad()
def test_super_resolution_of_any_size(on_the_device):
    sizes = {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 4, "img_size": 16}
    model = SwinIR.SwinIR(**sizes, upscale=2, upsampler="pixelshuffledirect").eval()
    fast = compiled(model)
    with on_the_device("Attention"):
        for x in torch.rand(1, 3, 16, 16), torch.rand(1, 3, 21, 26):
            torch.testing.assert_close(fast(x), model(x), atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_a_trained_classifier_of_timm(on_the_device):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    x = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(PHOTO)[None]
    with on_the_device("Conv"):
        torch.testing.assert_close(compiled(model)(x), model(x), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_optical_flow_of_torchvision(on_the_device):
    model = torchvision.models.optical_flow.raft_small().eval()
    frames = torch.rand(2, 1, 3, 128, 128)
    with on_the_device("GridSample"):
        actual = compiled(model)(*frames, num_flow_updates=2)
    torch.testing.assert_close(actual, model(*frames, num_flow_updates=2), atol=1e-3, rtol=1e-3)
