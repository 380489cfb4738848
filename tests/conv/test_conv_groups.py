"""Grouped and depthwise convolution."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.conv_cases import FAMILIES, case, check, check_quantised
from tests.support import dispatches
from wgpu_ops.conv.tuning.choose import DEPTHWISE_TILES

NARROW = [
    case((2, 11, 9, 8), 3, 8, groups=8, padding=1, activation="relu"),
    case((1, 5, 11, 6, 7), 3, 7, groups=7, padding="same", dilation=2),
    case((2, 11, 9, 5), (3, 2), 15, groups=5, stride=2, bias=False),
    case((1, 11, 9, 3), 5, 12, groups=3, padding=2, layout="NCHW"),
    case((1, 11, 9, 24), 3, 12, groups=3, padding=1),
    case((1, 11, 9, 6), 3, 4, groups=2, weights_layout="OHWI"),
    case((1, 11, 9, 8), 3, 8, groups=8, dtype="f2", padding=1),
    case((1, 11, 9, 3), 3, 3, groups=3, dtype="u1", padding=1),
]


def test_known_answer():
    dst = ops.conv2d([[[[1, 2, 3, 4]]]], np.ones((1, 1, 2, 4), np.float32), groups=2)
    assert dst.ravel().tolist() == [3, 3, 7, 7]


@pytest.mark.parametrize("tile", DEPTHWISE_TILES, ids=str)
@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_depthwise_kernel(device, narrow, tile):
    check(narrow, device, tile)


@pytest.mark.parametrize("tile", FAMILIES, ids=str)
@pytest.mark.parametrize(
    "grouped", [NARROW[2], case((1, 7, 9, 8), 2, 72, groups=2, padding=1)], ids=str
)
def test_groups_on_the_other_kernels(device, grouped, tile):
    check(grouped, device, tile)


@pytest.mark.parametrize(
    ("channels", "columns", "groups"),
    [(8, 8, 8), (5, 10, 5), (12, 12, 3), (32, 40, 2), (10, 18, 2)],
)
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_quantised_groups(device, channels, columns, groups, dtype):
    grouped = case((2, 7, 6, channels), 3, columns, dtype=dtype, groups=groups, padding=1)
    check_quantised(grouped, device, is_per_channel=True)


@pytest.mark.parametrize(("dtype", "weights_zero"), [("i1", 0), ("u1", -128)])
def test_quantised_depthwise_without_a_zero_point_of_the_weights(device, dtype, weights_zero):
    depthwise = case((2, 11, 6, 8), 3, 8, dtype=dtype, groups=8, padding=1)
    check_quantised(depthwise, device, zeros=(3, weights_zero, 5))


@pytest.mark.parametrize(
    ("channels", "columns", "groups"), [(144, 144, 144), (128, 128, 32), (64, 64, 2)]
)
def test_all_groups_take_one_dispatch(device, channels, columns, groups):
    plan = check(case((1, 6, 6, channels), 3, columns, groups=groups), device)
    (step,) = plan.steps
    assert ("depthwise" in step.shader.template) == (groups > 2)


@pytest.mark.parametrize(
    "large",
    [
        case((1, 40, 40, 8), 3, 8, groups=8, padding=1),
        case((1, 3, 3, 1400), 3, 1400, groups=1400, padding=1),
        case((1, 2, 2, 2), 1, 2800, groups=2),
        case((1, 5, 5, 96), 3, 72, groups=3, padding=1),
        case((1, 40, 2, 4), (37, 1), 4, groups=4),
    ],
    ids=str,
)
def test_groups_larger_than_a_binding(large):
    plan = check(large, ops.Device(limits={"max-storage-buffer-binding-size": 2**12}))
    assert len(dispatches(plan)) > 2
