"""Ops inside plans and graphs, with no file format in sight."""

from dataclasses import dataclass

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.layer_cases import assert_close
from tests.support import random, spying_on
from wgpu_ops.conv.check import check_conv2d
from wgpu_ops.core.op import Op
from wgpu_ops.core.plan import Target
from wgpu_ops.graph.builder import GraphBuilder
from wgpu_ops.graph.executable import Executable
from wgpu_ops.graph.graph import Graph, Ref
from wgpu_ops.graph.value import Value
from wgpu_ops.graph.weights import Weights
from wgpu_ops.layers.arithmetic import check_activate
from wgpu_ops.layers.matmul import check_matmul
from wgpu_ops.layers.reductions import check_softmax

MATRICES = ops.TensorInfo((8, 8), "f4")


@dataclass(frozen=True)
class Attention(Op):
    """softmax(src) @ softmax(other), so the product packs what the same run has computed."""

    def plan(self, builder):
        softmax = check_softmax({"src": MATRICES}, None)
        left, right = (builder.scratch(name, MATRICES.nbytes).name for name in ("largest", "right"))
        builder.run(softmax, dst=left)
        builder.run(softmax, src="other", dst=right)
        builder.run(check_matmul(self.inputs, None), src=left, other=right)

    def sources(self, box):
        return {}


def test_ops_run_ops_on_their_own_scratch(device):
    op = Attention({"src": MATRICES, "other": MATRICES}, MATRICES)
    for seed in 0, 2:
        src, other = random(8, 8, seed=seed), random(8, 8, seed=seed + 1)
        tensors = {"src": ops.Tensor.from_numpy(src), "other": ops.Tensor.from_numpy(other)}
        left, right = (np.exp(each) / np.exp(each).sum(-1, keepdims=True) for each in (src, other))
        assert_close(op.run(tensors, device).numpy(), left @ right, "float32")


@pytest.mark.quick
def test_only_what_comes_from_an_operand_is_packed_ahead():
    infos = {"src": MATRICES, "other": MATRICES}
    inline, ahead = Attention(infos, MATRICES), check_matmul(infos, None)
    plan = inline.plan_for(Target(is_software=True))  # A GPU's softmax needs no scratch.
    assert (plan.packing, plan.packed, plan.packed_from) == ([], {}, set())
    # The two softmaxes share their scratch.
    assert sum(name.startswith("others") for name in plan.scratch) == 1
    assert ahead.plan_for(Target()).packed_from == {"other"}


@pytest.fixture
def executable(device):
    """Convolves x with k. Its outputs are that, a ReLU of it, x itself and a constant."""
    build = GraphBuilder("float32", fast_math=False)
    x, k = (Ref.new(ops.TensorInfo(shape, "f4")) for shape in [(1, 5, 5, 3), (3, 3, 3, 4)])
    sums = build.call(check_conv2d, ops.ConvInfo(), src=x, weights=k)
    relu = Value.of(build, sums).apply(check_activate, "relu").ref
    outputs = {"sums": sums, "relu": relu, "x": x, "one": np.float32([1])}
    return Executable(Graph({"x": x, "k": k}, build.nodes, outputs), Weights(device))


def assert_outputs(outputs, x, k):
    sums = reference.convolve(x, k)
    for actual, expected in zip(outputs.values(), [sums, sums.clip(0), x, np.ones(1)], strict=True):
        assert_close(np.asarray(actual), expected, "float32")


def test_a_graph_runs_on_tensors_without_the_host(executable, device):
    arrays = [(random(1, 5, 5, 3, seed=n), random(3, 3, 3, 4, seed=n)) for n in range(3)]
    tensors = [dict(zip("xk", map(ops.Tensor.from_numpy, pair), strict=True)) for pair in arrays]
    device.synchronize()
    with spying_on("submit") as submit:
        results = [executable.run_on_device(inputs) for inputs in tensors]
    assert not submit.called
    for outputs, pair in zip(results, arrays, strict=True):
        assert all(type(each) is ops.Tensor for each in outputs.values())
        assert_outputs(outputs, *pair)


def test_arrays_and_tensors_take_turns_and_changed_weights_are_repacked(executable):
    x, k = random(1, 5, 5, 3), random(3, 3, 3, 4)
    weights = ops.Tensor.from_numpy(k)
    assert_outputs(executable.run({"x": x, "k": weights}), x, k)
    weights.write(-k)
    kept = executable.run_on_device({"x": x, "k": weights})
    assert_outputs(executable.run({"x": 2 * x, "k": 3 * k}), 2 * x, 3 * k)
    assert_outputs(kept, x, -k)
