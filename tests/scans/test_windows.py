"""What windows compute."""

import dataclasses
import itertools

import dask.array
import numpy as np
import pytest
from skimage.transform import resize

import wgpu_ops as ops
from tests import scan_reference
from tests.onnx_graphs import onnx_runtime, save
from tests.reference import relative_error
from tests.scan_reference import blended
from tests.scans.networks import convolutional, oracle, runs_of
from tests.support import assert_same_bits, keeping_limits, random, spying_on
from wgpu_ops.onnx.options import RunOptions
from wgpu_ops.scans.outputs import linear_grid
from wgpu_ops.scans.windows import Windows

CONV = "Conv<pads=[1,1,1,1]>"
IMAGES = "(float[n,2,h,w] x) => (float[] y)"


def assert_blended(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(actual, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("size", "window", "overlap", "mirror", "classes"),
    [
        ((50,), 8, 0.25, (0,), 3),
        ((13, 6), 8, 0.5, (), 3),
        ((9, 40), (8, 6), 0, (1,), 4),
        ((5, 3), (8, 6), 0.25, (0, 1), 1),
        ((11, 9), 4, 0.9, (), 4),
        ((13, 9, 10), 6, 0.5, (), 3),
        ((3, 9, 30), (4, 4, 6), 0.25, (2, 0), 8),
        ((3, 9, 8), (1, 6, 6), 0.5, (0, 1, 2), 3),
    ],
)
def test_against_numpy(tmp_path, size, window, overlap, mirror, classes):
    path, x = convolutional(tmp_path, len(size), classes=classes), random(2, 2, *size)
    actual = ops.Model.load(path)(x, window=window, overlap=overlap, mirror=mirror)
    assert_blended(actual, blended(oracle(path), x, window, overlap, mirror))


def test_placing_and_weighting_are_data(tmp_path, monkeypatch):
    like_monai = Windows.like_monai

    def like_nnunet(size, window, scales, **options):
        starts = tuple(map(scan_reference.nnunet_starts, size, window, [0.5] * 4))
        gaussian_weights = tuple(
            np.float32(scan_reference.nnunet_weights((n,))) for n in window[1:]
        )
        windows = like_monai(size, window, scales, **options)
        return dataclasses.replace(
            windows, starts=starts, gaussian_weights=gaussian_weights, least_weight=0
        )

    monkeypatch.setattr(Windows, "like_monai", like_nnunet)
    path, x = convolutional(tmp_path, 3), random(1, 2, 17, 11, 8)
    rules = scan_reference.nnunet_starts, scan_reference.nnunet_weights
    assert_blended(ops.Model.load(path)(x, window=8), blended(oracle(path), x, 8, 0.5, (), *rules))


def test_mirroring_needs_no_window(tmp_path):
    path, x = convolutional(tmp_path, 2), random(2, 2, 7, 5)
    model = ops.Model.load(path)
    assert_blended(model(x, mirror=1), scan_reference.mirrored(oracle(path), [1], x))
    assert_same_bits(model(x, mirror=()), model(x))


@pytest.mark.parametrize(
    ("body", "constants", "size"),
    [
        ("y = ConvTranspose<strides=[2,3]>(x, k)", {"k": (2, 3, 2, 3)}, (19, 5)),
        ("y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k)", {"k": (3, 2, 3, 3)}, (22, 4)),
        ("y = MaxPool<kernel_shape=[2,1], strides=[2,1]>(x)", {}, (22, 13)),
        ('y = Resize<mode="linear">(x, , s)', {"s": np.float32([1, 1, 1, 2])}, (19, 13)),
        (
            f"a = {CONV}(x, k) b = Reshape(a, six) c = Transpose<perm=[0,1,4,2,5,3]>(b) "
            "y = Reshape(c, four)",
            {"k": (4, 2, 3, 3), "six": [-1, 1, 2, 2, 8, 8], "four": [-1, 1, 16, 16]},
            (19, 13),
        ),
    ],
    ids=["transposed", "strided", "pooled", "resized", "pixel shuffle"],
)
def test_outputs_of_a_multiple_or_a_fraction(tmp_path, body, constants, size):
    path, x = save(tmp_path / "net.onnx", IMAGES, body, **constants), random(1, 2, *size)
    actual = ops.Model.load(path)(x, window=8, overlap=0.5, mirror=1)
    assert_blended(actual, blended(oracle(path), x, 8, 0.5, (1,)))


@pytest.mark.parametrize("sizes", ["h,w", "8,8"])
@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        ("y = Conv(x, k)", (3, 2, 5, 2)),  # Half of 8, but no fraction of it.
        ("y = Conv<strides=[2,2]>(x, k)", (3, 2, 2, 4)),
        ("y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)", ()),
        ("a = Conv(x, k) y = ConvTranspose<strides=[2,2]>(a, up)", (2, 2, 3, 2)),
        ("a = Conv(x, k) y = ReduceMean(a, at)", (3, 2, 5, 5)),
    ],
)
def test_unpadded_layers_give_what_they_would_on_the_whole_scan(tmp_path, body, kernel, sizes):
    """At any overlap and size of scan, results meet, and start at whole elements."""
    constants = {"k": kernel or (1,), "up": (2, 2, 2, 2), "at": [1]}
    free = save(tmp_path / "free.onnx", IMAGES, body, **constants)
    model = ops.Model.load(
        save(tmp_path / "n.onnx", IMAGES.replace("h,w", sizes), body, **constants)
    )
    for size, overlap in ((23, 17), 0), ((8, 30), 0.3):
        x = random(1, 2, *size)
        assert_blended(model(x, window=8, overlap=overlap), oracle(free)(x))
        assert_blended(model(ops.Tensor.from_numpy(x), window=8), oracle(free)(x))


