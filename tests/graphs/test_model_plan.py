"""What a graph becomes: the same numbers as ONNX Runtime's, from few calls and little memory."""

import gc
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, memory_over_live_set, onnx_runtime, save, stages_of
from tests.support import random, spying_on
from wgpu_ops.onnx.tracing import Tracer

IMAGE = "(float[2,4,6,5] x) => (float y)"
CONV = "Conv<pads=[1,1,1,1]>"
POSITIVE = np.float32([0.5, 1, 2, 3])
CONSTANTS = {
    "w": (4, 4, 3, 3),
    "grouped": (4, 2, 2, 2),
    "b": (4,),
    "m": (4,),
    "v": POSITIVE,
    "c": POSITIVE.reshape(4, 1, 1),
    "row": (5,),
    "dense": (4, 4),
    "zero": np.float32(0),
    "six": np.float32(6),
    "two": POSITIVE[:2],
    "slope": POSITIVE[:1],
    "space": [2, 3],
    "groups": [0, 2, -1],
    "margins": [0, 0, 1, 2, 0, 0, 0, 1],
    "nothing": [0] * 8,
    "crops": [0, 0, -2, 3, 0, 0, 3, -1],
}
IN, OUT, CONV2D = "Permute", "Permute", "DirectConv2d"


def model_of(tmp_path, body, signature=IMAGE, **more):
    words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    signature = signature.replace("(float y)", "(float[] y)")
    return agreeing_model(save(tmp_path / "model.onnx", signature, body, **used, **more))


@pytest.mark.parametrize(
    ("body", "stages"),
    [
        (
            f"a = {CONV}(x, w) n = BatchNormalization(a, m, b, b, v) y = Clip(n, zero, six)",
            [CONV2D],
        ),
        (f"a = {CONV}(x, w, b) s = Mul(c, a) t = Sub(s, c) u = Div(t, c) y = Tanh(u)", [CONV2D]),
        (
            "a = ConvTranspose<group=2, strides=[2,1]>(x, grouped) "
            "y = BatchNormalization(a, m, b, b, v)",
            ["ConvTranspose2d"],
        ),
        (f"p = Pad(x, margins) q = Pad(p, nothing) y = {CONV}(q, w)", [CONV2D]),
        (f"p = Pad(x, margins, six) y = {CONV}(p, w)", None),
        (f"a = {CONV}(x, w) d = {CONV}(a, w, b) s = Add(x, d) y = Relu(s)", [CONV2D, CONV2D]),
        (f"a = {CONV}(x, w) s = Add(a, x) y = Mul(s, c)", [CONV2D]),
        (f"a = {CONV}(x, w) r = Relu(a) y = Add(r, a)", [CONV2D]),
        (f"a = {CONV}(x, w) r = Relu(a) y = Add(r, x)", [CONV2D]),
        (f"a = {CONV}(x, w) y = Add(a, a)", [CONV2D]),
        (f"a = {CONV}(x, w) y = Mul(a, row)", [CONV2D, "Arithmetic"]),
        (f"a = {CONV}(x, w) y = Sub(c, a)", [CONV2D]),
        (
            "g = Reshape(x, groups) n = InstanceNormalization(g, two, two) s = Shape(x) "
            "r = Reshape(n, s) t = Mul(r, c) u = Add(t, c) y = PRelu(u, slope)",
            ["GroupNorm"],
        ),
        (
            f"a = {CONV}(x, w) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a) "
            "j = Concat<axis=1>(a, p) y = Softmax<axis=1>(j)",
            [CONV2D, "Pool2d", "Cat", "Softmax"],
        ),
    ],
)
def test_fuses_what_it_may_and_stays_channels_last(body, stages, tmp_path):
    expected = ["Pad", IN, CONV2D, OUT] if stages is None else [IN, *stages, OUT]
    assert stages_of(model_of(tmp_path, body)) == expected


@pytest.mark.parametrize(
    ("axis", "scale", "shift"),
    [
        (-1, (5,), None),
        (2, (6, 5), (6, 5)),
        (1, (4, 6, 5), (4, 6, 5)),
        (1, (4, 1, 1), (5,)),
        (0, (), (2, 1, 6, 1)),
    ],
)
def test_a_layer_norm_stays_channels_last(axis, scale, shift, tmp_path):
    affine = {"scale": scale} | ({"shift": shift} if shift else {})
    norm = f"LayerNormalization<axis={axis}, epsilon=0.1>(a, {', '.join(affine)})"
    model = model_of(tmp_path, f"a = {CONV}(x, w) y = {norm}", **affine)
    assert stages_of(model) == [IN, CONV2D, "LayerNorm", OUT]
    x = random(2, 4, 6, 5)
    half = ops.Model.load(tmp_path / "model.onnx", precision="float16")
    np.testing.assert_allclose(half(x), model(x), atol=2e-2)


