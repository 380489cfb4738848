"""The steps of a prediction against NumPy and scikit-image, and what `predict` takes."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from skimage.transform import resize

import wgpu_ops as ops
from tests.nnunet.folders import model
from tests.support import keeping_limits, random, run_python, spying_on
from wgpu_ops.files.stack import Stack
from wgpu_ops.nnunet.preprocessing import transforms_for
from wgpu_ops.nnunet.trained import Trained
from wgpu_ops.scans.windows import Windows
from wgpu_ops.transforms.sample import Sample, Scan

IMAGE = np.int16(100 * random(1, 9, 13, 11))
SPACING = 2, 1, 1.25


def preprocessed(image, spacing, configuration, device):
    sample = replace(Sample.of(Scan(Stack(image[None])), spacing), device=device)
    return sample.after(transforms_for(configuration)).array[0]


@pytest.fixture
def net():
    return ops.NnUNet.load(model())


@pytest.mark.quick
def test_windows_are_spread_evenly():
    windows = Windows.like_nnunet((1, 110, 61, 64), (1, 64, 64, 64), 0.5, ())
    assert windows.starts == ((0,), (0, 23, 46), (-1,), (0,))
    assert [gaussian.argmax() for gaussian in windows.gaussian_weights] == [32] * 3


@pytest.mark.driver
@pytest.mark.parametrize("limits", [None, {"max-buffer-size": 2**17}])
@pytest.mark.parametrize("thickness", [2, 4.5], ids=["even", "thick slices"])
def test_the_network_gets_what_scikit_image_makes(thickness, limits):
    body = 1000 + 50 * random(2, 22, 47, 43)
    body[:, :3, :5] = body[:, 5:7, 9:12, 8:11] = 0  # a notch, and a hole
    image = np.pad(body, [(0, 0), (1, 0), (2, 3), (0, 4)])
    schemes = ["ZScoreNormalization", "RescaleTo01Normalization"]
    folder = model(channels=2, schemes=schemes, use_mask_for_norm=[True, True])
    configuration, device = (
        Trained.read(folder, 0, "checkpoint_final.pth").configuration,
        ops.Device(limits=limits),
    )
    with keeping_limits(device):
        actual = preprocessed(image, (thickness, 1, 1.25), configuration, device)

    first, second = np.float64(body)
    mask = scipy.ndimage.binary_fill_holes(first != 0)
    scores = np.where(mask, (first - first[mask].mean()) / first[mask].std(), 0)
    options = {"order": 3, "mode": "edge", "anti_aliasing": False}
    for own, channel in zip(actual, (scores, second / second.max()), strict=True):
        if thickness > 3:
            expected = np.repeat([resize(each, (31, 36), **options) for each in channel], 3, 0)
        else:
            expected = resize(channel, (29, 31, 36), **options)
        assert np.abs(own - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.driver
def test_labels_are_those_of_the_probabilities_and_of_the_crop(net):
    labels, probabilities = net.predict(IMAGE, SPACING, probabilities=True)
    assert (labels.dtype, np.unique(labels).tolist()) == (np.uint8, [0, 1, 2])
    assert np.array_equal(labels, probabilities.argmax(0))
    assert np.allclose(probabilities.sum(0), 1)
    margins = [(0, 0), (1, 2), (0, 3), (4, 0)]
    padded, shares = net.predict(np.pad(IMAGE, margins), SPACING, probabilities=True)
    assert np.array_equal(padded, np.pad(labels, margins[1:]))
    assert shares[:, 0, 0, 0].tolist() == [1, 0, 0]


@pytest.mark.driver
def test_later_regions_are_painted_over_earlier_ones():
    labels = {"background": 0, "whole": [1, 2, 300], "core": [2, 300], "rim": 300}
    net = ops.NnUNet.load(model(dataset={"labels": labels, "regions_class_order": [1, 300, 2]}))
    actual, (whole, core, rim) = net.predict(IMAGE, SPACING, probabilities=True)
    assert np.array_equal(actual, np.select([rim > 0.5, core > 0.5, whole > 0.5], [2, 300, 1]))
    assert (actual.dtype, np.unique(actual).tolist()) == (np.uint16, [0, 1, 2, 300])
    assert net.labels == {"background": 0, "whole": (1, 2, 300), "core": (2, 300), "rim": 300}


def test_folds_are_averaged_and_share_their_pipelines():
    def logits(folds, device):
        net = ops.NnUNet.load("model", device, folds)
        logs = np.log(net.predict(IMAGE, SPACING, probabilities=True)[1])
        return logs - logs.mean(0)

    model(folds=range(4))
    device = ops.Device()
    each = [logits([0, 1], device), logits([2, 3], device)]
    with spying_on("create_pipeline") as compiled:
        assert np.abs(logits(None, device) - np.mean(each, 0)).max() < 1e-4
    assert compiled.call_count == 0
    assert np.abs(each[0] - each[1]).max() > 0.1


def test_arrays_as_users_make_them(net):
    expected = net.predict(IMAGE, SPACING)
    backwards = IMAGE[:, ::-1].copy()[:, ::-1]
    (locked := IMAGE.copy()).flags.writeable = False
    np.save("image.npy", IMAGE)
    kinds = [IMAGE.astype(each) for each in ("f8", "f4", "f2", ">i2", "i8", "i4")]
    for image in (
        *(*kinds, np.asfortranarray(IMAGE), backwards, locked, IMAGE.tolist()),
        *(np.load("image.npy", "r"), ops.Tensor.from_numpy(IMAGE)),
    ):
        assert np.array_equal(net.predict(image, np.float32(SPACING)), expected)


@pytest.mark.parametrize("value", [0, 7.3])
def test_an_image_of_one_value_is_normalised_to_zero(value, device):
    configuration = Trained.read(model(), 0, "checkpoint_final.pth").configuration
    image = np.full(IMAGE.shape, value, np.float32)
    assert not preprocessed(image, SPACING, configuration, device).any()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"image": IMAGE[0]},
            r"expected \(1, z, y, x\).* pass image.T\[None\] and the zooms reversed",
        ),
        ({"image": IMAGE.repeat(2, 0)}, "for the channels 'channel 0'"),
        ({"image": IMAGE[:, :0]}, "has shape"),
        ({"image": IMAGE * 1j}, "complex"),
        ({"image": np.where(IMAGE > 250, np.nan, IMAGE)}, "channel 0 holds NaN"),
        ({"image": np.where(IMAGE > 250, -np.inf, IMAGE)}, "NaN or infinity"),
        ({"spacing": (1, 1)}, "3 positive numbers"),
        ({"spacing": (1, -1, 1)}, "3 positive numbers"),
        ({"spacing": (0.002, 0.001, 0.001)}, "would be 0 × 0 × 0"),
        ({"spacing": (2000, 1000, 1000)}, "Are both spacings in one unit"),
        ({"step": 0}, "from 0.125 to 1"),
        ({"step": 64}, "step is 64"),
        ({"mirror": (0, 1)}, "expected True or False"),
    ],
)
def test_bad_calls(net, changes, cause):
    with pytest.raises(ops.ValidationError, match=f"^NnUNet: .*{cause}"):
        net.predict(**{"image": IMAGE, "spacing": SPACING} | changes)


def test_colours_must_be_bytes():
    net = ops.NnUNet.load(model(schemes=["RGBTo01Normalization"]))
    with pytest.raises(ops.ValidationError, match=r"channel 0: its values run from -.* 0 to 255"):
        net.predict(IMAGE, SPACING)


def test_a_patch_that_no_buffer_holds_is_refused_as_it_loads(small):
    with pytest.raises(ops.ValidationError, match=r"patch is 8 × 8 × 8\. Use precision float16"):
        ops.NnUNet.load(model(), small)


def test_what_a_net_says_of_itself(net):
    assert (net.channels, net.folds) == (("channel 0",), (0,))
    assert repr(net) == f"<NnUNet 3d_fullres, fold 0 on {net.device.adapter.name}>"
    with pytest.raises(TypeError, match="Load its folder in each process"):
        pickle.dumps(net)
    with pytest.raises(TypeError, match=r"NnUNet\.load"):
        ops.NnUNet("model")


def test_it_needs_only_the_required_packages():
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys('torch onnx scipy skimage nibabel'.split()))\n"
        "import numpy as np, wgpu_ops as ops\n"
        "image = np.arange(512).reshape(1, 8, 8, 8) % 7\n"
        "print(ops.NnUNet.load(sys.argv[1]).predict(image, (1, 1, 5)).shape)"
    )
    result = run_python("-c", program, Path.cwd() / model(use_mask_for_norm=[True]))
    assert result.stdout == "(8, 8, 8)\n", result.stderr
