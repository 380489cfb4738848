"""The fused activations, through a convolution that changes nothing."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import ALL_FAMILIES, case, check
from wgpu_ops.kernels.activation import DEFAULTS

pytestmark = pytest.mark.driver

LARGEST = float(np.finfo(np.float32).max)
SIZES = np.concatenate([np.geomspace(1e-30, LARGEST, 700), np.linspace(0, 20, 801), [87, 89, 104]])
ARGUMENTS = np.float32([*SIZES, *-SIZES, np.nan])


def activated(values, activation):
    return ops.conv2d(values.reshape(1, 1, -1, 1), [[[[1]]]], activation=activation).ravel()


@pytest.mark.quick
def test_there_are_sixteen():
    assert len(DEFAULTS) == 16


@pytest.mark.parametrize("name", DEFAULTS)
@pytest.mark.parametrize("factors", [(), (0.75, -0.5)], ids=["usual", "given"])
def test_over_the_whole_range(name, factors):
    with np.errstate(over="ignore"):
        expected = np.float32(reference.activate(ARGUMENTS.astype(float), name, *factors))
    actual = activated(ARGUMENTS, ops.Activation(name, *factors) if factors else name)
    # A driver's exp loses digits with the size of its argument, so the far tails are absolute.
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", ["tanh", "elu"])
def test_small_arguments_keep_their_digits(name):
    small = np.float32([-1e-30, -1e-8, 1e-8])
    np.testing.assert_allclose(activated(small, name), small, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("relu6", [0, 6]),
        ("sigmoid", [0, 1]),
        ("tanh", [-1, 1]),
        ("elu", [-1, np.inf]),
        ("sqrt", [np.nan, np.inf]),
        *((name, [0, np.inf]) for name in ("relu", "hard_swish", "soft_relu", "gelu", "silu")),
    ],
)
def test_infinities_give_the_limits(name, limits):
    np.testing.assert_allclose(activated(np.float32([-np.inf, np.inf]), name), limits, rtol=1e-6)


def test_a_factor_of_zero_stops_an_infinity():
    infinities = np.float32([-np.inf, np.inf])
    assert activated(infinities, ops.Activation("tanh", 1, 0)).tolist() == [0, 0]
    assert activated(infinities, ops.Activation("linear", 0, 2)).tolist() == [2, 2]


@pytest.mark.quick
def test_a_factor_too_large_for_any_float_is_refused():
    with pytest.raises(ops.ValidationError, match="a finite number"):
        activated(ARGUMENTS, ops.Activation("elu", 10**400))


@pytest.mark.parametrize(
    ("alias", "name"), [("relu6", "bounded_relu"), ("sigmoid", "logistic"), ("silu", "swish")]
)
def test_aliases(alias, name):
    np.testing.assert_array_equal(activated(ARGUMENTS, alias), activated(ARGUMENTS, name))


@pytest.mark.parametrize(
    ("tile", "name"),
    [*zip(ALL_FAMILIES, ["gelu", "swish", "tanh", "hard_swish", "elu"], strict=True)],
    ids=str,
)
def test_fused_in_every_family(device, tile, name):
    assert len(check(case((1, 4, 5, 6, 3), 2, 5, activation=name), device, tile).steps) == 1
