"""float16 convolution on subgroup matrices, and the runtime that reaches them."""

import itertools

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import FLOAT16_TOLERANCE, case, check, convolve, problem_of
from tests.onnx_graphs import save
from tests.support import assert_keeps_limits, planning_as_a_gpu, random, run_python, templates
from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.matrices import Blocks, MatrixStemTile, SubgroupTile
from wgpu_ops.conv.families.matrix_patch import MatrixPatchTile
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.tuning.choose import candidates, choose_kernel, on_matrix_units
from wgpu_ops.conv.tuning.costs import MATRIX_PATCH_SPEEDS, MATRIX_SPEEDS, MATRIX_STEM_SPEEDS
from wgpu_ops.core.plan import Target

pytestmark = pytest.mark.runtime

on_dawn = pytest.mark.dawn
TEMPLATE = SubgroupTile.template
SMALLEST = next(iter(MATRIX_SPEEDS))
SMALLEST_STEM = Blocks(2, 1, 2, 1, steps=2)


def half(*arguments, **options):
    return case(*arguments, dtype="f2", **options)


def tile_for(device, blocks=SMALLEST):
    return SubgroupTile.of(blocks, device._target.matrix_shape)


RAGGED = [
    half((2, 19, 11, 24), 3, 76, padding=1, activation="relu"),
    half((1, 5, 9, 7, 21), (2, 1, 3), 67, bias=False, padding="same", dilation=(2, 1, 2)),
    half((3, 13, 9, 6), (3, 2), 10, stride=(2, 1), padding=((2, 0), (1, 3))),
]
# lavapipe takes seconds to compile each product of matrices, and a patch has them for every tap.
SHORT_KERNELS = [
    half((2, 35, 11, 24), (2, 1), 44, padding=1, activation="relu"),
    half((1, 3, 17, 19, 5), (2, 1, 2), 19, bias=False),
]


@on_dawn
@pytest.mark.parametrize(
    ("blocks", "layer"), [*zip(MATRIX_SPEEDS, itertools.cycle(RAGGED))], ids=str
)
def test_every_tile_matches_float64(device, blocks, layer):
    assert set(templates(check(layer, device, tile_for(device, blocks)))) == {TEMPLATE}


@on_dawn
@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        *((layer, {}) for layer in RAGGED[1:]),
        (half((2, 9, 10, 1), 5, 3, padding=2), {}),
        (half((2, 9, 10, 10), 3, 12, groups=2, layout="NCHW", activation="tanh"), {}),
        (half((2, 3, 4, 5, 8), 2, 8, stride=2, transposed=True), {}),
        (half((1, 4, 5, 6), 3, 5, stride=(1, 4), transposed=True), {}),
        (half((1, 90, 31, 3), 3, 5, padding=(7, 1)), {"max-storage-buffer-binding-size": 2**13}),
        (half((1, 6, 5, 66), 3, 8, activation="relu"), {"max-loop-iterations": 64}),
    ],
    ids=str,
)
def test_every_kind_of_layer(layer, limits):
    device = ops.Device(limits=limits)
    assert TEMPLATE in templates(check(layer, device, tile_for(device)))


@on_dawn
@pytest.mark.parametrize(
    ("blocks", "layer"), [*zip(MATRIX_PATCH_SPEEDS, itertools.cycle(SHORT_KERNELS))], ids=str
)
def test_every_patch_matches_float64(device, blocks, layer):
    tile = MatrixPatchTile.of(blocks, device._target.matrix_shape)
    assert tile.suits(problem_of(layer), device._target.limits)
    check(layer, device, tile)


@on_dawn
@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        *((layer, {}) for layer in RAGGED),
        (half((1, 3, 9, 21, 1), 3, 9, stride=2, padding=1), {}),
        (half((2, 9, 10, 10), 3, 12, groups=2, layout="NCHW", activation="tanh"), {}),
        (half((1, 4, 5, 8), 4, 8, stride=2, padding=1, transposed=True), {}),
        (half((1, 90, 31, 3), 3, 5, padding=(7, 1)), {"max-storage-buffer-binding-size": 2**13}),
        (half((1, 6, 5, 66), 3, 8, activation="relu"), {"max-loop-iterations": 64}),
    ],
    ids=str,
)
def test_patches_of_every_kind_of_layer(layer, limits):
    device = ops.Device(limits=limits)
    tile = MatrixPatchTile.of(Blocks(2, 2, 1, 1, steps=1), device._target.matrix_shape)
    assert tile.template in templates(check(layer, device, tile))


@on_dawn
@pytest.mark.parametrize(
    ("blocks", "layer", "limits"),
    [
        *((each, half((2, 19, 11, 3), 2, 44, padding=1), {}) for each in MATRIX_STEM_SPEEDS),
        (SMALLEST_STEM, half((1, 5, 9, 7, 1), 3, 9, stride=2, padding=1, activation="relu"), {}),
        (SMALLEST_STEM, half((2, 9, 10, 8), 3, 12, groups=2, layout="NCHW", dilation=(2, 1)), {}),
        (SMALLEST_STEM, half((1, 4, 5, 2), 2, 8, stride=2, transposed=True), {}),
        (SMALLEST_STEM, half((1, 90, 31, 3), 3, 5), {"max-storage-buffer-binding-size": 2**13}),
        (SMALLEST_STEM, half((1, 6, 5, 3), 3, 8, padding=2), {"max-loop-iterations": 64}),
    ],
    ids=str,
)
def test_stems_match_float64(blocks, layer, limits):
    device = ops.Device(limits=limits)
    tile = MatrixStemTile.of(blocks, device._target.matrix_shape)
    assert tile.suits(problem_of(layer), device._target.limits)
    assert tile.template in templates(check(layer, device, tile))


