"""Convolutions that one dispatch cannot hold."""

import math

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import FAMILIES, TOLERANCE, case, check, convolve
from tests.support import WEBGPU_DEFAULTS, assert_keeps_limits, random, spying_on
from wgpu_backend.commands import Dispatch
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.direct import DirectTile
from wgpu_ops.conv.families.gemm import GemmTile
from wgpu_ops.core.plan import Target

each_family = pytest.mark.parametrize("tile", FAMILIES, ids=str)

SMALL_BINDINGS = {
    "max-storage-buffer-binding-size": 2**14,
    "min-storage-buffer-offset-alignment": 256,
}


@each_family
@pytest.mark.parametrize(
    "large",
    [
        pytest.param(case((41, 7, 9, 3), 3, 5, padding=1), id="by image"),
        pytest.param(case((2, 33, 9, 7, 4), 3, 4, padding="same", stride=(2, 1, 1)), id="by plane"),
        pytest.param(case((1, 90, 31, 3), 3, 5, padding=(7, 1), dilation=(4, 1)), id="by row"),
        pytest.param(case((1, 3, 3001, 3), 3, 5, padding=1, activation="relu"), id="within a row"),
        pytest.param(case((1, 3, 40, 40, 4), 3, 4, padding=1), id="a window exceeds a binding"),
        pytest.param(case((2, 70, 71, 3), 3, 5, padding=1, layout="NCHW"), id="channels first"),
        pytest.param(case((1, 2, 2, 4), 1, 4224, weights_layout="OHWI"), id="by output channel"),
        pytest.param(case((1, 2, 1, 4224), 1, 2), id="by input channel"),
        pytest.param(case((1, 2, 2, 4), 1, 4, padding=40), id="pieces of nothing but padding"),
    ],
)
def test_tensors_larger_than_a_binding(tile, large):
    plan = check(large, ops.Device(limits=SMALL_BINDINGS), tile)
    assert len(plan.steps) > 1


@each_family
@pytest.mark.parametrize("most", [1, 2, 5])
def test_grids_fold_and_split(tile, most):
    device = ops.Device(limits={"max-compute-workgroups-per-dimension": most})
    plan = check(case((3, 41, 37, 3), 3, 5, padding=1, layout="NCHW"), device, tile)
    assert most == 1 or any(step.grid[2] > 1 for step in plan.steps)


@pytest.mark.driver
@each_family
def test_grid_past_65535_workgroups(device, tile):
    if isinstance(tile, GemmTile):  # so little work that it is not cut into short submissions
        tile = GemmTile(rows=16, columns=16, depth=8, thread_rows=4, thread_columns=4)
    width = 65536 * (tile.strips if isinstance(tile, DirectTile) else tile.rows) + 3
    src = random(1, 1, width, 1)
    actual, plan = convolve((src, np.float32([[[[2]]]]), None), {}, device, tile)
    assert max(math.prod(step.grid) for step in plan.steps) > 65535
    np.testing.assert_array_equal(actual, 2 * src)


def test_batch_of_65536(device):
    check(case((65536, 1, 1, 4), 1, 4), device)


@each_family
def test_reduction_resumes_and_is_activated_once(tile):
    device = ops.Device(limits={"max-loop-iterations": 64})
    plan = check(case((1, 5, 6, 7, 8), 3, 5, padding=1, activation="relu"), device, tile)
    assert len(plan.steps) >= 27 * 8 / 16