TO_TWICE = "s = Shape<start=2>(x) t = Mul(s, two) y = Resize<axes=[2,3]>(a, , , t)"


@pytest.mark.parametrize(
    "body",
    [
        f"a = Conv(x, k) {TO_TWICE}",
        f"a = Conv<strides=[3,3]>(x, k) {TO_TWICE}",
        "a = Conv(x, k) y = Resize<axes=[2,3]>(a, , , sixteen)",
        "a = GlobalAveragePool(x) b = ConvTranspose<strides=[8,8]>(a, up) y = Add(x, b)",
    ],
)
def test_strides_that_do_not_set_the_size_are_ignored(tmp_path, body):
    constants = {"k": (2, 2, 3, 3), "up": (2, 2, 8, 8), "two": [2], "sixteen": [16, 16]}
    path, x = save(tmp_path / "net.onnx", IMAGES, body, **constants), random(1, 2, 20, 24)
    assert_blended(ops.Model.load(path)(x, window=8), blended(oracle(path), x, 8))


@pytest.mark.parametrize("batches", [("n", "m"), ("n", 1), (1, "m")])
def test_an_input_with_one_sample_is_shared(tmp_path, batches):
    signature = "(float[{},1,h,w] x, float[{},1,h,w] atlas) => (float[] y)".format(*batches)
    model = ops.Model.load(save(tmp_path / "net.onnx", signature, "y = Mul(x, atlas)"))
    x, atlas = random(2, 1, 100, 60), random(1, 1, 100, 60)
    for given in atlas, ops.Tensor.from_numpy(atlas):
        assert_blended(model.run({"x": x, "atlas": given}, window=8)["y"], x * atlas)


def test_labels_take_a_type_on_the_host_that_the_device_lacks(tmp_path):
    x, after = random(1, 2, 9, 9), "l = ArgMax<axis=1>(s) y = Cast<to=9>(l)"
    labels = ops.Model.load(convolutional(tmp_path, 2))(x, window=6, argmax=True)
    model = ops.Model.load(convolutional(tmp_path, 2, after=after, output="bool"))
    assert_same_bits(model(x, window=6)[:, 0], labels != 0)
    with pytest.raises(ops.ValidationError, match="cannot become bool"):
        model(x, window=6, on_device=True)


def test_several_inputs_and_outputs(tmp_path):
    signature = (
        "(float[n,2,h,w] x, uint8[n,1,h,w] m, float[1] gain) => (float[] y, float[] z, int64[] l)"
    )
    body = """f = Cast<to=1>(m) a = Mul(x, f) y = Mul(a, gain) l = ArgMax<axis=1>(y)
        z = AveragePool<kernel_shape=[2,2], strides=[2,2]>(y)"""
    model = ops.Model.load(path := save(tmp_path / "net.onnx", signature, body))
    mask = (abs(random(2, 1, 14, 18)) * 9 + 1).astype("u1")
    inputs = {"x": random(2, 2, 14, 18), "m": mask, "gain": np.float32([3])}
    y, z, labels = onnx_runtime(path, inputs)
    for budget in None, 1:
        results = model.run(inputs, window=8, memory_budget=budget)
        assert_blended(results["y"], y), assert_blended(results["z"], z)
        assert_same_bits(results["l"], labels)


