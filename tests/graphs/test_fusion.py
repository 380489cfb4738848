"""Chains and diamonds of elementwise nodes take few dispatches, and are right."""

from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import ALL_FAMILIES, FAMILIES
from tests.onnx_graphs import agreeing_model, onnx_runtime, save, stages_of
from tests.reference import relative_error
from tests.support import assert_keeps_limits, random
from wgpu_backend.limits import Limits
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.graph.passes import fused
from wgpu_ops.onnx.options import LoadOptions
from wgpu_ops.onnx.reader import read_graph
from wgpu_ops.onnx.tracing import Tracer

IMAGE = "(float[2,8,6,5] x) => (float[] y)"
CONV = "a = Conv<pads=[1,1,1,1]>(x, w, b)"
UP = "h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) a = ConvTranspose<strides=[2,2]>(h, up, b)"
CONSTANTS = {
    "w": (8, 8, 3, 3),
    "up": (8, 8, 2, 2),
    "b": (8,),
    "c": (8, 1, 1),
    "d": (8, 1, 1),
    "row": (5,),
    "dense": (5, 5),
    "half": np.float32(0.5),
    "flat": [2, -1],
}
# Reads a list, a tensor like its result, a number and, twice, the result.
EPILOGUE = "s = Sigmoid(a) t = Mul(a, s) u = Mul(t, c) v = Sub(x, u) z = Max(v, d) y = Add(z, half)"

FUSED = [
    ("a = Add(x, row) s = Mul(a, c) t = Sub(s, half) y = Tanh(t)", ["Arithmetic"]),
    ("s = Sigmoid(x) y = Mul(x, s)", ["Activate"]),
    ("a = Abs(x) s = Sqrt(a) t = Tanh(a) u = Mul(s, t) y = Sub(u, a)", ["Arithmetic"]),
    ("a = Relu(x) r = Reshape(a, flat) y = Mul(r, half)", ["Activate"]),
    (f"{CONV} s = Sigmoid(a) y = Mul(a, s)", ["DirectConv2d"]),
    (f"{CONV} {EPILOGUE}", ["DirectConv2d"]),
    (
        f"{CONV} e = Conv<pads=[1,1,1,1]>(x, w) s = Relu(a) t = Relu(e) y = Mul(s, t)",
        ["DirectConv2d"] * 2,
    ),
    ("a = InstanceNormalization(x, b, b) s = Add(a, x) y = LeakyRelu(s)", ["InstanceNorm"]),
    ("a = MatMul(x, dense) s = Tanh(a) t = Mul(s, row) y = Add(t, x)", ["MatMul"]),
    ("t = Transpose<perm=[0,1,3,2]>(x) a = MatMul(x, t) y = Relu(a)", ["MatMul"]),
    # What is broadcast would be computed many times, and an epilogue reads only rows of channels.
    ("m = GlobalAveragePool(x) s = Sigmoid(m) y = Mul(x, s)", ["Mean", "Activate", "Arithmetic"]),
    (f"{CONV} s = Relu(a) y = Mul(s, row)", ["DirectConv2d", "Arithmetic"]),
    ("t = Transpose<perm=[0,1,3,2]>(x) a = MatMul(t, x) y = Mul(a, row)", ["MatMul", "Arithmetic"]),
    ("a = Relu(x) s = Softmax(a) y = Add(s, a)", ["Activate", "Softmax", "Arithmetic"]),
]


def saved(tmp_path, body, signature=IMAGE, **more):
    words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return save(tmp_path / "model.onnx", signature, body, **used | more)


def nodes_of(path, limits=Limits()):  # noqa: B008 (it is frozen)
    onnx_graph = read_graph(path)
    graph = Tracer(onnx_graph, LoadOptions()).trace(
        {spec.name: spec.shape for spec in onnx_graph.inputs}, {}
    )
    return [node.op for node in fused(graph, limits).nodes if node.op.name != "Permute"]


@pytest.mark.quick
@pytest.mark.parametrize(("body", "names"), FUSED)
def test_what_is_merged(body, names, tmp_path):
    assert [op.name for op in nodes_of(saved(tmp_path, body))] == names


@pytest.mark.parametrize("body", [body for body, _ in FUSED])
def test_merged_nodes_agree_with_onnx_runtime(body, tmp_path):
    agreeing_model(saved(tmp_path, body))


@pytest.mark.driver
@pytest.mark.parametrize(
    "kernel", [*ALL_FAMILIES, Winograd(FAMILIES[2]), SplitK(FAMILIES[2], 2)], ids=str
)
def test_an_epilogue_in_every_kernel(kernel, tmp_path):
    with mock.patch("wgpu_ops.conv.op.choose_kernel", return_value=kernel):
        agreeing_model(saved(tmp_path, f"{CONV} {EPILOGUE}"), device=ops.Device(), fast_math=True)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(
    ("head", "channels"),
    [
        (CONV, 8),
        (CONV, 7),
        (
            UP,
            8,
        ),
    ],
)
def test_an_epilogue_in_pieces(head, channels, precision, tmp_path):
    limits = {"max-loop-iterations": 64, "max-storage-buffer-binding-size": 1024}
    device = ops.Device(limits={**limits, "max-storage-buffers-per-shader-stage": 8})
    lists = {"b": (channels,), "c": (channels, 1, 1), "d": (channels, 1, 1)}
    weights = {"w": (channels, channels, 3, 3)} if head == CONV else {}
    signature = f"(float[2,{channels},6,10] x) => (float[] y)"
    path = saved(
        tmp_path,
        f"{head} {EPILOGUE} ".replace("y =", "e =") + "y = Softmax(e)",
        signature,
        **lists,
        **weights,
    )
    model, x = ops.Model.load(path, device, precision), random(2, channels, 6, 10)
    (expected,) = onnx_runtime(path, {"x": x})
    assert relative_error(model(x), expected) <= (1e-5 if precision == "float32" else 5e-3)
    assert not {"Activate", "Arithmetic"} & set(stages_of(model))
    for node in model._runner.plans.latest.nodes:
        assert_keeps_limits(node.instance.program.plan, device._manager.limits)


