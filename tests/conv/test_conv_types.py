"""float16, and integer images beside float32 weights."""

import itertools
import re

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import ALL_FAMILIES, FAMILIES, OTHER_TYPES, case, check
from tests.shader_variants import variants
from wgpu_ops.conv.tuning.choose import TILES
from wgpu_ops.core.templates import render

each_device = pytest.mark.parametrize("features", [None, []], ids=["shader-f16", "no features"])
PAIRS = [
    *itertools.product(ALL_FAMILIES, OTHER_TYPES),
    *zip((tile for tile in TILES if tile not in ALL_FAMILIES), itertools.cycle(OTHER_TYPES)),
]


@pytest.mark.parametrize(("tile", "each"), PAIRS, ids=[f"{t} {c}" for t, c in PAIRS])
def test_tiles_and_types(device, tile, each):
    check(each, device, tile)


@pytest.mark.driver
@pytest.mark.parametrize("tile", ALL_FAMILIES, ids=str)
def test_float16_without_the_feature(tile):
    check(OTHER_TYPES[1], ops.Device(features=[]), tile)


@pytest.mark.driver
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
@pytest.mark.parametrize("channels", [1, 4])
def test_integers_are_widened_exactly(dtype, channels):
    limits = np.iinfo(dtype)
    src = np.arange(limits.min, limits.max + 1, dtype=dtype).reshape(1, 2, -1, channels)
    dst = ops.conv2d(src, [[np.eye(channels).tolist()]])
    np.testing.assert_array_equal(dst, src.astype(np.float32), strict=True)


@pytest.mark.parametrize("dtype", ["f2", "u1"])
@pytest.mark.parametrize("shape", [(2, 6, 8, 4), (2, 5, 7, 3)], ids=["whole words", "odd"])
def test_channels_first(device, shape, dtype):
    check(case(shape, 3, shape[-1], dtype=dtype, padding=1, layout="NCHW"), device)


@pytest.mark.driver
@each_device
def test_float16_ones(features):
    device = ops.Device(features=features)
    src, weights = np.ones((1, 8, 32, 32, 1), "f2"), np.ones((3, 3, 3, 1, 8), "f2")
    dst = ops.conv3d(src, weights, padding=1, device=device)
    assert np.all(dst[0, ::7, ::31, ::31] == 8)
    assert np.all(dst[0, 1:-1, 1:-1, 1:-1] == 27)


@pytest.mark.driver
@each_device
@pytest.mark.parametrize("loops", [None, 256], ids=["one pass", "resumed"])
def test_float16_sum_does_not_stick_at_2048(features, loops):
    device = ops.Device(features=features, limits=loops and {"max-loop-iterations": loops})
    src, weights = np.ones((1, 3, 3, 3, 256), "f2"), np.ones((3, 3, 3, 256, 1), "f2")
    assert ops.conv3d(src, weights, device=device).item() == 6912


@pytest.mark.driver
@each_device
@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("by_driver", [False, True], ids=["by bits", "by the driver"])
def test_float16_overflows_to_infinity(monkeypatch, features, channels, by_driver):
    if by_driver and ops.default_device().adapter.backend != "Vulkan":
        pytest.skip("the driver's own rounding is used only on Vulkan, which has no fast math")
    monkeypatch.setattr(ops.Adapter, "_converts_to_nearest", by_driver)
    src = np.float16([32752, 32768, -40000, np.nan]).reshape(1, 1, 4, 1)
    dst = ops.conv2d(src, [[[[2] * channels]]], device=ops.Device(features=features))
    np.testing.assert_array_equal(dst[0, 0, :, -1], np.float16([65504, np.inf, -np.inf, np.nan]))


@pytest.mark.quick
def test_only_nvidia_on_vulkan_is_trusted_to_round():
    adapters = [
        ops.Adapter("", "discrete", backend, "", frozenset(), {}, _vendor=vendor)
        for vendor, backend in [(0x10DE, "Vulkan"), (0x10DE, "D3D12"), (0x1002, "Vulkan")]
    ]
    assert [each._converts_to_nearest for each in adapters] == [True, False, False]


def test_no_other_driver_is_asked_to_round_to_float16():
    rounding = re.compile(
        r"\bpack2x16float\(|\bf16\((?!unpack)|alias (\w+) = f16;(?s:.*)\b\1\(value\)"
    )
    shaders = variants(frozenset({"shader-f16"}))

    def kernels_that_ask(is_trusted):
        sources = ((each.template, render(each, is_trusted).wgsl) for each in shaders)
        return {kernel for kernel, wgsl in sources if rounding.search(re.sub("//.*", "", wgsl))}

    assert {"conv/gemm.wgsl", "elementwise.wgsl", "reduce.wgsl"} <= kernels_that_ask(True)
    assert kernels_that_ask(False) == set()


@pytest.mark.parametrize("tile", FAMILIES, ids=str)
@pytest.mark.parametrize("features", [None, []])
def test_float16_larger_than_a_binding(tile, features):
    device = ops.Device(limits={"max-storage-buffer-binding-size": 2**12}, features=features)
    check(case((1, 41, 37, 3), 3, 5, dtype="f2", padding=1, layout="NCHW"), device, tile)
