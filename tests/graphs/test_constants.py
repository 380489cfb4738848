"""What is worked out before a model runs: nodes on constants, and branches on shapes."""

import tracemalloc
from unittest import mock

import dask
import numpy as np
import onnx
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, save, stages_of
from tests.support import random

MIB = 2**20
SQUEEZE_IF_ONE = """
    n = Shape<end=1>(x)  is_one = Equal(n, one)
    y = If(is_one) <
        then_branch = a () => (squeezed) { squeezed = Squeeze(x, zero) },
        else_branch = b () => (same) { same = Relu(x) }
    >"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def result_of(path, body, opset=18, **constants):
    return ops.Model.load(save(path, "() => (float y)", body, opset, **constants)).run({})["y"]


def test_a_grouped_transposed_convolution_keeps_each_bias(path):
    zeros = {"x": np.zeros((1, 2, 1), "f4"), "w": np.zeros((2, 1, 1), "f4")}
    y = result_of(path, "y = ConvTranspose<group=2>(x, w, b)", b=np.float32([1, 2]), **zeros)
    assert y.ravel().tolist() == [1, 2]


def test_pooling_keeps_its_padding(path):
    body = "y = MaxPool<kernel_shape=[2], pads=[0, 1]>(x)"
    assert result_of(path, body, x=np.float32([[[0, 1, 2, 3]]])).ravel().tolist() == [1, 2, 3, 3]


def test_an_old_softmax_flattens_its_axes(path):
    y = result_of(path, "y = Softmax<axis=1>(x)", 11, x=np.zeros((2, 2, 4), "f4"))
    assert np.array_equal(y, np.full((2, 2, 4), 0.125))


def test_a_node_on_constants_runs_only_once(path):
    save(path, "(float[2, 5] x) => (y)", "s = Softmax(c)  y = Mul(x, s)", c=(2, 5))
    model = agreeing_model(path)
    with model.device.profile() as profile:
        model(random(2, 5))
    assert "Softmax" not in str(profile)


def peak_of_validating(path, **options):
    tracemalloc.start()
    try:
        return ops.Model.validate(path, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.quick
def test_dead_constants_are_freed(path):
    chain = " ".join(f"c{n + 1} = Neg(c{n})" for n in range(8))
    body = f"c0 = ConstantOfShape(size) {chain} s = ReduceSum(c8) y = Add(x, s)"
    status, peak = peak_of_validating(save(path, "(float[1] x) => (y)", body, size=[24 * MIB]))
    assert status
    assert peak < 2.5 * 96 * MIB


@pytest.mark.quick
def test_a_huge_constant_is_refused_before_it_is_made(path):
    body = "c = ConstantOfShape(size) s = ReduceSum(c) y = Add(x, s)"
    status, peak = peak_of_validating(save(path, "(float[1] x) => (y)", body, size=[575_000_000]))
    assert "2,300,000,000 bytes" in status.message
    assert "max_folded_gib" in status.message
    assert peak < 100 * MIB

    save(path, "(float[1] x) => (y)", body, size=[MIB])
    assert not ops.Model.validate(path, max_folded_gib=0.003)
    assert ops.Model.validate(path, max_folded_gib=0.005)
    with pytest.raises(ops.ValidationError, match="max_folded_gib"):
        ops.InferenceSession(path, device=mock.Mock(ops.Device), max_folded_gib=0.003)


@pytest.mark.parametrize(("batch", "stages"), [(1, []), (2, ["Activate"])])
def test_a_branch_on_a_shape_is_taken_when_planning(batch, stages, path):
    save(path, "(float[n, 3] x) => (y)", SQUEEZE_IF_ONE, one=[1], zero=[0])
    assert len(stages_of(agreeing_model(path, (batch, 3)))) == len(stages)


def test_a_model_with_branches_reaches_dasks_workers(path):
    save(path, "(float[n, 1, h, w] x) => (y)", SQUEEZE_IF_ONE, one=[0], zero=[0])
    x = random(1, 1, 8, 8)
    with dask.config.set(scheduler="synchronous"):
        result = ops.Model.load(path)(x, window=4, lazy=True).compute()
    np.testing.assert_allclose(result, np.maximum(x, 0), 1e-6)


def test_only_the_branch_that_is_taken_must_be_supported(path):
    body = SQUEEZE_IF_ONE.replace("Relu(x)", "Det(x)")
    model = ops.Model.load(save(path, "(float[n, 3] x) => (y)", body, one=[1], zero=[0]))
    assert model(random(1, 3)).shape == (3,)
    with pytest.raises(ops.ValidationError, match="Det"):
        model(random(3, 3))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (SQUEEZE_IF_ONE.replace("Shape<end=1>", "ArgMax"), "its condition depends on the data"),
        ("r = Relu(x) y = NonZero(r)", "the shape of its result depends on the data"),
        ("s = SplitToSequence(x) y = SequenceAt(s, zero)", "sequences do not run here"),
    ],
)
def test_what_depends_on_the_data_gets_advice_on_where_to_cut(body, cause, path):
    save(path, "(float[2, 3] x) => (y)", body, one=[1], zero=[0])
    assert f"{cause}. Cut the model before it" in ops.Model.validate(path).message


@pytest.mark.quick
def test_many_refusals_of_one_kind_share_a_line(path):
    kinds = ["Det", "Hardmax", "NonZero"]
    body = " ".join(f"y{n} = {kinds[n % 3]}(x)" for n in range(86))
    model = onnx.load(save(path, "(float[2, 2] x) => (y0)", body))
    model.graph.output.extend(onnx.ValueInfoProto(name=f"y{n}") for n in range(1, 86))
    heading, *lines = ops.Model.validate(model).message.splitlines()
    assert heading == "Model: 86 nodes are not supported:"
    assert len(lines) == 3
