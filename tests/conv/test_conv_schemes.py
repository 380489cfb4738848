"""Winograd's method and sliced reductions, which wrap a tile in light passes."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import (
    ALL_FAMILIES,
    DEEP,
    FAMILIES,
    FAST,
    FAST_STRIPS,
    FAST_TOLERANCE,
    SLICEABLE,
    case,
    check,
    convolve,
    problem_of,
)
from tests.shader_variants import plan_on
from tests.support import assert_keeps_limits, dispatches, planning_as_a_gpu, random, templates
from wgpu_backend.limits import Limits
from wgpu_ops.conv.schemes.split_k import SplitK
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning.costs import WINOGRAD_PATCH_SPEEDS
from wgpu_ops.core.plan import Target

GEMM, _, REGISTERS = FAMILIES
(IN_STRIPS,) = WINOGRAD_PATCH_SPEEDS
WINOGRAD, IN_DEPTH = Winograd(REGISTERS), Winograd(REGISTERS, is_deep=True)


@pytest.mark.parametrize("layer", FAST, ids=str)
@pytest.mark.parametrize("tile", [GEMM, REGISTERS], ids=str)
def test_winograd_matches_float64(device, tile, layer):
    assert "conv/winograd/dst.wgsl" in templates(check(layer, device, Winograd(tile)))


@pytest.mark.parametrize("layer", FAST_STRIPS, ids=str)
def test_winograd_in_strips_matches_float64(device, layer):
    packing = [step.shader.template for step in dispatches(check(layer, device, IN_STRIPS))]
    assert "conv/winograd/patch_weights.wgsl" in packing


@pytest.mark.parametrize(
    "limits",
    [
        {"max-loop-iterations": 128},  # which cuts the taps down the height apart
        {"max-storage-buffer-binding-size": 2**13},
        {"max-compute-workgroups-per-dimension": 1},
    ],
    ids=str,
)
def test_winograd_in_strips_and_pieces(limits):
    layer = case((2, 29, 14, 4), 3, 40, padding=1, fast_math=True)
    assert len(check(layer, ops.Device(limits=limits), IN_STRIPS).steps) > 1


@pytest.mark.driver
@pytest.mark.parametrize("offset", [0, 100])
def test_winograd_in_strips_keeps_its_tolerance_on_its_longest_sums(device, offset):
    src = np.full((1, 14, 5, 84), 0.7, "f4") if offset == 0 else random(1, 14, 5, 84) + offset
    weights = np.full((3, 3, 84, 8), 0.1, "f4")
    actual, _ = convolve((src, weights, None), {"fast_math": True}, device, IN_STRIPS)
    assert reference.relative_error(actual, reference.convolve(src, weights)) <= FAST_TOLERANCE


@pytest.mark.quick
@pytest.mark.parametrize(
    "layer",
    [
        case((1, 20, 20, 8), 3, 8),
        case((1, 20, 20, 8), 3, 8, stride=2, fast_math=True),
        case((1, 20, 20, 8), 5, 8, fast_math=True),
        case((1, 20, 20, 88), 3, 8, fast_math=True),
    ],
    ids=str,
)
def test_where_winograd_in_strips_does_not_apply(layer):
    assert not IN_STRIPS.suits(problem_of(layer), Limits())


@pytest.mark.parametrize("layer", DEEP, ids=str)
def test_winograd_in_depth_matches_float64(device, layer):
    kernel, problem = Winograd(GEMM, is_deep=True), problem_of(layer)
    assert kernel.suits(problem, device._target.limits)
    assert kernel.inner(problem).is_pointwise
    check(layer, device, kernel)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        (DEEP[0], Limits(max_compute_invocations_per_workgroup=64)),
        (DEEP[0], Limits(max_compute_workgroup_storage_size=2**13)),
        (case((1, 9, 9, 9, 8), 3, 8, stride=(2, 1, 1), fast_math=True), Limits()),
        (case((1, 9, 9, 9, 8), (1, 3, 3), 8, fast_math=True), Limits()),
        (case((1, 9, 9, 9, 8), 5, 8, fast_math=True), Limits()),
    ],
)
def test_where_only_the_planes_are_transformed(layer, limits):
    assert WINOGRAD.suits(problem_of(layer), limits)
    assert not IN_DEPTH.suits(problem_of(layer), limits)


@pytest.mark.quick
def test_pieces_waste_no_block():
    layer = problem_of(case((1, 40, 36, 36, 8), 3, 8, padding=1, fast_math=True))
    for size in 2**20, 3 * 2**20:
        plan = plan_on(IN_DEPTH, layer, Target(Limits(max_storage_buffer_binding_size=size)))
        assert len(plan.steps) > 3
        assert sum(step.products for step in plan.steps) == 40 * 36 * 36 * 8 * 8 * 27 // 8


@pytest.mark.parametrize(("kernel", "work"), [(WINOGRAD, 2**19), (IN_DEPTH, 2**21)], ids=str)
def test_pieces_whose_rows_or_planes_lie_apart(kernel, work):
    layer = case((2, 6, 9, 95, 4), 3, 8, padding=1, fast_math=True)
    plan = check(layer, ops.Device(limits={"max-work-per-submission": work}), kernel)
    assert dict(plan.steps[2].shader.constants)["dst_has_gaps"]


def test_winograd_in_the_phases_of_a_transposed_convolution(device):
    layer = case((1, 7, 9, 4), 6, 4, stride=2, padding=1, transposed=True, fast_math=True)
    assert templates(check(layer, device, WINOGRAD)).count("conv/winograd/dst.wgsl") == 4


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 3), st.integers(3, 9), st.integers(5, 40), st.integers(5, 40)),
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=3, max_size=3),
    st.sampled_from(
        [
            {"max-storage-buffer-binding-size": 2**17},
            {"max-compute-workgroups-per-dimension": 4},
            {"max-work-per-submission": 2**19},
        ]
    ),
    st.sampled_from([WINOGRAD, IN_DEPTH]),
)
def test_winograd_in_pieces(size, padding, limits, kernel):
    layer = case((*size, 4), 3, 8, padding=padding, dilation=(1, 2, 1), fast_math=True)
    if kernel.is_deep:  # It has six times the points.
        limits = {name: 6 * value for name, value in limits.items()}
    device = ops.Device(limits=limits)
    assert kernel.suits(problem_of(layer), device._target.limits)
    check(layer, device, kernel)


@pytest.mark.driver
@pytest.mark.parametrize("kind", ["random", "equal", "offset"])
@pytest.mark.parametrize(("kernel", "taps"), [(WINOGRAD, 3), (WINOGRAD, 5), (IN_DEPTH, 3)], ids=str)
def test_winograd_keeps_its_tolerance_on_long_sums(device, kind, kernel, taps):
    src, weights = random(1, 6, 8, 8, 512), random(3, taps, taps, 512, 8)
    if kind == "equal":
        src, weights = np.full_like(src, 0.7), np.full_like(weights, 0.1)
    if kind == "offset":
        src, weights = src + np.float32(100), weights + np.float32(1)
    actual, _ = convolve((src, weights, None), {"fast_math": True}, device, kernel)
    assert reference.relative_error(actual, reference.convolve(src, weights)) <= FAST_TOLERANCE


@pytest.mark.driver
def test_equal_terms_keep_the_tolerance_of_fast_math(device):
    arrays = np.ones((1, 1, 1, 16000), "f4"), np.full((1, 1, 16000, 1), 0.1, "f4"), None
    actual, _ = convolve(arrays, {"fast_math": True}, device, GEMM)
    assert actual.item() == pytest.approx(1600, rel=FAST_TOLERANCE)


def test_winograd_follows_its_weights():
    src, weights = (ops.Tensor.from_numpy(random(*s)) for s in ((8, 40, 40, 32), (3, 3, 32, 32)))
    conv = ops.DirectConv2d()
    conv.configure(src, weights, info=ops.ConvInfo(fast_math=True))
    before = conv.run().numpy()
    weights.write(-weights.numpy())
    np.testing.assert_allclose(conv.run().numpy(), -before, atol=1e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("src", "layout"),
    [
        ((4, 128, 128, 128, 64), "NDHWC"),
        ((2, 64, 128, 128, 128), "NCDHW"),
        ((1, 64, 64, 64, 80), "NCDHW"),
    ],
)
def test_winograd_takes_at_most_256_mib_of_scratch(src, layout):
    infos = {"src": src, "weights": (3, 3, 3, 64, 96)}
    infos = {name: ops.TensorInfo(shape, "float32") for name, shape in infos.items()}
    info = ops.ConvInfo(padding=1, layout=layout, weights_layout="DHWIO", fast_math=True)
    problem = ops.DirectConv3d._checker(infos, info)
    limits = Limits(max_buffer_size=2**33, max_storage_buffer_binding_size=2**31)
    plan = problem.plan_for(Target(limits))
    assert_keeps_limits(plan, limits)
    assert 2**27 < sum(plan.scratch.values()) <= 2**28


def test_winograd_writes_a_large_channels_first_dst_in_place(device):
    layer = case((2, 9, 14, 8), 3, 12, layout="NCHW", activation="relu", fast_math=True)
    with mock.patch.object(Winograd, "transposes_dst", return_value=False):
        assert len(check(layer, device, Winograd(GEMM)).steps) == 3


@pytest.mark.quick
def test_winograd_gives_way_where_its_weights_exceed_a_submission():
    problem = problem_of(case((1, 11, 11, 5), 3, 4, fast_math=True))
    assert Winograd(GEMM).suits(problem, Limits())
    assert not Winograd(GEMM).suits(problem, Limits(max_work_per_submission=2**17))


def test_winograd_gives_way_where_its_weights_exceed_a_binding():
    device = ops.Device(limits={"max-storage-buffer-binding-size": 2**16})
    plan = check(case((1, 20, 20, 32), 3, 32, fast_math=True), device)
    assert not any("winograd" in template for template in templates(plan))


@pytest.mark.parametrize("layer", SLICEABLE, ids=str)
@pytest.mark.parametrize(("tile", "slices"), [(GEMM, 4), (ALL_FAMILIES[-1], 2)], ids=str)
def test_slices_match_float64(device, tile, slices, layer):
    assert "conv/add_slices.wgsl" in templates(check(layer, device, SplitK(tile, slices)))


@pytest.mark.parametrize(
    "limits", [{"max-loop-iterations": 64}, {"max-storage-buffer-binding-size": 2**14}], ids=str
)
def test_slices_in_pieces(limits):
    layer, kernel = case((1, 6, 5, 96), 3, 8, activation="relu"), SplitK(GEMM, 2)
    device = ops.Device(limits=limits)
    assert kernel.suits(problem_of(layer), device._target.limits)
    assert len(check(layer, device, kernel).steps) > 2


def test_slices_in_the_phases_of_a_transposed_convolution():
    layer = case((1, 3, 3, 512), (3, 1), 8, stride=(2, 1), transposed=True)
    plan = check(layer, planning_as_a_gpu(), SplitK(GEMM, 8))
    assert templates(plan).count("conv/add_slices.wgsl") == 2
