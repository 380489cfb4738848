"""Each convolution kernel for matrix units, emulated at each vendor's shape."""

import numpy as np
import pytest

from tests import reference
from tests.conv_cases import FLOAT16_TOLERANCE, case, check, convolve, problem_of
from tests.matrix_shapes import EMULATED, SHAPES, VENDORS, device_with, shared_device_with
from tests.shader_variants import matrix_plans, shaders_of
from tests.support import assert_keeps_limits, random, templates, values_of
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.matrices import Blocks, MatrixStemTile, SubgroupTile
from wgpu_ops.conv.families.matrix_patch import MatrixPatchTile
from wgpu_ops.conv.planning.kernel import tile_of
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning.choose import choose_kernel, on_matrix_units
from wgpu_ops.core.plan import Target
from wgpu_ops.core.templates import render

# The smallest that have several of everything.
BLOCKS = {
    SubgroupTile: Blocks(2, 2, 2, 2, steps=2),
    MatrixPatchTile: Blocks(2, 2, 2, 2, steps=1),
    MatrixStemTile: Blocks(2, 2, 4, 1, steps=1),
}
# With vector loads and stores, and then with neither and a channels-first result.
LAYERS = {
    SubgroupTile: [
        ((2, 9, 11, 24), 3, 76, {"padding": 1, "activation": "relu"}),
        ((2, 3, 9, 7, 5), (2, 1, 3), 35, {"dilation": (2, 1, 2), "layout": "NCDHW"}),
    ],
    MatrixPatchTile: [
        ((2, 7, 19, 24), 2, 68, {"padding": 1, "activation": "relu"}),
        ((2, 3, 9, 35, 5), (2, 1, 2), 19, {"stride": (1, 1, 2), "layout": "NCDHW"}),
    ],
    MatrixStemTile: [
        ((2, 13, 11, 4), 3, 44, {"padding": 1, "activation": "relu"}),
        ((2, 5, 19, 17, 3), 2, 9, {"stride": 2, "layout": "NCDHW"}),
    ],
}


def tile_for(device, family=SubgroupTile):
    return family.of(BLOCKS[family], device._target.matrix_shape)


def check_on(kernel, layer, device):
    """Check a layer, and that it ran on the kernel's tile. Return its shaders."""
    assert kernel.suits(problem_of(layer), device._target.limits)
    shaders = [step.shader for step in check(layer, device, kernel).steps]
    assert tile_of(kernel).template in {shader.template for shader in shaders}
    return shaders


@pytest.mark.parametrize("is_planar", [False, True], ids=["vectors", "planar"])
@pytest.mark.parametrize(
    ("vendor", "family"),
    # A stem packs two float16 into a word, which Apple's units do not take.
    [(v, family) for v in VENDORS for family in BLOCKS if (v, family) != ("apple", MatrixStemTile)],
)
def test_every_kernel_matches_float64(vendor, family, is_planar):
    device, (*sizes, options) = shared_device_with(vendor), LAYERS[family][is_planar]
    shaders = check_on(tile_for(device, family), case(*sizes, dtype="f2", **options), device)
    assert values_of("dst_is_planar", shaders) == {is_planar}


@pytest.mark.parametrize("is_planar", [False, True], ids=["vectors", "planar"])
@pytest.mark.parametrize("family", [SubgroupTile, MatrixPatchTile])
def test_float32_operands_keep_float32s_tolerance(family, is_planar):
    device, (*sizes, options) = shared_device_with("apple"), LAYERS[family][is_planar]
    check_on(tile_for(device, family), case(*sizes, **options), device)


@pytest.mark.parametrize(
    ("is_deep", "layer"),
    [
        (False, case((2, 9, 14, 20), 3, 12, padding=1, activation="relu", fast_math=True)),
        (True, case((1, 5, 6, 7, 6), 3, 7, dtype="f2", padding=1, fast_math=True)),
    ],
    ids=str,
)
def test_winograd_on_float32_units(is_deep, layer):
    device = shared_device_with("apple")
    assert len(check_on(Winograd(tile_for(device), is_deep), layer, device)) == 3


@pytest.mark.parametrize("vendor", ["intel", "apple"])
def test_slices(vendor):
    device, layer = shared_device_with(vendor), case((1, 5, 5, 32), 3, 20, dtype="f2", padding=1)
    shaders = check_on(SplitK(tile_for(device), 2), layer, device)
    assert shaders[-1].template == "conv/add_slices.wgsl"


def test_float32_sums_are_carried_over_between_dispatches():
    device = device_with("apple", {"max-loop-iterations": 64})
    shaders = check_on(tile_for(device), case((1, 6, 5, 28), 3, 8, activation="relu"), device)
    assert values_of("carried_dtype", shaders) == {None, "float32"}


@pytest.mark.parametrize("vendor", VENDORS)
def test_padding_the_channels_lets_no_neighbours_nan_in(vendor):
    device = shared_device_with(vendor)
    src, weights = random(1, 4, 9, 3).astype("f2"), random(1, 1, 3, 5).astype("f2")
    src[0, 1, 2, 0], src[0, 2, 5, 0] = np.nan, np.inf
    actual, plan = convolve((src, weights, None), {}, device, tile_for(device))
    with np.errstate(invalid="ignore"):
        expected = reference.convolve(src, weights)
    assert templates(plan) == [SubgroupTile.template]
    np.testing.assert_allclose(actual, expected, rtol=FLOAT16_TOLERANCE, atol=1e-4)


@pytest.mark.quick
def test_what_runs_at_nvidias_shape_also_stands_for_amds():
    amd, nvidia = (
        [render(shader).wgsl for shader in shaders_of(matrix_plans(EMULATED[vendor]))]
        for vendor in ("amd", "nvidia")
    )
    assert amd == nvidia


def kernels_for(layer, vendor):
    kernels = on_matrix_units(SHAPES[vendor])
    return [kernel for kernel in kernels if kernel.suits(problem_of(layer), Limits())]


@pytest.mark.quick
def test_float32_units_take_no_sum_that_would_lose_precision():
    short, long = (case((1, 9, 9, channels), 1, 64) for channels in (256, 260))
    assert any(type(kernel) is SubgroupTile for kernel in kernels_for(short, "apple"))
    assert not any(isinstance(kernel, SubgroupTile) for kernel in kernels_for(long, "apple"))


@pytest.mark.quick
@pytest.mark.parametrize("vendor", SHAPES)
def test_only_float32_units_take_winograds_values(vendor):
    kernels = kernels_for(case((1, 20, 20, 64), 3, 64, dtype="f2", fast_math=True), vendor)
    assert any(isinstance(kernel, Winograd) for kernel in kernels) == (vendor == "apple")


@pytest.mark.quick
@pytest.mark.parametrize("vendor", SHAPES)
@pytest.mark.parametrize("memory", [2**14, 2**15])
def test_a_u_nets_layers_get_the_units_within_the_limits(vendor, memory):
    limits = Limits(max_compute_workgroup_storage_size=memory)
    target = Target(limits, features=frozenset({"shader-f16"}), matrix_shape=SHAPES[vendor])
    for size, channels in (32, 32), (16, 128), (8, 320):
        layer = problem_of(case((1, size, size, size, channels), 3, channels, dtype="f2"))
        assert isinstance(tile_of(choose_kernel(layer, target)), SubgroupTile)
        assert_keeps_limits(layer.plan_for(target), limits)
