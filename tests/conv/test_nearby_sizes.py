"""A model of free size shares kernels among nearby sizes, and its bits follow from its size."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import onnx_runtime, save
from tests.support import assert_same_bits, noting_shaders, planning_as_a_gpu, random
from wgpu_ops.conv.check import check_conv3d
from wgpu_ops.conv.tuning.choose import choose_kernel
from wgpu_ops.conv.tuning.nearby import kernel_for_nearby_sizes
from wgpu_ops.core.plan import Target

NEARBY = (8, 8, 8), (6, 10, 12), (12, 8, 6), (4, 12, 14)


def layer(size, channels=128):
    shapes = {"src": (1, *size, channels), "weights": (3, 3, 3, channels, channels)}
    infos = {name: ops.TensorInfo(shape, "f4") for name, shape in shapes.items()}
    return check_conv3d(infos, ops.ConvInfo(padding=1, fast_math=True))


@pytest.mark.quick
def test_nearby_sizes_get_the_kernel_of_the_round_one():
    own = [choose_kernel(layer(size), Target()) for size in NEARBY]
    assert len(set(own)) > 1
    assert {kernel_for_nearby_sizes(layer(size), Target()) for size in NEARBY} == {own[0]}


@pytest.mark.quick
def test_a_thin_volume_gets_its_own_kernel():
    assert kernel_for_nearby_sizes(layer((2, 2, 8192)), Target()) is None


def network(tmp_path, shape):
    body = """a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)
              y = ConvTranspose<strides=[2,2]>(a, v)"""
    weights = {"w": (64, 64, 3, 3), "v": (64, 8, 3, 3)}
    return save(tmp_path / "net.onnx", f"(float[{shape}] x) => (y)", body, **weights)


def test_the_bits_do_not_depend_on_earlier_sizes(tmp_path):
    path = network(tmp_path, "1,64,h,w")
    first, second = random(1, 64, 32, 32), random(1, 64, 27, 43)
    with planning_as_a_gpu() as device, planning_as_a_gpu() as fresh:
        model = ops.Model.load(path, device)
        with noting_shaders() as before:
            model(first)
        with noting_shaders() as after:
            result = model(second)
        assert_same_bits(result, ops.Model.load(path, fresh)(second))
    assert set(after) == set(before)
    np.testing.assert_allclose(result, *onnx_runtime(path, {"x": second}), atol=1e-5 * result.max())


@pytest.mark.parametrize(("shape", "is_free"), [("n,64,9,9", False), ("1,64,h,9", True)])
def test_only_a_free_size_shares_kernels(tmp_path, monkeypatch, shape, is_free):
    asked = []
    monkeypatch.setattr("wgpu_ops.conv.op.kernel_for_nearby_sizes", lambda *x: asked.append(x))
    ops.Model.load(network(tmp_path, shape))(random(1, 64, 9, 9))
    assert bool(asked) == is_free