@pytest.mark.quick
def test_a_sum_of_convolutions_holds_one_at_a_time(tmp_path):
    body = " ".join(f"c{n} = Conv(x, w) s{n + 1} = Add(s{n}, c{n})" for n in range(8))
    convolutions = nodes_of(saved(tmp_path, f"s0 = Conv(x, w) {body} y = Relu(s8)"))
    assert [len(op.operands) for op in convolutions] == [0] + [1] * 8


def test_a_last_activation_comes_before_the_rounding_to_float16(tmp_path):
    signature, k = "(float[1,1,1,1] x) => (float[] y)", np.float32([[[[300]]]])
    path = saved(tmp_path, "a = Conv(x, k) y = LeakyRelu(a)", signature, k=k)
    assert ops.Model.load(path, precision="float16")([[[[-1000]]]]).item() == -3000


@pytest.mark.driver
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(x, k) y = Sub(a, k)", [0, 2, -2, 2**30, np.inf]),
        ("a = Add(x, k) n = Neg(k) y = Add(a, n)", [0, 2, -2, 2**30, np.inf]),
        ("y = Sub(x, x)", [0, 0, 0, 0, np.nan]),
        ("s = Relu(x) t = Relu(x) y = Sub(s, t)", [0, 0, 0, 0, np.nan]),
        ("a = Add(x, half) e = Sub(a, x) y = Mul(e, x)", [0.125, 0.875, -1.125, 0, np.nan]),
    ],
)
def test_no_compiler_cancels_what_merged_nodes_would_round(body, expected, tmp_path):
    signature, k = "(float[5] x) => (float[] y)", np.float32(1.5 * 2**23)
    model = ops.Model.load(saved(tmp_path, body, signature, k=k))
    np.testing.assert_array_equal(model([0.25, 1.75, -2.25, 2**30, np.inf]), expected)
    assert len(stages_of(model)) == 1


def long_sum(tmp_path, head, terms):
    """Adds so many different tensors to what `head` makes."""
    body = " ".join(f"s{n + 1} = Add(s{n}, k{n})" for n in range(terms))
    constants = {f"k{n}": (2, 8, 6, 5) for n in range(terms)}
    return saved(tmp_path, f"{head} s0 = Relu(a) {body} y = Tanh(s{terms})", **constants)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("head", "terms", "bindings", "inputs"),
    [
        ("a = Neg(x)", 6, 8, [7]),
        ("a = Neg(x)", 7, 8, [7, 2]),
        ("a = Neg(x)", 20, 8, [7, 7, 7, 3]),
        ("a = Neg(x)", 20, 22, [21]),
        (CONV, 3, 8, [6]),
        (CONV, 4, 8, [6, 2]),
        (CONV, 4, 9, [7]),
    ],
)
def test_a_chain_is_cut_at_the_limit_on_bindings(head, terms, bindings, inputs, tmp_path):
    limits = Limits(max_storage_buffers_per_shader_stage=bindings)
    assert [len(op.inputs) for op in nodes_of(long_sum(tmp_path, head, terms), limits)] == inputs


def test_a_cut_chain_runs_within_the_limit(tmp_path):
    device = ops.Device(limits={"max-storage-buffers-per-shader-stage": 8})
    model = agreeing_model(long_sum(tmp_path, CONV, 14), device=device)
    for node in model._runner.plans.latest.nodes:
        assert_keeps_limits(node.instance.program.plan, device._manager.limits)


@pytest.mark.quick
def test_a_very_long_chain_stays_quick_to_compile(tmp_path):
    body = " ".join(f"s{n + 1} = Tanh(s{n})" for n in range(600))
    conv, *rest = nodes_of(saved(tmp_path, f"{CONV} s0 = Relu(a) {body} y = Relu(s600)"))
    assert (len(conv.epilogue.terms), len(rest)) == (40, 3)


@pytest.mark.parametrize("seed", range(12))
def test_random_elementwise_graphs(seed, tmp_path):
    chance, values, nodes = np.random.default_rng(seed), ["a", "x"], [CONV]
    for number in range(10):
        kind = chance.choice(["Add", "Sub", "Mul", "Max", "Min", "Tanh", "Sigmoid", "Relu", "Neg"])
        operands = [chance.choice(values[-3:]), chance.choice([*values, "c", "row", "half"])]
        is_binary = kind in ("Add", "Sub", "Mul", "Max", "Min")
        arguments = chance.permutation(operands) if is_binary else operands[:1]
        nodes.append(f"v{number} = {kind}({', '.join(arguments)})")
        values.append(f"v{number}")
    nodes.append(f"y = Add(v9, a) z = Identity({chance.choice(values)})")
    agreeing_model(saved(tmp_path, " ".join(nodes), IMAGE.replace(" y)", " y, float[] z)")))
