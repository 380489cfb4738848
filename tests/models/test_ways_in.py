"""`Model.from_torch`, everyday lines of PyTorch, and an application that expects ONNX Runtime."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn
from torch.nn import functional as F  # noqa: N812

import wgpu_ops as ops
from benchmarks.architectures import export
from tests.onnx_graphs import onnxruntime
from tests.support import random

X = random(2, 4, 9, 8)
THETA = torch.tensor([[[0.9, 0.2, 0.1], [-0.3, 1.1, 0]]]).repeat(2, 1, 1)


def with_a_part_set(y):
    y = y.clone()
    y[:, 0, 1:-1] = y[:, 1, 2:]
    return y


LINES = {
    "a channel": lambda y: y[:, 0],
    "some channels": lambda y: y[:, [2, 0], ::2],
    "a threshold": lambda y: torch.sigmoid(y) > 0.5,
    "a mask": lambda y: ((y > 0) & (y < 1)).to(torch.uint8),
    "a sum": lambda y: y.sum(1),
    "a count": lambda y: (y > 0).sum((2, 3)),
    "any and all": lambda y: (y > 1).any(1) | (y < 0).all(1),
    "a z-score": lambda y: (y - y.mean((2, 3), keepdim=True)) / y.std((2, 3), keepdim=True),
    "a range": lambda y: (y - y.min()) / (y.max() - y.min()),
    "a maximum's place": lambda y: y.max(1).values + y.min(1).indices,
    "one hot": lambda y: F.one_hot(y.argmax(1), 4).permute(0, 3, 1, 2).float(),
    "a table": lambda y: torch.tensor([5, 7, 9, 11])[y.argmax(1)],
    "the best two": lambda y: y.softmax(1).topk(2, 1).values,
    "a ranking": lambda y: y.argsort(2),
    "a gather": lambda y: y.gather(1, y.argmin(1, keepdim=True)),
    "masked": lambda y: y.masked_fill(y < 0, -1).where(y < 1, y * y),
    "a part set": with_a_part_set,
    "logarithms": lambda y: y.log_softmax(1) + y.abs().log1p() + y.logsumexp(1, keepdim=True),
    "rounding": lambda y: (y * 10).round() % 3 + y.floor() + y.sign(),
    "integers": lambda y: (y * 9).int().div(2, rounding_mode="floor") + y.argmax(1, True) % 3,
    "activations": lambda y: F.mish(y) + F.gelu(y, approximate="tanh") + F.selu(y) + F.silu(y),
    "unit vectors": lambda y: F.normalize(y) * F.cosine_similarity(y, y.flip(0))[:, None],
    "a local norm": lambda y: F.local_response_norm(y, 3),
    "a running sum": lambda y: y.cumsum(2).roll(1, 3).flip(1).triu(),
    "repeats": lambda y: y.repeat(1, 2, 1, 1) + y.repeat_interleave(2, 1),
    "shuffles": lambda y: F.pixel_unshuffle(F.pixel_shuffle(y, 2).flip(2), 2),
    "patches": lambda y: F.fold(F.unfold(y, 3), (9, 8), 3),
    "stacks": lambda y: torch.stack([*y.unbind(1), y.chunk(2, 1)[0].mean(1)], -1),
    "a Gram matrix": lambda y: torch.einsum("nchw,ndhw->ncd", y, y),
    "attention": lambda y: F.scaled_dot_product_attention(y, y, y, is_causal=True),
    "bicubic": lambda y: F.interpolate(y, scale_factor=1.5, mode="bicubic"),
    "half": lambda y: F.interpolate(y, scale_factor=0.5, mode="bilinear", align_corners=True),
    "a warp": lambda y: F.grid_sample(y, F.affine_grid(THETA, y.shape, False), align_corners=False),
    "unpooling": lambda y: F.max_pool2d(y, 2, return_indices=True)[1],
    "no NaN": lambda y: y.log().nan_to_num(),
}


class Line(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_agrees(model, module, x=X):
    with torch.no_grad():
        expected = module(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(model(x), expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", LINES)
def test_an_everyday_line(name, dynamo, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), Line(LINES[name])).eval()
    path = export(module, X, tmp_path / "net.onnx", dynamo=dynamo, opset_version=20)
    assert_agrees(ops.Model.load(path), module)


def test_a_squeeze_of_a_free_batch(tmp_path):
    module = Line(lambda y: y.squeeze(0).relu())
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": [0]}}
    model = ops.Model.load(export(module, X[:1], tmp_path / "net.onnx", **options))
    for x in X[:1], X:
        assert_agrees(model, module, x)


@pytest.mark.parametrize("convert", [np.asfortranarray, torch.from_numpy, lambda x: (x,)])
def test_from_torch_runs_for_inference_and_leaves_the_module_alone(convert):
    module = nn.Sequential(nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.Dropout())
    model = ops.Model.from_torch(module, convert(X))
    assert all(each.training for each in module.modules())
    assert not module[1].running_mean.any()
    assert_agrees(model, module.eval())


def test_from_torch_takes_several_arguments_even_if_they_are_one_tensor():
    module = nn.Bilinear(8, 8, 3)
    model = ops.Model.from_torch(module, (torch.from_numpy(X),) * 2, precision="float32")
    (actual,) = model.run({s.name: x for s, x in zip(model.inputs, (X, -X), strict=True)}).values()
    expected = module(torch.from_numpy(X), torch.from_numpy(-X)).detach()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ({"weight": X}, "module is a dict"),
        (nn.Conv2d(5, 3, 3), "could not export it.*5 channels"),
        (Line(lambda x: x if x.relu().sum() > 0 else -x), "Python code depends on the data"),
        (Line(torch.nonzero), "depends on the data"),
    ],
)
def test_from_torch_names_the_cause(module, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        ops.Model.from_torch(module, X)


def test_from_torch_traces_without_onnxscript(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    steps = Line(lambda x: x * torch.ones(2).sum().item() if x.shape[1] == 4 else x)
    module = nn.Sequential(nn.Conv2d(4, 4, 3), nn.AvgPool2d((7, 6)), steps)
    assert_agrees(ops.Model.from_torch(module, X), module)


def test_rapidocr_reads_a_line_of_text(monkeypatch):
    import rapidocr
    from rapidocr.inference_engine.onnxruntime import main

    text = "Labels on any GPU in 2026"
    page = Image.new("RGB", (416, 96), "white")
    ImageDraw.Draw(page).text((16, 28), text, "black", ImageFont.load_default(30))
    folder = Path(rapidocr.__file__).with_name("models")
    settings = {
        f"{x}.model_path": str(*folder.glob(f"*_{x.lower()}_*")) for x in ("Det", "Cls", "Rec")
    }
    results = []
    for session in ops.InferenceSession, onnxruntime.InferenceSession:
        monkeypatch.setattr(main, "InferenceSession", session)
        reader = rapidocr.RapidOCR(params={**settings, "Det.limit_side_len": 96})
        results.append(reader(np.asarray(page)))
        assert type(reader.text_rec.session.session) is session
    ours, theirs = results
    assert ours.txts == theirs.txts == (text,)
    assert np.array_equal(ours.boxes, theirs.boxes)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)


class Heads(torch.nn.Module):
    def forward(self, x):
        y = x.relu()
        return {"relu": y + 1, "x": y, "deep": [y * 2, None, y * 3]}


@pytest.mark.parametrize("has_onnxscript", [True, False])
def test_from_torch_names_outputs_by_their_keys(has_onnxscript, monkeypatch):
    if not has_onnxscript:
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    model = ops.Model.from_torch(Heads(), x := np.ones(2, np.float32))
    results = model.run({model.inputs[0].name: x})
    # An output cannot have the name of an input.
    same = "x_" if model.inputs[0].name == "x" else "x"
    assert {name: y[0] for name, y in results.items()} == {
        "relu": 2,
        same: 1,
        "deep.0": 2,
        "deep.2": 3,
    }


@pytest.mark.parametrize("free_axes", [True, (0, 2, -1)])
def test_from_torch_takes_other_sizes_along_free_axes(free_axes):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Upsample(scale_factor=2))
    model = ops.Model.from_torch(module, torch.rand(1, 3, 8, 8), free_axes=free_axes)
    assert model.inputs[0].shape[1] == 3
    for x in torch.rand(3, 3, 9, 14), torch.rand(1, 3, 3, 30):
        np.testing.assert_allclose(model(x.numpy()), module(x).detach(), atol=1e-5)


class Branching(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] % 2 else x - 1


def test_from_torch_refuses_a_size_that_takes_another_branch():
    model = ops.Model.from_torch(Branching(), np.zeros(3, np.float32), free_axes=True)
    assert model(np.zeros(5, np.float32)).tolist() == [1] * 5
    with pytest.raises(ops.ValidationError, match="an example of this size"):
        model(np.zeros(4, np.float32))


def test_from_torch_never_drops_an_argument():
    module, x = torch.nn.AvgPool2d(2, divisor_override=1), np.ones((1, 1, 2, 2), np.float32)
    with pytest.raises(ops.ValidationError, match="could not export"):
        ops.Model.from_torch(module, x)


class Shares(torch.nn.Module):
    def forward(self, x):
        return x / (x.sum() + 1e-8)


def test_from_torch_keeps_a_small_constant():
    x = np.zeros(2, np.float32)
    assert ops.Model.from_torch(Shares(), x)(x).tolist() == [0, 0]