@pytest.mark.parametrize(("axis", "keepdims"), [*itertools.product((1, -3), (0, 1))])
def test_the_scores_behind_labels_are_blended(tmp_path, axis, keepdims):
    x = random(1, 2, 20, 17)
    scores = ops.Model.load(convolutional(tmp_path, 2))(x, window=8)
    after = f"l = ArgMax<axis={axis}, keepdims={keepdims}>(s) y = Cast<to=6>(l)"
    model = ops.Model.load(convolutional(tmp_path, 2, after=after, output="int32"))
    labels = scores.argmax(1, keepdims=keepdims)
    assert_same_bits(model(x, window=8), labels.astype("i4"))
    assert_same_bits(model(x, window=8, argmax=True), labels.astype("u1"))
    assert_same_bits(model(x, window=8, on_device=True).numpy(), labels.astype("i4"))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_last_convolution_that_adds_channels_comes_after_the_blending(tmp_path, precision):
    path, x = convolutional(tmp_path, 3, classes=21, features=4), random(1, 2, 13, 9, 10)
    model = ops.Model.load(path, precision=precision)
    scores, blends = runs_of(model, "Blend", x, window=6, overlap=0.5)
    assert all(run.shapes.endswith(",4]") for run in blends)
    error = relative_error(scores, blended(oracle(path), x, 6, 0.5))
    assert error < {"float32": 1e-6, "float16": 1e-3}[precision]
    assert_same_bits(model(x, window=6, overlap=0.5, argmax=True), scores.argmax(1).astype("u1"))


@pytest.mark.parametrize("after", ["y = Softmax<axis=1>(s)", "y = Relu(s)"])
def test_it_does_not_if_anything_follows_it(tmp_path, after):
    path, x = convolutional(tmp_path, 2, classes=9, features=4, after=after), random(1, 2, 13, 9)
    assert_blended(ops.Model.load(path)(x, window=6), blended(oracle(path), x, 6))


def test_a_model_of_float16(tmp_path):
    signature, k = "(float16[n,1,h,w] x) => (float16[] y)", np.float16([2, -1]).reshape(2, 1, 1, 1)
    model = ops.Model.load(save(tmp_path / "net.onnx", signature, "y = Conv(x, k)", k=k))
    x = random(1, 1, 9, 11).astype("f2")
    assert_same_bits(model(x, window=5, mirror=0), x * k.reshape(2, 1, 1))


@pytest.mark.parametrize("batch", ["n", 1])
def test_small_windows_run_in_batches(tmp_path, batch):
    after = "g = GlobalAveragePool(s) t = Mul(s, g) y = InstanceNormalization(t, one, one)"
    signature = f"(float[{batch},2,h,w] x) => (float[] y)"
    body = f"s = {CONV}(x, k) {after}"
    path = save(tmp_path / "net.onnx", signature, body, k=(3, 2, 3, 3), one=(3,))
    # The norm keeps only the sign of a window's mean, and near zero would magnify its rounding.
    x = random(2, 2, 32, 32) + np.sign(random(2, 1, 4, 4)).repeat(8, 2).repeat(8, 3)
    actual, runs = runs_of(ops.Model.load(path), "DirectConv2d", x, window=8, overlap=0)
    assert len(runs) == 4
    expected = np.concatenate([blended(oracle(path), each[None], 8, 0) for each in x])
    assert_blended(actual, expected)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("m = ReduceMean(x, at) y = Sub(x, m)", {"at": [0, 2, 3]}),
        ("y = Softmax<axis=0>(x)", {}),
        ("y = Slice(x, last, first, at, last)", {"last": [-1], "first": [-99], "at": [0]}),
        ("s = Shape<end=1>(x) n = Cast<to=1>(s) y = Mul(x, n)", {}),
        ("y = Transpose<perm=[1,0,2,3]>(x)", {}),
        ("y = Concat<axis=0>(x, x)", {}),
        ("y = ReduceMax(x, at)", {"at": [0]}),
    ],
    ids=["mean", "softmax", "flip", "count", "transposition", "concatenation", "largest"],
)
@pytest.mark.parametrize("samples", [1, 2])
def test_a_model_that_mixes_samples_sees_just_the_scans(tmp_path, body, constants, samples):
    path, x = save(tmp_path / "net.onnx", IMAGES, body, **constants), random(samples, 2, 20, 20)
    assert_blended(ops.Model.load(path)(x, window=6), blended(oracle(path), x, 6))


