"""A model's weights go to the device once, however many sizes it runs at."""

import gc

import numpy as np
import pytest

import wgpu_ops as ops
from tests.layer_cases import assert_close
from tests.onnx_graphs import onnx_runtime, save
from tests.support import random

SIDES = 9, 10, 11, 12
WEIGHTS = random(64, 64, 3, 3) / 8


def check_sizes(path, shapes, model):
    for shape in shapes:
        (expected,) = onnx_runtime(path, {"x": (x := random(*shape))})
        assert_close(model(x), expected, "float32")


@pytest.mark.parametrize(
    ("body", "weights"),
    [("y = Conv(x, k)", WEIGHTS), ("t = Transpose<perm=[0,2,3,1]>(x) y = MatMul(t, k)", (64, 576))],
)
def test_the_plans_of_several_sizes_hold_one_copy(tmp_path, body, weights):
    path = save(tmp_path / "net.onnx", "(float[1,64,h,w] x) => (float[] y)", body, k=weights)
    with ops.Device() as device:
        model, pool, held = ops.Model.load(path, device), device._manager.pool, []
        for side in SIDES:
            check_sizes(path, [(1, 64, side, side)], model)
            model._runner.plans.latest.release()
            gc.collect()
            device.synchronize()
            held.append(pool.lent_bytes)
    assert held[0] >= WEIGHTS.nbytes
    assert held[-1] - held[0] < WEIGHTS.nbytes / 2


def test_one_constant_may_be_packed_in_several_ways_and_read_as_it_is(tmp_path):
    body = """
        a = Conv<pads=[1,1,1,1]>(x, k)
        b = ConvTranspose<pads=[1,1,1,1]>(a, k)
        t = Transpose<perm=[1,0,3,2]>(k)
        c = Conv<pads=[1,1,1,1]>(b, t)
        d = Conv<strides=[2,2]>(c, k)
        e = GlobalAveragePool(d)
        y = Add(e, k)
    """
    path = save(tmp_path / "net.onnx", "(float[1,8,h,w] x) => (float[] y)", body, k=(8, 8, 3, 3))
    check_sizes(path, [(1, 8, n, n) for n in (5, 40, 7, 64, 9, 5)], ops.Model.load(path))


def test_a_constant_that_follows_the_size_is_not_shared(tmp_path):
    body = """
        size = Shape(x) last = Add(size, one)
        head = Slice(k, zero, size) tail = Slice(k, one, last)
        sum = Add(x, head) y = Mul(sum, tail)
    """
    path = save(
        tmp_path / "net.onnx", "(float[n] x) => (float[] y)", body, k=(20,), zero=[0], one=[1]
    )
    check_sizes(path, [(n,) for n in (*SIDES, 3, 9)], ops.Model.load(path))


def test_an_input_that_is_read_on_the_host_may_change_in_place(tmp_path):
    signature = "(float[1,1,2] x, float[3] scales) => (float[] y)"
    body = """
        wide = Resize(x, "", scales)
        column = Unsqueeze(scales, axes) y = Mul(wide, column)
    """
    path = save(tmp_path / "net.onnx", signature, body, axes=[1])
    model, inputs = ops.Model.load(path), {"x": random(1, 1, 2), "scales": np.ones(3, "f")}
    for inputs["scales"][2] in 2, 3:
        assert_close(model.run(inputs)["y"], onnx_runtime(path, inputs)[0], "float32")