@on_dawn
def test_slices(device):
    check(half((1, 5, 5, 64), 3, 20, padding=1), device, SplitK(tile_for(device), 4))


@on_dawn
def test_sums_are_float32(device):
    arrays = np.ones((1, 1, 1, 8192), "f2"), np.full((1, 1, 8192, 1), 0.125, "f2"), None
    assert convolve(arrays, {}, device, tile_for(device))[0].item() == 1024


@on_dawn
@pytest.mark.parametrize("family", [SubgroupTile, MatrixStemTile])
def test_an_odd_channel_count_lets_no_neighbours_nan_in(device, family):
    src, weights = random(1, 4, 9, 3).astype("f2"), random(1, 1, 3, 5).astype("f2")
    src[0, 1, 2, 0], src[0, 2, 5, 0] = np.nan, np.inf
    tile = family.of(Blocks(2, 2, 2, 1, steps=2), device._target.matrix_shape)
    actual, _ = convolve((src, weights, None), {}, device, tile)
    with np.errstate(invalid="ignore"):
        expected = reference.convolve(src, weights)
    assert np.count_nonzero(~np.isfinite(expected)) == 2 * 5
    np.testing.assert_allclose(actual, expected, rtol=FLOAT16_TOLERANCE, atol=1e-4)


@on_dawn
@pytest.mark.parametrize(
    ("precision", "features", "is_used"),
    [("float16", None, True), ("float32", None, False), ("float16", ["shader-f16"], False)],
)
def test_a_model_in_float16_uses_them(tmp_path, precision, features, is_used):
    x, weights = random(1, 32, 12, 12), random(32, 32, 3, 3)
    path = save(
        tmp_path / "conv.onnx",
        "(float[1,32,12,12] x) => (float[1,32,10,10] y)",
        "y = Conv(x, w)",
        w=weights,
    )
    model = ops.Model.load(path, planning_as_a_gpu(features), precision)
    assert reference.relative_error(model(x), reference.convolve(x, weights, layout="NCHW")) < 1e-3
    plans = [node.instance.program.plan for node in model._runner.plans.latest.nodes]
    used = {template for plan in plans for template in templates(plan)}
    assert bool(used & {TEMPLATE, MatrixPatchTile.template}) == is_used


@on_dawn
def test_both_runtimes_in_one_process(device):
    other = ops.Device(runtime="wgpu")
    assert (device.adapter.runtime, other.adapter.runtime) == ("dawn", "wgpu")
    assert "subgroup-matrix" in device.features - other.features
    assert ops.Device(other.adapter).adapter == other.adapter
    for each in (device, other):
        check(RAGGED[2], each)


@on_dawn
def test_a_daemon_without_standard_streams():
    program = "import os, wgpu_ops as ops; os.close(0); os.close(2); print(ops.Device().features)"
    assert "subgroup-matrix" in run_python("-c", program).stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    "shape", [MatrixShape(16, 16, 16, 32), MatrixShape(8, 16, 16, 16)], ids=str
)
def test_the_choice_follows_the_shape_and_the_types(shape):
    target = Target(Limits(max_compute_workgroup_storage_size=2**15), matrix_shape=shape)
    narrow, wide = (problem_of(case((8, 40, 40, 64), 3, 64, dtype=t)) for t in ("f2", "f4"))
    assert choose_kernel(narrow, target).shape == shape
    assert set(candidates(narrow, target)) & set(on_matrix_units(shape))
    assert not any(kernel.suits(wide, target.limits) for kernel in on_matrix_units(shape))


@pytest.mark.quick
@pytest.mark.parametrize("shape", [MatrixShape(16, 16, 16, 32), MatrixShape(8, 8, 8, 32)], ids=str)
def test_a_thin_volume_gets_a_patch_within_default_limits_or_not(shape):
    layer = problem_of(case((1, 16, 64, 64, 32), 3, 32, dtype="f2"))
    for limits in Limits(), Limits(max_compute_workgroup_storage_size=48 * 2**10):
        target = Target(limits, matrix_shape=shape)
        assert isinstance(choose_kernel(layer, target), MatrixPatchTile)
        assert_keeps_limits(layer.plan_for(target), limits)


@pytest.mark.quick
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_first_layer_gets_a_stem(channels):
    layer = problem_of(case((1, 96, 96, 96, channels), 3, 32, dtype="f2", padding=1))
    limits = Limits(max_compute_workgroup_storage_size=48 * 2**10)
    target = Target(limits, matrix_shape=MatrixShape(16, 16, 16, 32))
    assert isinstance(choose_kernel(layer, target), MatrixStemTile)


def test_without_the_extra_only_that_runtime_is_missing():
    program = """
import sys, wgpu_ops as ops
sys.modules["wgpudawn"] = None
assert ops.conv2d([[[[2]]]], [[[[3]]]]).item() == 6
ops.Device(runtime="dawn")
"""
    result = run_python("-c", program, WGPU_OPS_RUNTIME=None)
    assert 'DeviceError: The runtime "dawn" needs: pip install' in result.stderr


@pytest.mark.quick
def test_the_environment_names_no_other_runtime(monkeypatch):
    monkeypatch.setenv("WGPU_OPS_RUNTIME", "Dawn")
    with pytest.raises(ops.ValidationError, match="WGPU_OPS_RUNTIME is 'Dawn'; expected"):
        ops.Device()