def test_an_input_for_each_sample_stays_with_its_sample(tmp_path):
    signature = "(float[n,2,h,w] x, float[n,2] gain) => (float[] y)"
    path = save(tmp_path / "n.onnx", signature, "g = Unsqueeze(gain, at) y = Mul(x, g)", at=[2, 3])
    for samples in 1, 2, 3:
        inputs = {"x": random(samples, 2, 20, 20), "gain": random(samples, 2)}
        assert_blended(ops.Model.load(path).run(inputs, window=6)["y"], *onnx_runtime(path, inputs))


@pytest.mark.parametrize("size", [(31, 40, 7), (5, 9, 4), (12, 9, 23)])
@pytest.mark.parametrize("window", [None, 6])
def test_scores_go_to_another_grid_before_they_are_labelled(tmp_path, size, window):
    model, x = (
        ops.Model.load(convolutional(tmp_path, 3, classes=6, features=4)),
        random(2, 2, 13, 9, 10),
    )
    kept = model(x, window=window)[:, :, :12, :, :7]
    expected = resize(kept, (2, 6, *size), 1, "edge", anti_aliasing=False, clip=False)
    options = RunOptions(window, grids={"y": linear_grid((12, 9, 7), size, (12, 9, 7))})

    def run(**changes):
        return model._runner.run({"x": x}, dataclasses.replace(options, **changes), {})["y"]

    assert_blended(scores := run(), expected)
    for budget in None, 6000:
        assert_same_bits(run(argmax=True, memory_budget=budget), scores.argmax(1).astype("u1"))


def test_no_scans_give_no_results(tmp_path):
    model = ops.Model.load(convolutional(tmp_path, 2))
    assert model(random(0, 2, 9, 9), window=4, argmax=True).shape == (0, 9, 9)


