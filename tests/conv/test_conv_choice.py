"""The built-in choice of a kernel. Its speed is for the benchmark to judge."""

import dataclasses

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks.workloads.conv import Conv
from tests.conv_cases import ALL_FAMILIES, PLANAR, STEM, case, check, problem_of
from tests.shader_variants import benchmark_op
from tests.support import dispatches, planning_as_a_gpu
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.direct import DirectTile
from wgpu_ops.conv.families.gemm import GemmTile, RegisterTile
from wgpu_ops.conv.families.patch import PatchTile
from wgpu_ops.conv.families.stem import StemTile
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning.choose import TILES, choose_kernel, kernels_by_name
from wgpu_ops.conv.tuning.costs import STEM_SPEEDS
from wgpu_ops.core.plan import Target

GPU, CPU = Target(), Target(is_software=True)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("layer", "target", "family"),
    [
        (case((8, 50, 50, 64), 1, 64), GPU, GemmTile),
        (case((8, 66, 66, 32), 3, 32), GPU, PatchTile),
        (case((8, 229, 229, 3), 7, 64, stride=2), GPU, StemTile),
        (case((1, 7, 7, 512), 3, 256), GPU, SplitK),
        (case((8, 50, 50, 64), 3, 64, fast_math=True), GPU, Winograd),
        (case((1, 10, 10, 32), 3, 20, fast_math=True), CPU, RegisterTile),
        (case((8, 50, 50, 1), 3, 32, fast_math=True), GPU, PatchTile | GemmTile | StemTile),
        (case((8, 50, 50, 128), 5, 128, fast_math=True), GPU, Winograd),
        (case((1, 50, 50, 5), 3, 5), GPU, DirectTile),
        (case((1, 50, 50, 5), 3, 5), CPU, DirectTile),
        (case((1, 50, 50, 64), 3, 64), CPU, RegisterTile),
        (case((1, 50, 50, 64), 3, 64, fast_math=True), CPU, Winograd),
        (
            case((1, 50, 50, 64), 3, 64),
            Target(Limits(max_compute_workgroup_storage_size=1024)),
            RegisterTile,
        ),
    ],
)
def test_choice_of_family(layer, target, family):
    assert isinstance(choose_kernel(problem_of(layer), target), family)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("size", "channels", "is_deep"), [(96, 32, False), (32, 128, True), (8, 320, False)]
)
def test_depth_is_transformed_where_channels_and_outputs_are_many(size, channels, is_deep):
    layer = case((1, size, size, size, channels), 3, channels, padding=1, fast_math=True)
    assert choose_kernel(problem_of(layer), GPU).is_deep == is_deep


@pytest.mark.quick
@pytest.mark.parametrize("target", [GPU, CPU], ids=["GPU", "CPU"])
def test_winograd_gives_way_where_its_pieces_are_mostly_overlap(target):
    near, far = (
        benchmark_op(Conv("", 1, (64, 64, 64), 64, 64, kernel=5, dilation=each), fast_math=True)
        for each in (1, 8)
    )
    assert isinstance(choose_kernel(near, target), Winograd)
    assert not isinstance(choose_kernel(far, target), Winograd)


@pytest.mark.quick
@pytest.mark.parametrize("tile", [*TILES, *STEM_SPEEDS], ids=str)
def test_every_tile_has_use_within_webgpu_defaults(tile):
    channels = 4 if tile in STEM_SPEEDS else 8
    assert tile.suits(problem_of(case((1, 9, 9, channels), 2, 8)), Limits())


@pytest.mark.quick
def test_the_names_that_tuning_files_may_hold():
    """A name that a release could store must never go."""
    stored = """
        gemm-64-128-16-8-8 gemm-64-64-16-8-4 gemm-128-32-16-8-4 gemm-128-16-16-8-4 gemm-32-64-32-4-4
        gemm-32-32-32-4-4 registers-32-32-4 registers-64-16-8 direct-8-64 direct-4-64 direct-2-64
        direct-1-64 depthwise-8-128 depthwise-4-128 depthwise-1-128 patch-8-8-128-8-8
        patch-8-8-64-8-4 patch-8-16-32-16-4 patch-8-16-32-8-8 patch-8-16-24-8-4 patch-8-32-16-8-4
        patch-4-8-32-16-4 winograd+gemm-64-64-16-8-4 slices-32+patch-8-8-64-8-4
    """
    assert set(stored.split()) <= set(kernels_by_name(None))


@pytest.mark.parametrize("tile", ALL_FAMILIES, ids=str)
@pytest.mark.parametrize("layer", PLANAR, ids=str)
def test_channels_first_takes_no_extra_pass(device, tile, layer):
    plan = check(layer, device, tile)
    assert all(step.shader.template == tile.template for step in plan.steps)


@st.composite
def layers(draw, most_channels=24):
    def per_axis(*values):
        return draw(st.tuples(*[st.sampled_from(values)] * 2))

    groups = draw(st.sampled_from([1, 1, 2]))
    return case(
        (
            draw(st.integers(1, 3)),
            *per_axis(13, 24, 31),
            groups * draw(st.integers(1, most_channels)),
        ),
        per_axis(1, 2, 3, 5),
        groups * draw(st.sampled_from([17, 24, 40])),
        dtype=draw(st.sampled_from(["f4", "f2"])),
        stride=per_axis(1, 2, 3),
        dilation=per_axis(1, 2, 3),
        padding=(per_axis(0, 1, 4), per_axis(0, 2)),
        groups=groups,
        layout=draw(st.sampled_from(["NHWC", "NCHW"])),
    )


LIMITS = [{}, {"max-storage-buffer-binding-size": 2**14}, {"max-loop-iterations": 256}]


@settings(max_examples=14)
@given(layers(), st.sampled_from(LIMITS))
def test_patches_of_any_geometry(layer, limits):
    device, tile = planning_as_a_gpu(limits=limits), ALL_FAMILIES[-1]
    if not tile.suits(problem_of(layer), device._target.limits):
        tile = dataclasses.replace(tile, thread_rows=2, depth=4)
    plan = check(layer, device, tile)
    assert tile.template in [step.shader.template for step in dispatches(plan)]


@settings(max_examples=10)
@given(layers(most_channels=4), st.sampled_from([*LIMITS[:2], {"max-loop-iterations": 64}]))
def test_stems_of_any_geometry(layer, limits):
    device = planning_as_a_gpu(limits=limits)
    assume(STEM.suits(problem_of(layer), device._target.limits))
    check(layer, device, STEM)
