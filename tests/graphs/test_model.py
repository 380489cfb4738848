"""`Model` as its users meet it: its interface and its errors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, onnx_runtime, save
from tests.reference import relative_error
from tests.support import random, run_python

CONV = "Conv<pads=[1,1,1,1]>"


@pytest.fixture
def path(tmp_path):
    signature = "(float[n,2,h,w] x) => (float[n,3,h,w] y)"
    return save(tmp_path / "net.onnx", signature, f"y = {CONV}(x, k)", k=(3, 2, 3, 3))


def test_describes_itself_and_keeps_the_order_of_outputs(tmp_path):
    signature = "(float[batch,3] x, float[3] d) => (float[batch,3] z, int64[batch,1] a, int64[2] s)"
    body = "z = Add(x, d) a = ArgMax<axis=1>(z) s = Shape(x)"
    model = agreeing_model(save(tmp_path / "net.onnx", signature, body), (5, 3), (3,))
    described = [
        (spec.name, spec.shape, spec.dtype) for spec in (model.inputs[0], model.outputs[1])
    ]
    assert described == [("x", ("batch", 3), "float32"), ("a", ("batch", 1), "int64")]
    assert list(model.run({"d": [1, 2, 3], "x": [[0, 0, 0]]})) == ["z", "a", "s"]
    with pytest.raises(ops.ValidationError, match=r"call run\(\)"):
        model(random(5, 3))


def test_takes_arrays_as_they_come(path):
    model, x = ops.Model.load(path), random(2, 2, 5, 6)
    expected = model(x)
    for same in np.asfortranarray(x), x.astype(">f4"), x.tolist(), ops.Tensor.from_numpy(x):
        assert np.array_equal(model(same), expected)
    assert model(x[:0]).shape == (0, 3, 5, 6)


def test_float16_precision_keeps_the_types_of_the_file(path):
    x = random(1, 2, 9, 9)
    actual, (expected,) = ops.Model.load(path, precision="float16")(x), onnx_runtime(path, {"x": x})
    assert actual.dtype == np.float32
    assert 1e-5 < relative_error(actual, expected) < 1e-3


def test_a_small_factor_survives_float16(tmp_path):
    path = save(
        tmp_path / "n.onnx", "(float[1] x) => (float[] y)", "y = Mul(k, x)", k=np.float32(1e-8)
    )
    assert ops.Model.load(path, precision="float16")([60000]) == pytest.approx([6e-4], 1e-3)


def test_a_layer_norms_constants_survive_float16(tmp_path):
    signature, body = "(float[2] x) => (float[2] y)", "y = LayerNormalization(x, k, b)"
    constants = {"k": np.float32([1e5]), "b": np.float32([100_001, -99_998])}
    model = ops.Model.load(save(tmp_path / "m.onnx", signature, body, **constants), None, "float16")
    assert model([-1024, 1024]) == pytest.approx([1, 2], abs=0.05)


@pytest.mark.parametrize(
    ("body", "scale", "cause"),
    [
        ("a, y = LayerNormalization(x, k)", (3,), "only its first output"),
        ("y = LayerNormalization(x, k)", (2,), r"weight \(2,\) does not broadcast to \(2, 3\)"),
        ("y = LayerNormalization(x, k)", (1, 2, 3), "does not broadcast"),
        ("y = LayerNormalization<axis=2>(x, k)", (3,), "no axis 2"),
    ],
)
def test_bad_layer_norms_name_their_cause(body, scale, cause, tmp_path):
    path = save(tmp_path / "m.onnx", "(float[2,3] x) => (float[] y)", body, k=scale)
    with pytest.raises(ops.ValidationError, match=cause):
        ops.Model.load(path)(random(2, 3))


def test_threads_share_a_model(path):
    model, images = ops.Model.load(path), [random(1, 2, 4 + n % 3, 5, seed=n) for n in range(24)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model, images))
    assert all(map(np.array_equal, results, map(model, images)))


def test_is_profiled(path):
    model, x = ops.Model.load(path), random(1, 2, 9, 9)
    with model.device.profile() as profile:
        profiled = model(x)
    assert [run.name for run in profile.operators] == ["Permute", "DirectConv2d", "Permute"]
    assert np.array_equal(profiled, model(x))


@pytest.mark.quick
def test_validate_lists_every_unsupported_node_without_a_device(tmp_path):
    body = """
        a = Det(x)
        b = vendor.Magic(a)
        c = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , scales)
        d, mask = Dropout(x)
        e = Conv(x, k)
        top = ArgMax<keepdims=0>(x)
        f = Reshape(x, top)
    """
    signature = "(float[1,2,4,4] x) => (float[] b, float[] c, bool[] mask, float[] e, float[] f)"
    path = save(tmp_path / "net.onnx", signature, body, scales=np.ones(4, "f4"), k=(3, 5, 1, 1))
    program = "import sys, wgpu_ops as ops; print(ops.Model.validate(sys.argv[1]).message)"
    head, *lines = run_python("-c", program, path, VK_DRIVER_FILES="none").stdout.splitlines()
    assert head == "Model: 6 nodes are not supported:"
    causes = ["Det", "vendor.Magic", "tf_crop", "first output", "2 channels", "depends on the data"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))
    with pytest.raises(ops.ValidationError, match="6 nodes"):
        ops.Model.load(path)


@pytest.mark.quick
def test_a_file_cut_short_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole) - 20, 7):
        path.write_bytes(whole[:length])
        assert "cut short" in ops.Model.validate(path).message
    assert "No such file" in ops.Model.validate(path.with_name("none.onnx")).message
    assert "expected that of an ONNX file" in ops.Model.validate(None).message


def test_external_weights_must_be_there_and_whole(path):
    onnx.save(
        onnx.load(path),
        path,
        save_as_external_data=True,
        location="net.onnx.data",
        size_threshold=0,
    )
    agreeing_model(path, (1, 2, 4, 4))
    weights = path.with_name("net.onnx.data")
    weights.write_bytes(weights.read_bytes()[:-4])
    assert "external weights" in ops.Model.validate(path).message
    weights.unlink()
    assert "external weights" in ops.Model.validate(path).message


IMAGE = random(1, 2, 8, 8)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (IMAGE, {}, "expected a dict with 'x'"),
        ({}, {}, "'x' is missing"),
        ({"input": IMAGE}, {}, "no input 'input'; the model has 'x'"),
        ({"x": IMAGE[0]}, {}, r"shape \(2, 8, 8\); expected \('n', 2, 'h', 'w'\)"),
        ({"x": IMAGE.astype("f8")}, {}, r"astype\('float32'\)"),
        ({"x": IMAGE}, {"argmax": 1}, "argmax is 1"),
        ({"x": IMAGE}, {"out": IMAGE}, "expected a dict with some of 'y'"),
        ({"x": IMAGE}, {"out": {"y": IMAGE}}, r"but the result is float32 of shape \(1, 3, 8, 8\)"),
        ({"x": IMAGE}, {"lazy": True, "on_device": True}, "nothing runs yet"),
    ],
)
def test_bad_inputs_name_their_cause(path, inputs, options, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        ops.Model.load(path).run(inputs, **options)


def test_a_scan_that_is_too_large_suggests_windows(path):
    model = ops.Model.load(path, ops.Device(limits={"max-buffer-size": 2**14}))
    with pytest.raises(ops.ValidationError, match=r"max-buffer-size.*window="):
        model(random(1, 2, 40, 40))
    assert model(random(1, 2, 40, 40), window=16).shape == (1, 3, 40, 40)


@pytest.mark.parametrize("side", [4, 40])
@pytest.mark.parametrize("are_given", [False, True])
def test_weights_that_are_too_large_get_advice_that_helps(side, are_given, tmp_path):
    inputs = {"x": random(1, 48, side, side), "k": random(128, 48, 1, 1)}
    constants = {} if are_given else {"k": inputs.pop("k")}
    signature = f"(float[1,48,h,w] x{', float[128,48,1,1] k' if are_given else ''}) => (float[] y)"
    path = save(tmp_path / "net.onnx", signature, "y = Conv(x, k)", **constants)
    device = ops.Device(limits={"max-buffer-size": 2**14})
    with pytest.raises(ops.ValidationError, match=r"has weights of 24,576 .*'float16'") as caught:
        ops.Model.load(path, device).run(inputs)
    assert "window" not in str(caught.value)
    if not are_given:
        assert ops.Model.load(path, device, "float16").run(inputs, window=4)["y"].shape[1] == 128


def test_an_output_may_be_a_constant_that_a_node_passes_on(tmp_path):
    signature, body = "(float[1] x) => (float[] y, float[] z)", "y = Dropout(k) z = Relu(x)"
    agreeing_model(save(tmp_path / "net.onnx", signature, body, k=np.float32([1, 2, 3])))


@pytest.mark.parametrize("join", ["Concat<axis=1>", "Add"])
def test_a_skip_connection_that_misfits_is_named_in_the_graphs_axes(join, tmp_path):
    body = f"""low = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        up = ConvTranspose<strides=[2,2]>(low, k) y = {join}(x, up)"""
    path = save(tmp_path / "u.onnx", "(float[1,2,h,w] x) => (float[] y)", body, k=(2, 2, 2, 2))
    with pytest.raises(ops.ValidationError, match=r"\(1, 2, 9, 8\) and \(1, 2, 8, 8\).*window="):
        ops.Model.load(path)(random(1, 2, 9, 8))


def test_the_library_works_without_onnx(path):
    program = """
import sys
sys.modules["onnx"] = None
import wgpu_ops as ops
assert ops.add(1, 2) == 3
ops.Model.load(sys.argv[1])
"""
    assert "wgpu-ops[onnx]" in run_python("-c", program, path).stderr