@pytest.mark.parametrize(
    "limits",
    [
        {"max-storage-buffer-binding-size": 1024, "max-uniform-buffer-binding-size": 256},
        {"max-buffer-size": 2**13, "max-loop-iterations": 64, "max-work-per-submission": 2**16},
        {"max-compute-workgroups-per-dimension": 1, "max-uniform-buffer-binding-size": 256},
    ],
    ids=["bindings", "buffers", "dispatches"],
)
def test_within_low_limits(tmp_path, limits):
    path, x = convolutional(tmp_path, 2, classes=9, features=4), random(1, 2, 21, 30)
    model, expected = (
        ops.Model.load(path, ops.Device(limits=limits)),
        blended(oracle(path), x, 12, mirror=(0, 1)),
    )
    for scan in x, ops.Tensor.from_numpy(x, device=model.device):
        with keeping_limits(model.device):
            assert_blended(model(scan, window=12, mirror=(0, 1)), expected)


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("y = GlobalMaxPool(x)", {}, "input's own size"),
        ("y = Flatten(x)", {}, r"shape \(1, 32\) for an input of 4 × 4"),
        (
            "a = ArgMax<axis=1, keepdims=0>(x) b = Unsqueeze(a, at) y = Cast<to=1>(b)",
            {},
            "holds labels",
        ),
        ("y = Relu(x)", {"window": (4, 4, 4)}, r"window is \(4, 4, 4\)"),
        ("y = Relu(x)", {"window": 0}, "window is 0"),
        ("y = Relu(x)", {"window": 2**20}, "Use a smaller window than 1048576 × 1048576"),
        ("y = Relu(x)", {"overlap": 1}, "overlap is 1"),
        ("y = Relu(x)", {"overlap": np.nan}, "overlap is nan"),
        (
            "y = Relu(x)",
            {"mirror": (2, 3)},
            r"mirror is \(2, 3\).*counted from 0: some of \(0, 1\)",
        ),
        ("y = Relu(x)", {"mirror": (0, 0)}, "different spatial axes"),
        ("y = Relu(x)", {"mirror": True}, "mirror is True"),
        ("y = Relu(x)", {"memory_budget": "4 GB"}, "a number of bytes"),
        ("y = Relu(x)", {"memory_budget": 0}, "a number of bytes"),
        ("y = ReduceMax(x, at)", {"argmax": True}, r"several channels.*\(1, 1, 4, 4\)"),
        ("y = MaxPool<kernel_shape=[9,9]>(x)", {"window": 12}, "8 × 8, which leaves nothing"),
        (
            "a = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) b = Resize(a, , two) y = Add(x, b)",
            {"window": 5},
            "the window 5 × 5 does not suit.*divide evenly: multiples of 16",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(tmp_path, body, options, cause):
    model = ops.Model.load(
        save(tmp_path / "n.onnx", IMAGES, body, at=[1], two=np.float32([1, 1, 2, 2]))
    )
    with spying_on("submit") as submit, pytest.raises(ops.ValidationError, match=cause) as caught:
        model(random(1, 2, 8, 8), **{"window": 4, **options})
    assert not submit.called
    assert "--window" not in str(caught.value)


def test_a_fixed_size_is_named_as_the_window_to_use(tmp_path):
    model = ops.Model.load(save(tmp_path / "n.onnx", IMAGES.replace("h,w", "32,w"), "y = Relu(x)"))
    with pytest.raises(
        ops.ValidationError, match=r"window is 24 × 24, but.*Use a window of 32 × 24"
    ):
        model(random(1, 2, 40, 40), window=24)
    with pytest.raises(ops.ValidationError, match=r"shape \(1, 3, 40, 40\); expected"):
        model(random(1, 3, 40, 40), window=32)


@pytest.mark.parametrize("size", [35, 33, 18, 13])
def test_an_output_has_the_size_that_it_has_without_windows(tmp_path, size, small):
    """Some strides round down and some up. None of them may cut the others short."""
    body = (
        "y = Relu(x) z = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x) "
        "up = Conv<strides=[2,2]>(x, k) "
        "wide = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x) twice = Resize(wide, , two)"
    )
    if size > 16:  # A smaller scan is padded with zeros, which would win.
        body += " top = MaxPool<kernel_shape=[4,4], strides=[4,4], ceil_mode=1>(x)"
    names = ["y", "z", "up", "twice", *(["top"] if size > 16 else [])]
    signature = f"(float[1,1,h,w] x) => ({', '.join(names)})"
    path = save(tmp_path / "n.onnx", signature, body, k=(1, 1, 1, 1), two=np.float32([1, 1, 2, 2]))
    x = random(1, 1, size, 23)
    whole = ops.Model.load(path).run({"x": x})
    for device, src, options in (
        (None, x, {}),
        (None, ops.Tensor.from_numpy(x), {}),
        (None, dask.array.from_array(x, 1), {"lazy": True}),
        (small, x, {"memory_budget": 1}),
    ):
        for name, y in ops.Model.load(path, device).run({"x": src}, window=16, **options).items():
            assert y.shape == whole[name].shape
            if name != "twice":  # whose values depend on where in its inner stride a window starts
                np.testing.assert_allclose(np.asarray(y), whole[name], 1e-5, 1e-6)


def test_nothing_from_outside_the_scan_skews_its_last_window(tmp_path):
    norm, x = "y = InstanceNormalization(x, one, zero)", 100 + random(1, 1, 35)
    constants = {"one": np.ones(1, "f4"), "zero": np.zeros(1, "f4"), "k": np.ones((1, 1, 1), "f4")}
    alone = save(tmp_path / "alone.onnx", "(float[1,1,w] x) => (y)", norm, **constants)
    body = f"{norm} z = Conv<strides=[4]>(y, k)"
    both = save(tmp_path / "both.onnx", "(float[1,1,w] x) => (y, z)", body, **constants)
    y, z = ops.Model.load(both).run({"x": x}, window=16).values()
    np.testing.assert_allclose(y[..., -3:], ops.Model.load(alone)(x, window=16)[..., -3:], 1e-4)
    np.testing.assert_allclose(z[..., -1], y[..., -3], atol=0.2)
