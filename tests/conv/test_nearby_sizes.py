"""A model of free size shares kernels among nearby sizes, and its bits follow from its size."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.support import assert_same_bits, noting_shaders, planning_as_a_gpu, random
from wgpu_ops.conv.check import check_conv3d
from wgpu_ops.conv.tuning.choose import choose_kernel
from wgpu_ops.conv.tuning.nearby import kernel_for_nearby_sizes
from wgpu_ops.core.plan import Target

NEARBY = (8, 8, 8), (6, 10, 12), (12, 8, 6), (4, 12, 14)
BODY, SIZES = "y = Conv(x, w)", [(32, 32), (30, 47)]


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


def model_of(tmp_path, shape, device):
    path = save(tmp_path / "net.onnx", f"(float[{shape}] x) => (y)", BODY, w=(128, 128, 1, 1))
    return ops.Model.load(path, device)


def run(model, size):
    """Return the shaders and the result at a size."""
    with noting_shaders() as shaders:
        result = model(random(1, 128, *size))
    return set(shaders), result


def test_only_a_free_size_shares_kernels(tmp_path):
    with planning_as_a_gpu() as device:
        own = [run(model_of(tmp_path, "n,128,{},{}".format(*x), device), x) for x in SIZES]
        model = model_of(tmp_path, "1,128,h,w", device)
        shared = [run(model, size) for size in SIZES]
    assert own[0][0] != own[1][0]
    assert shared[0][0] == shared[1][0]
    np.testing.assert_allclose(shared[1][1], own[1][1], atol=1e-5 * own[1][1].max())


def test_the_bits_do_not_depend_on_earlier_sizes(tmp_path):
    with planning_as_a_gpu() as device, planning_as_a_gpu() as fresh:
        model = model_of(tmp_path, "1,128,h,w", device)
        *_, (_, result) = (run(model, size) for size in SIZES)
        assert_same_bits(result, run(model_of(tmp_path, "1,128,h,w", fresh), SIZES[1])[1])


def test_a_tuned_layer_keeps_its_own_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("WGPU_OPS_CACHE", str(tmp_path))
    monkeypatch.setattr("wgpu_ops.conv.tuning.tuner._fastest", lambda *_: "built-in")
    size = SIZES[1]
    with planning_as_a_gpu() as device:
        with ops.tune():
            own, _ = run(model_of(tmp_path, "1,128,{},{}".format(*size), device), size)
        assert run(model_of(tmp_path, "1,128,h,w", device), size)[0] == own
