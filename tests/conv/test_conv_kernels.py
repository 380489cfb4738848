"""Each kernel family and tile, forced."""

import numpy as np
import pytest

from tests import reference
from tests.conv_cases import FAMILIES, FORCED, STEM, TOLERANCE, case, check, convolve
from tests.support import ROOT, dispatches, random
from wgpu_ops.conv.families.tile import MatrixTile
from wgpu_ops.conv.tuning.choose import TILES

each_family = pytest.mark.parametrize("tile", FAMILIES, ids=str)


@pytest.mark.parametrize(("tile", "awkward"), FORCED, ids=[f"{t} {c}" for t, c in FORCED])
def test_tile_matches_float64(device, tile, awkward):
    plan = check(awkward, device, tile)
    assert tile in [dict(step.shader.constants).get("tile") for step in dispatches(plan)]


@pytest.mark.parametrize("tile", [t for t in TILES if isinstance(t, MatrixTile)], ids=str)
def test_odd_number_of_stages(device, tile):
    check(case((1, 64, 64, 104), 1, 208), device, tile)


@each_family
@pytest.mark.parametrize(
    "too_large",
    [
        case((1, 40, 37, 1), (35, 18), 2, padding=2),
        case((1, 2, 90, 2), (1, 67), 3, padding="same"),
        case((1, 6, 5, 36), 2, 36),
    ],
    ids=str,
)
def test_more_than_a_kernel_takes_at_once(device, tile, too_large):
    check(too_large, device, tile)


@pytest.mark.driver
@each_family
def test_coordinates_near_32_bits(device, tile):
    far = 2**30 - 2
    check(case((1, 3, 3, 2), 2, 2, stride=far, padding=far, dilation=(1, far)), device, tile)
    check(case((1, 9, 2, 2), (2, 1), 2, dilation=far, padding=((far, 0), 0)), device, tile)


@pytest.mark.driver
@pytest.mark.parametrize("tile", [*FAMILIES, STEM], ids=str)
@pytest.mark.parametrize("channels", [3, 4])
def test_nan_and_infinity_spoil_only_their_windows(device, tile, channels):
    src, weights = random(2, 9, 8, channels), random(3, 3, channels, 5)
    src[0, 4, 0, 0], src[0, 8, 7, -1], src[1, 0, 0, 0] = np.nan, np.inf, -np.nan
    options = {"padding": 1, "activation": "relu"}
    actual, _ = convolve((src, weights, None), options, device, tile)
    with np.errstate(invalid="ignore"):
        expected = reference.convolve(src, weights, **options)
    assert np.isnan(expected).sum() == 5 * (6 + 4)
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE, equal_nan=True)


@each_family
@pytest.mark.parametrize("index", range(8))
def test_matches_acl_opencl_kernel(device, tile, index):
    with np.load(ROOT / "tests/data/opencl_conv3x3.npz") as saved:
        src, weights, bias, stride, padding, dst = (
            saved.get(f"{index}/{name}")
            for name in ("src", "weights", "bias", "stride", "padding", "dst")
        )
    options = {"stride": stride, "padding": padding, "layout": "NCHW"}
    actual, _ = convolve((src, weights, bias), options, device, tile)
    assert actual.shape == dst.shape
    assert reference.relative_error(actual, dst) <= TOLERANCE