@each_family
@pytest.mark.parametrize("shape", [(1, 3, 3, 3, 2500), (1, 1, 1, 1, 300_000)])
def test_reduction_past_the_loop_limit_of_lavapipe(device, tile, shape):
    if isinstance(tile, DirectTile):  # which loops over taps, and unrolls channels
        shape = (1, 3, 1, math.prod(shape) // 3, 1)
    arrays = np.ones(shape, np.float32), np.ones((*shape[1:], 1), np.float32), None
    assert convolve(arrays, {}, device, tile)[0].item() == math.prod(shape)


@pytest.mark.driver
@each_family
@pytest.mark.parametrize("shape", [(1, 63, 63, 1), (1, 3, 3, 512), (1, 1, 1, 16000)])
def test_equal_terms_keep_the_tolerance(device, tile, shape):
    """Their rounding errors all point one way."""
    if isinstance(tile, DirectTile):
        shape = (1, 63, 63, 1) if shape[1] == 63 else (1, 1, math.prod(shape), 1)
    arrays = np.ones(shape, np.float32), np.full((*shape[1:], 1), 0.1, np.float32), None
    actual = convolve(arrays, {}, device, tile)[0].item()
    assert actual == pytest.approx(0.1 * math.prod(shape), rel=TOLERANCE)


@pytest.mark.large
def test_a_million_terms_keep_the_tolerance(device):
    check(case((4, 1, 1, 2**20), 1, 8), device)


@each_family
def test_submissions_are_short(tile):
    budget = 2**20
    device = ops.Device(limits={"max-work-per-submission": budget})
    with spying_on("submit") as submit:
        check(case((1, 90, 90, 8), 3, 8, padding=1), device, tile)
    busy = [call for call in submit.call_args_list if Dispatch in map(type, call.args[1])]
    assert len(busy) >= 90 * 90 * 9 * 8 * 8 / budget


@pytest.mark.driver
def test_webgpu_defaults_without_features():
    check(case((1, 16, 16, 9), 3, 32, padding=1), ops.Device(limits=WEBGPU_DEFAULTS, features=[]))


@pytest.mark.parametrize("columns", [2, 40])
def test_the_lowest_limits(columns):
    lowest = {
        "max-storage-buffer-binding-size": 256,
        "max-uniform-buffer-binding-size": 256,
        "max-compute-workgroups-per-dimension": 1,
        "max-compute-invocations-per-workgroup": 32,
        "max-compute-workgroup-storage-size": 1024,
        "max-loop-iterations": 64,
    }
    check(case((1, 6, 5, 4), 3, columns, padding=1), ops.Device(limits=lowest))


def problem_of(src, weights, **options):
    infos = {"src": ops.TensorInfo(src, "float32"), "weights": ops.TensorInfo(weights, "float32")}
    operator = ops.DirectConv2d if len(src) == 4 else ops.DirectConv3d
    return operator._checker(infos, ops.ConvInfo(**options))


@pytest.mark.quick
def test_huge_plan_keeps_limits_and_wastes_little():
    problem = problem_of((1, 256, 256, 256, 21), (3, 3, 3, 21, 104), padding=1)
    limits = Limits(max_buffer_size=2**33)
    plan = problem.plan_for(Target(limits))
    assert_keeps_limits(plan, limits)
    assert sum(step.params["positions"] for step in plan.steps) == 256**3
    assert not plan.scratch


def test_tensor_larger_than_a_buffer_is_refused_before_allocating():
    device = ops.Device(limits={"max-buffer-size": 2**16})
    src, weights = random(1, 64, 64, 1), random(1, 1, 1, 8)
    infos = [ops.TensorInfo(array.shape, array.dtype) for array in (src, weights)]
    assert ops.DirectConv2d.validate(*infos)
    assert "max-buffer-size" in ops.DirectConv2d.validate(*infos, device=device).message
    tensor = ops.Tensor.from_numpy(src, device=device)
    with spying_on("create_buffer") as create, pytest.raises(ops.ValidationError, match="dst"):
        ops.conv2d(tensor, weights)
    assert not create.called


def assert_slabs_match(dst, src, weights, starts):
    """Compare two slices of the outermost spatial axis at each start, for "same" padding."""
    halo = weights.shape[0] // 2
    for start in starts:
        low = max(start - halo, 0)
        slab = reference.convolve(src[:, low : start + 2 + halo], weights, padding="same")
        expected = slab[:, start - low :][:, :2]
        assert reference.relative_error(dst[:, start : start + 2], expected) <= TOLERANCE


@pytest.mark.large
@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_result_above_128_mib(layout):
    device = ops.Device(limits={"max-storage-buffer-binding-size": 2**27})
    src, weights = random(1, 256, 256, 256, 1), random(3, 3, 3, 1, 5)
    tensor = ops.Tensor.from_numpy(np.einsum(f"NDHWC->{layout}", src), device=device)
    dst = ops.conv3d(tensor, weights, padding=1, layout=layout, weights_layout="DHWIO").numpy()
    assert_slabs_match(np.einsum(f"{layout}->NDHWC", dst), src, weights, range(0, 256, 2))


@pytest.mark.large
def test_planes_of_a_whole_binding():
    device = ops.Device(limits={"max-storage-buffer-binding-size": 2**27})
    src, weights = random(1, 3, 2048, 2048, 8), random(3, 1, 1, 8, 2)
    dst = ops.conv3d(ops.Tensor.from_numpy(src, device=device), weights, padding="same").numpy()
    assert_slabs_match(dst, src, weights, [0, 1])


@pytest.mark.large
def test_a_long_convolution_goes_out_in_short_submissions(device):
    src, weights = random(1, 1024, 1024, 256), random(3, 3, 256, 256)
    with spying_on("submit") as submit:
        dst = ops.conv2d(ops.Tensor.from_numpy(src), weights, padding=1).numpy()
    busy = [call for call in submit.call_args_list if Dispatch in map(type, call.args[1])]
    assert len(busy) >= 2**20 * 9 * 256 * 256 / device.limits["max-work-per-submission"]
    assert_slabs_match(dst, src, weights, range(0, 1024, 73))


@pytest.mark.large
def test_more_than_2_to_the_30_elements_are_right_or_refused_for_a_tensor(device):
    src, weights = random(1, 256, 256, 256, 21), random(1, 1, 1, 21, 104)
    if device.limits["max-buffer-size"] < 256**3 * 104 * 4:
        with pytest.raises(ops.ValidationError, match="max-buffer-size"):
            ops.conv3d(ops.Tensor.from_numpy(src), weights)
    else:
        src = ops.Tensor.from_numpy(src)
    dst = np.asarray(ops.conv3d(src, weights))
    assert_slabs_match(dst, np.asarray(src), weights, [0, 157, 254])