def test_a_layer_norm_takes_a_computed_scale(tmp_path):
    model_of(tmp_path, f'a = {CONV}(x, w) y = LayerNormalization<axis=1>(x, a, "")')


def test_a_classifier_head_needs_no_copy(tmp_path):
    body = (
        f"a = {CONV}(x, w) p = ReduceMean(a, space) f = Flatten(p) "
        "g = Gemm<transB=1, alpha=2.0, beta=0.5>(f, dense, b) y = Relu(g)"
    )
    assert stages_of(model_of(tmp_path, body)) == [IN, CONV2D, "Mean", "Linear"]


def test_channels_last_models_need_no_copy(tmp_path):
    body = f"t = Transpose<perm=[0,3,1,2]>(x) a = {CONV}(t, w) y = Transpose<perm=[0,2,3,1]>(a)"
    assert stages_of(model_of(tmp_path, body, "(float[1,6,5,4] x) => (float y)")) == [CONV2D]


@pytest.mark.parametrize(
    "tail",
    [
        "y = Flatten(a)",
        'y = Pad<mode="reflect">(a, crops)',
        "y = Pad(a, crops, six)",
        "p, q = Split<axis=1, num_outputs=2>(a) y = Concat<axis=-1>(q, p)",
        "y = ReduceMax<keepdims=0>(a, space)",
        "y = MatMul(a, row)",
        "t = Transpose<perm=[3,1,0,2]>(a) y = Softmax<axis=2>(t)",
        "i = ArgMax<axis=2, keepdims=0>(a) y = Cast<to=1>(i)",
        "g = GlobalAveragePool(a) s = HardSigmoid(g) y = Mul(a, s)",
        "r = Reshape(a, groups) y = AveragePool<kernel_shape=[3], strides=[2]>(r)",
    ],
)
def test_nodes_after_a_convolution_mind_its_layout(tail, tmp_path):
    model_of(tmp_path, f"a = {CONV}(x, w) {tail}")


def test_sizes_are_folded_and_strides_may_differ(tmp_path):
    path = save(
        tmp_path / "model.onnx",
        "(float[n,2,d,h,w] x) => (float[] y)",
        "a = Conv<strides=[1,2,2], pads=[1,1,1,1,1,1]>(x, k) s = Shape(x) "
        'y = Resize<mode="linear">(a, , , s)',
        k=(2, 2, 3, 3, 3),
    )
    for shape in (1, 2, 4, 9, 8), (2, 2, 3, 5, 6):
        assert stages_of(agreeing_model(path, shape)) == [IN, "DirectConv3d", "Resample", OUT]


def test_old_opsets_have_attributes_for_parameters(tmp_path):
    body = (
        "p = Pad<pads=[0,0,1,0,0,0,0,2], value=1.0>(x) c = Clip<min=-1.0>(p) "
        "s = Slice<starts=[1], ends=[3], axes=[1]>(c) y = Softmax<axis=2>(s)"
    )
    agreeing_model(save(tmp_path / "model.onnx", IMAGE.replace("t y", "t[] y"), body, opset=9))


@pytest.mark.parametrize(
    "node",
    [
        "Squeeze<axes=[0]>(k)",
        "Unsqueeze<axes=[3,0]>(k)",
        "Clip<min=0.0>(k)",
        "ReduceSum<axes=[2]>(k)",
        "Slice<starts=[1], ends=[2], axes=[1]>(k)",
        "Pad<pads=[1,0,0,0,0,0], value=2.0>(k)",
    ],
)
def test_constants_are_folded_as_their_opset_means(node, tmp_path):
    signature, body = "(float[2,2] x) => (float[] y)", f"c = {node} y = Add(x, c)"
    agreeing_model(save(tmp_path / "model.onnx", signature, body, opset=9, k=(1, 2, 1)))


def test_any_axes_can_be_resized(tmp_path):
    scales = np.float32([2, 1.5, 0.5, 2])
    path = save(
        tmp_path / "model.onnx", IMAGE.replace("t y", "t[] y"), "y = Resize(x, , s)", s=scales
    )
    agreeing_model(path)


