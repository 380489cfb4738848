"""Convolution cases, and the one way in which they are checked."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

import wgpu_ops as ops
from tests import reference
from tests.support import assert_keeps_limits, plan_of, poison_pool, poisoned, random
from wgpu_ops.conv import operators
from wgpu_ops.conv.choose import TILES
from wgpu_ops.conv.tiles import DirectTile, GemmTile, RegisterTile

TOLERANCE = 1e-5


@dataclass
class Case:
    """Shapes are given channels last, and rearranged to the layouts in `options`."""

    src_shape: tuple
    kernel: tuple
    columns: int
    has_bias: bool
    options: dict

    def __str__(self):
        options = "".join(f" {name}={value}" for name, value in self.options.items())
        return f"{self.src_shape} {self.kernel} to {self.columns}{options}"

    @property
    def operator(self):
        return ops.DirectConv2d if len(self.kernel) == 2 else ops.DirectConv3d

    def arrays(self):
        axes = "DHW"[-len(self.kernel) :]
        layout = self.options.get("layout", f"N{axes}C")
        usual = f"OI{axes}" if layout[1] == "C" else f"{axes}IO"
        weights = random(*self.kernel, self.src_shape[-1], self.columns, seed=1)
        return (
            np.einsum(f"N{axes}C->{layout}", random(*self.src_shape)),
            np.einsum(f"{axes}IO->{self.options.get('weights_layout', usual)}", weights),
            random(self.columns, seed=2) if self.has_bias else None,
        )


def case(src_shape, kernel, columns, bias=True, **options):
    kernel = (kernel,) * (len(src_shape) - 2) if isinstance(kernel, int) else kernel
    return Case(src_shape, kernel, columns, bias, options)


# Every tile gets each of these. Between them, vector and scalar loads and stores, ragged tiles,
# odd and even numbers of stages, both ranks and each part of the epilogue meet in pairs.
AWKWARD = [
    case((2, 19, 11, 3), 3, 5, padding=1, activation="relu"),
    case((1, 5, 18, 7, 4), (2, 3, 3), 12, bias=False, padding="same", dilation=(1, 2, 1)),
    case((3, 23, 9, 8), (3, 2), 7, bias=False, stride=(2, 1), padding=((2, 0), (1, 3))),
    case((1, 3, 37, 4, 5), (2, 2, 1), 8, stride=(2, 3, 2), dilation=2, rounding="ceil"),
]
# Too many channels to unroll, so only for the matrix tiles.
WIDE = [
    case((2, 9, 10, 20), 3, 132, padding=1, activation="relu"),
    case((1, 4, 7, 6, 21), (2, 1, 3), 67, padding=(0, 1, 1), layout="NCDHW"),
]

FORCED = [(tile, each) for tile in TILES for each in AWKWARD] + [
    (tile, each) for tile in TILES if not isinstance(tile, DirectTile) for each in WIDE
]

# The tile of each family that compiles fastest, for tests of what they have in common.
FAMILIES = [GemmTile(32, 32, 32, 4, 4), DirectTile(2, 64), RegisterTile(32, 32, 4)]


def tile_name(tile):
    return "-".join([type(tile).__name__, *map(str, vars(tile).values())])


def configure(operator_class, operands, info, device, tile=None):
    """Return a configured operator, on `tile` if one is given."""
    operator = operator_class(device=device)
    if tile is None:
        operator.configure(*operands, info)
        return operator
    with (
        mock.patch.object(operators, "choose_tile", return_value=tile),
        mock.patch.object(device, "_programs", type(device._programs)(1)),
    ):
        operator.configure(*operands, info)
    return operator


def convolve(arrays, options, device, tile=None):
    """Run into poisoned memory. Return the result and its plan."""
    operator_class = ops.DirectConv2d if arrays[0].ndim == 4 else ops.DirectConv3d
    tensors = [None if a is None else ops.Tensor.from_numpy(a, device=device) for a in arrays]
    operator = configure(operator_class, [*tensors, None], ops.ConvInfo(**options), device, tile)
    plan, configuration = plan_of(operator), operator._configuration
    assert_keeps_limits(plan, device._target.limits)
    dst = poisoned(configuration.infos["dst"], device)
    for buffer in configuration.packed.values():
        device._manager.upload(buffer, np.full(buffer.size, 0xFF, np.uint8))
    poison_pool(device, plan.scratch.values())
    return operator.run(dst=dst).numpy(), plan


def check(case, device, tile=None):
    """Compare with float64, as a whole and element by element. Return the plan."""
    arrays = case.arrays()
    actual, plan = convolve(arrays, case.options, device, tile)
    expected = reference.convolve(*arrays, **case.options)
    magnitude = reference.convolve(*(a if a is None else np.abs(a) for a in arrays), **case.options)
    assert actual.shape == expected.shape
    assert np.all(np.abs(actual - expected) <= TOLERANCE * magnitude)
    if np.count_nonzero(expected) >= 16:  # Fewer may all be sums that happen to cancel.
        assert reference.relative_error(actual, expected) <= TOLERANCE
    return plan
