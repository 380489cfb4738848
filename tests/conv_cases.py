"""Convolution cases, and the one way in which they are checked."""

import itertools
import math
from dataclasses import dataclass
from unittest import mock

import numpy as np

import wgpu_ops as ops
from tests import reference
from tests.support import (
    assert_keeps_limits,
    assert_same_bits,
    plan_of,
    poison_pool,
    poisoned,
    random,
    random_bits,
)
from wgpu_ops.conv.families.direct import DepthwiseTile, DirectTile
from wgpu_ops.conv.families.gemm import GemmTile, RegisterTile
from wgpu_ops.conv.families.patch import PatchTile
from wgpu_ops.conv.families.stem import StemTile
from wgpu_ops.conv.tuning.choose import TILES
from wgpu_ops.conv.tuning.costs import STEM_SPEEDS

TOLERANCE = 1e-5
FAST_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 1e-3


@dataclass
class Case:
    """Shapes are given channels last, and rearranged to the layouts in `options`."""

    src_shape: tuple
    kernel: tuple
    columns: int
    has_bias: bool
    options: dict
    dtype: str = "f4"  # of src. Weights are float32 beside integers.
    is_transposed: bool = False

    def __str__(self):
        options = "".join(f" {name}={value}" for name, value in self.options.items())
        return f"{self.src_shape} {self.kernel} to {self.columns} {self.dtype}{options}"

    @property
    def operator(self):
        return operator_for(len(self.src_shape), self.is_transposed)

    def arrays(self):
        axes = "DHW"[-len(self.kernel) :]
        layout = self.options.get("layout", f"N{axes}C")
        groups, channels = self.options.get("groups", 1), self.src_shape[-1]
        if self.is_transposed:
            usual = f"IO{axes}" if layout[1] == "C" else f"{axes}OI"
            weights = random(*self.kernel, channels, self.columns // groups, seed=1)
        else:
            usual = f"OI{axes}" if layout[1] == "C" else f"{axes}IO"
            weights = random(*self.kernel, channels // groups, self.columns, seed=1)
        is_float = self.dtype[0] == "f"
        src = random(*self.src_shape) if is_float else random_bits(self.src_shape, self.dtype)
        real = self.dtype if is_float else "f4"
        return (
            np.einsum(f"N{axes}C->{layout}", src.astype(self.dtype)),
            np.einsum(
                f"{axes}IO->{self.options.get('weights_layout', usual)}", weights.astype(real)
            ),
            random(self.columns, seed=2).astype(real) if self.has_bias else None,
        )


def case(src_shape, kernel, columns, bias=True, dtype="f4", transposed=False, **options):
    kernel = (kernel,) * (len(src_shape) - 2) if isinstance(kernel, int) else kernel
    return Case(src_shape, kernel, columns, bias, options, dtype, transposed)


def operator_for(rank, is_transposed):
    if is_transposed:
        return ops.ConvTranspose2d if rank == 4 else ops.ConvTranspose3d
    return ops.DirectConv2d if rank == 4 else ops.DirectConv3d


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

# Every tile also gets one of these in turn, and each family all of them.
OTHER_TYPES = [
    case((2, 9, 11, 8), 3, 12, dtype="f2", padding=1, activation="relu"),
    case((1, 4, 9, 5, 3), 2, 5, dtype="f2", padding="same"),
    case((2, 9, 11, 4), 3, 5, dtype="u1", padding=1),
    case((2, 9, 11, 3), 3, 4, dtype="i2", padding=1),
]
QUANTISED = [
    case((2, 9, 7, 16), 3, 8, dtype="i1", padding=1),
    case((1, 4, 9, 5, 4), 2, 5, dtype="u1", padding="same", bias=False),
    case((2, 9, 7, 7), (3, 2), 6, dtype="i1", padding=2, stride=(1, 2)),
]
FAST = [
    case((2, 9, 14, 20), 3, 12, padding=1, activation="relu", fast_math=True),
    case((2, 5, 21, 10, 5), 3, 7, padding="same", dilation=(1, 2, 3), fast_math=True),
    case((1, 7, 6, 5, 4), (2, 3, 3), 4, stride=(2, 1, 1), layout="NCDHW", fast_math=True),
    case((1, 9, 10, 8), 3, 5, dtype="f2", bias=False, weights_layout="OWHI", fast_math=True),
    case((1, 9, 10, 3), 3, 8, dtype="i2", padding=((0, 2), (1, 0)), fast_math=True),
    case((2, 11, 9, 6), 5, 12, padding=2, dilation=(1, 2), fast_math=True),
    case((1, 6, 9, 8, 8), (2, 5, 5), 7, padding=(0, 2, 1), layout="NCDHW", fast_math=True),
]
# For the patch that applies Winograd's method down its strips.
FAST_STRIPS = [
    *(FAST[number] for number in (0, 1, 3, 4)),
    case((2, 27, 9, 12), 3, 80, groups=2, stride=(1, 2), layout="NCHW", fast_math=True),
    case((1, 7, 9, 4), 6, 4, stride=2, padding=1, transposed=True, fast_math=True),
]
DEEP = [
    case((2, 7, 9, 6, 8), 3, 12, padding=1, activation="relu", fast_math=True),
    case((1, 13, 6, 11, 5), 3, 7, padding=((3, 0), 1, 0), dilation=(2, 1, 3), fast_math=True),
    case((2, 3, 5, 6, 6), 3, 4, dtype="f2", bias=False, layout="NCDHW", fast_math=True),
]
# With weights staged or not, vector loads or not, and several boxes each way.
STEMS = [
    case((2, 19, 21, 3), 3, 37, padding=1, activation="relu"),
    case((1, 4, 18, 9, 4), (2, 3, 3), 68, bias=False, padding="same", dilation=(2, 2, 1)),
    case((2, 37, 21, 3), (5, 4), 8, dtype="f2", stride=2, padding=((2, 0), (1, 3))),
    case((2, 5, 9, 18, 2), (3, 1, 2), 12, dtype="u1", groups=2, stride=(2, 1, 1), layout="NCDHW"),
]
SLICEABLE = [
    case((2, 9, 5, 32), 3, 12, padding=1, activation="relu"),
    case((1, 3, 4, 5, 16), 2, 68, dtype="f2", stride=2, layout="NCDHW"),
]
PLANAR = [
    case((2, 9, 11, 4), 3, 6, padding=1, layout="NCHW"),
    case((2, 3, 9, 5, 6), 2, 12, dtype="u1", groups=2, stride=(1, 2, 1), layout="NCDHW"),
]


def _cases_for(index, tile):
    if isinstance(tile, PatchTile):  # They are many, so each takes every other case.
        return (AWKWARD + WIDE)[index % 2 :: 2]
    return AWKWARD if isinstance(tile, DirectTile) else AWKWARD + WIDE


FORCED = [(tile, each) for index, tile in enumerate(TILES) for each in _cases_for(index, tile)]
FORCED += itertools.product(STEM_SPEEDS, STEMS)
# GemmTile loads pairs where it cannot load quads. Some quads then straddle two taps.
FORCED += [(TILES[0], case((2, 9, 7, 30), 3, 5, padding=1, stride=2))]

# The tile of each family that compiles fastest, for tests of what they have in common.
FAMILIES = [GemmTile(32, 32, 32, 4, 4), DirectTile(2, 64), RegisterTile(32, 32, 4)]
STEM = StemTile(8, 16, 32, 8)
ALL_FAMILIES = [*FAMILIES, DepthwiseTile(4, 128), PatchTile(4, 8, 32, 16, 4)]


def problem_of(each):
    arrays = zip(("src", "weights", "bias"), each.arrays(), strict=True)
    infos = {name: ops.TensorInfo(a.shape, a.dtype) for name, a in arrays if a is not None}
    options = ops.ConvTransposeInfo if each.is_transposed else ops.ConvInfo
    return each.operator._checker(infos, options(**each.options))


def configure(operator_class, operands, info, device, tile=None):
    """Return a configured operator, on `tile` if one is given."""
    operator = operator_class(device=device)
    if tile is None:
        operator.configure(*operands, info)
        return operator
    with (
        mock.patch("wgpu_ops.conv.op.choose_kernel", return_value=tile),
        mock.patch.object(device, "_programs", type(device._programs)(1)),
    ):
        operator.configure(*operands, info)
    return operator


def convolve(arrays, options, device, tile=None, is_transposed=False):
    """Run on arrays or Tensors into poisoned memory. Return the result and its plan."""
    operator_class = operator_for(len(arrays[0].shape), is_transposed)
    tensors = [
        ops.Tensor.from_numpy(each, device=device) if isinstance(each, np.ndarray) else each
        for each in arrays
    ]
    info = (ops.ConvTransposeInfo if is_transposed else ops.ConvInfo)(**options)
    operator = configure(operator_class, [*tensors, None], info, device, tile)
    plan, instance = plan_of(operator), operator._configuration.instance
    assert_keeps_limits(plan, device._target.limits)
    dst = poisoned(instance.infos["dst"], device)
    for buffer in instance.packed.values():
        device._manager.upload(buffer, np.full(buffer.size, 0xFF, np.uint8))
    poison_pool(device, plan.scratch.values())
    return operator.run(dst=dst).numpy(), plan


def check(case, device, tile=None):
    """Compare with float64, as a whole and element by element. Return the plan."""
    arrays = case.arrays()
    actual, plan = convolve(arrays, case.options, device, tile, case.is_transposed)
    oracle = reference.convolve_transposed if case.is_transposed else reference.convolve
    options = {name: value for name, value in case.options.items() if name != "fast_math"}
    expected = oracle(*arrays, **options)
    absolute = (each if each is None else np.abs(each.astype(float)) for each in arrays)
    magnitude = oracle(*absolute, **{**options, "activation": None})
    tolerance = TOLERANCE
    if case.options.get("fast_math"):
        # Winograd's outputs share their rounding errors, even one whose window is all padding.
        tolerance, magnitude = FAST_TOLERANCE, np.mean(magnitude)
    if case.dtype == "f2":
        tolerance = FLOAT16_TOLERANCE
    assert (actual.shape, actual.dtype) == (expected.shape, arrays[1].dtype)
    subnormal = np.finfo(actual.dtype).smallest_subnormal
    assert np.all(np.abs(actual - expected) <= tolerance * magnitude + subnormal)
    if np.count_nonzero(expected) >= 16:  # Fewer may all be sums that happen to cancel.
        assert reference.relative_error(actual, expected) <= tolerance
    return plan


def quantised_operands(case, device, is_per_channel=False, zeros=(3, -7, 5)):
    """Random levels of the case's type, with scales that use most of the result's range."""
    src, weights, bias = case.arrays()
    weights = random_bits(weights.shape, case.dtype)[::-1]
    bias = None if bias is None else np.int32(bias * 5000)
    src_zero, weights_zero, dst_zero = (zero + 128 * (case.dtype == "u1") for zero in zeros)
    scale = np.linspace(0.01, 0.03, case.columns) if is_per_channel else 0.02
    dst = ops.Quantization(0.2 * math.sqrt(weights.size / case.columns), dst_zero)
    operands = [
        ops.Tensor.from_numpy(src, ops.Quantization(0.1, src_zero), device),
        ops.Tensor.from_numpy(weights, ops.Quantization(scale, weights_zero), device),
        bias,
    ]
    return operands, dst


def exact_sums(operands, options):
    """Return the sums, and the weights' scale of each."""
    src, weights = (
        each.numpy().astype(int) - each.info.quantization.zero_point for each in operands[:2]
    )
    sums = reference.convolve(src, weights, operands[2], **{**options, "activation": None})
    scales = np.atleast_1d(operands[1].info.quantization.scale)
    if options.get("layout", "NHWC")[1] == "C":
        scales = scales.reshape(-1, *[1] * (sums.ndim - 2))
    return sums.astype(int), scales


def check_quantised(case, device, tile=None, bounds=(-999, 999), **quantisation):
    """Compare with ACL's steps bit for bit. `bounds` are the activation's, in levels."""
    operands, dst = quantised_operands(case, device, **quantisation)
    actual, plan = convolve(operands, {**case.options, "dst_quantization": dst}, device, tile)
    sums, scales = exact_sums(operands, case.options)
    steps = np.frompyfunc(reference.requantize, 4, 1)(sums.astype(object), 0.1, scales, dst.scale)
    levels = np.clip(steps.astype(int), *bounds) + dst.zero_point
    limits = np.iinfo(case.dtype)
    assert_same_bits(actual, np.clip(levels, limits.min, limits.max).astype(case.dtype))
    assert len(np.unique(actual)) > 4
    return plan