def test_a_residual_joins_a_split_reduction(tmp_path):
    limits = {"max-loop-iterations": 64, "max-storage-buffer-binding-size": 1024}
    path = save(
        tmp_path / "model.onnx",
        "(float[2,5,9,8] x) => (float[] y)",
        f"a = {CONV}(x, w, b) s = Add(a, x) y = Relu(s)",
        w=(5, 5, 3, 3),
        b=(5,),
    )
    assert stages_of(agreeing_model(path, device=ops.Device(limits=limits))) == [IN, CONV2D, OUT]


def test_a_quantised_layer_with_signed_weights_is_within_one_level(tmp_path):
    path = save(
        tmp_path / "model.onnx",
        "(float[1,4,8,8] x) => (float[] y)",
        "q = QuantizeLinear(x, xs, xz) "
        "a = QLinearConv<pads=[1,1,1,1]>(q, xs, xz, w, ws, wz, ys, xz, b) "
        "y = DequantizeLinear(a, ys, xz)",
        xs=np.float32(0.03),
        xz=np.uint8(120),
        w=(random(3, 4, 3, 3) * 30).astype("i1"),
        ws=np.float32([0.01, 0.02, 0.005]),
        wz=np.zeros(3, "i1"),
        ys=np.float32(0.125),
        b=np.int32([100, -2000, 0]),
    )
    x = random(1, 4, 8, 8)
    (expected,) = onnx_runtime(path, {"x": x})
    assert expected.std() > 1
    np.testing.assert_array_equal(ops.Model.load(path)(x), expected)


def test_small_tensors_share_the_buffer_of_a_large_one(tmp_path):
    branches = " ".join(f"b{n} = Conv(s, k{n})" for n in range(4))
    body = (
        f"wide = Conv(x, out) s = Conv(wide, back) {branches} "
        "p = Mul(b0, b1) q = ScatterND(b2, where, b3) r = Max(p, q) y = Min(r, s)"
    )
    filters = {f"k{n}": (4, 4, 1, 1) for n in range(4)}
    shapes = {"out": (40, 4, 1, 1), "back": (4, 40, 1, 1), "where": [[1], [0]], **filters}
    model = model_of(tmp_path, body, **shapes)
    assert any(any(arena.offsets.values()) for arena in model._runner.plans.latest.layout.arenas)
    assert memory_over_live_set(model) <= 1.25


@pytest.fixture
def chain(tmp_path):
    layers = " ".join(f"x{n + 1} = {CONV}(x{n}, w)" for n in range(8))
    signature = "(float[1,8,h,w] x0) => (float[] x8)"
    return save(tmp_path / "chain.onnx", signature, layers, w=random(8, 8, 3, 3) / 8)


def test_memory_is_reused_and_only_the_latest_shape_keeps_any(chain):
    device = ops.Device()
    model, pool = ops.Model.load(chain, device), device._manager.pool
    for side in 128, 120:
        model(x := random(1, 8, side, side))
    gc.collect()
    device.synchronize()
    assert pool.peak_lent_bytes <= 1.25 * 2 * random(1, 8, 128, 128).nbytes
    assert pool.lent_bytes <= 1.25 * 2 * x.nbytes


def test_a_second_run_plans_nothing_and_reads_back_once(chain):
    model = ops.Model.load(chain)
    first = model(x := random(1, 8, 9, 9))
    model(random(1, 8, 5, 5))
    with (
        mock.patch.object(Tracer, "lower", autospec=True, side_effect=Tracer.lower) as traced,
        spying_on("create_pipeline") as compiled,
        spying_on("submit") as submitted,
    ):
        assert np.array_equal(model(x), first)
    assert traced.call_count == 0
    assert compiled.call_count == 0
    assert submitted.call_count <= 3


def test_a_repeated_run_on_tensors_follows_their_shapes_and_types(tmp_path):
    body = "y = Gather(x, at)"
    model = ops.Model.load(save(tmp_path / "net.onnx", "(float[n] x, int32[1] at) => (y)", body))

    def run(x, at):
        inputs = {"x": ops.Tensor.from_numpy(x), "at": ops.Tensor.from_numpy(np.int32([at]))}
        return model.run(inputs, on_device=True)["y"]

    first, second = run(np.float32([1, 2]), -1), run(np.float32([3, 4]), -1)
    faulty, longer = run(np.float32([3, 4]), 2), run(np.float32([5, 6, 7]), -1)
    assert [each.numpy().item() for each in (first, second, longer)] == [2, 4, 7]
    with pytest.raises(ops.ValidationError, match="out of range"):
        faulty.numpy()
    with pytest.raises(ops.ValidationError, match="expected float32"):
        run(np.int32([5, 6, 7]), 0)
