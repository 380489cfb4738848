"""A table of calls of the operators between convolutions, and how one is checked."""

from typing import NamedTuple

import numpy as np

import wgpu_ops as ops
from tests.layer_reference import BY_NAME
from tests.reference import relative_error
from tests.support import poisoned, random

TOLERANCES = {"float32": 1e-5, "float16": 1e-3}


class Array:
    """Stands for random numbers of this shape."""

    def __init__(self, *shape, is_positive=False):
        self.shape, self.is_positive = shape, is_positive

    def __repr__(self):
        return "x".join(map(str, self.shape)) or "scalar"


class Integers(Array):
    """Stands for random ones from `-bound` to below `bound`. With a bound of 0, for booleans."""

    def __init__(self, *shape, bound, dtype="int64"):
        super().__init__(*shape)
        self.bound, self.dtype = bound, dtype

    def made(self, seed):
        numbers = np.random.default_rng(seed).integers(
            -self.bound or -3, self.bound or 1, self.shape
        )
        return numbers.astype(self.dtype if self.bound else bool)


class Case(NamedTuple):
    function: str
    arguments: tuple
    options: dict

    def __str__(self):
        options = (f"{name}={value}" for name, value in self.options.items())
        return f"{self.function}({', '.join([*map(str, self.arguments), *options])})"

    def call(self, function, dtype, convert, **more):
        seeds = iter(range(99))

        def made(value):
            if isinstance(value, list):
                return [*map(made, value)]
            if not isinstance(value, Array):
                return value
            if isinstance(value, Integers):
                return convert(value.made(next(seeds)))
            numbers = random(*value.shape, seed=next(seeds))
            return convert(np.asarray(abs(numbers) + 1 if value.is_positive else numbers, dtype))

        options = {name: made(value) for name, value in self.options.items()}
        return function(*map(made, self.arguments), **options, **more)

    def expected(self, dtype):
        return np.asarray(self.call(BY_NAME[self.function], dtype, _widened))


def _widened(array):
    return array.astype("f8") if array.dtype.kind == "f" else array


def case(function, *arguments, **options):
    return Case(function, arguments, options)


def assert_close(actual, expected, dtype):
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert actual.dtype == expected.dtype
        assert np.array_equal(actual, expected)
        return
    assert actual.dtype == dtype
    assert relative_error(actual, expected) <= TOLERANCES[dtype]
    # A few wrong elements would hide in the norm.
    assert np.abs(actual - expected).max() <= 2 * TOLERANCES[dtype] * np.abs(expected).max()


def check(each, dtype, device):
    """Run on Tensors, into a poisoned one."""
    expected = each.expected(dtype)
    info = ops.TensorInfo(expected.shape, dtype if expected.dtype.kind == "f" else expected.dtype)
    out, function = poisoned(info, device), getattr(ops, each.function)
    each.call(function, dtype, lambda x: ops.Tensor.from_numpy(x, device=device), out=out)
    assert_close(out.numpy(), expected, dtype)


A, N = Array, Integers
CASES = [
    case("add", A(3, 7, 41), A(3, 7, 41)),
    case("sub", A(5, 9, 7, 8), A(8)),
    case("mul", A(2, 12, 5, 8), A(12, 1, 1)),
    case("div", A(67, 1), A(1, 19, is_positive=True)),
    case("maximum", A(), A(1203)),
    case("minimum", A(2, 1, 3, 1, 2, 1, 3, 1), A(3, 1, 2, 1, 3, 1, 4)),
    case("prelu", A(2, 9, 7, 12), A(12)),
    case("prelu", A(2, 5, 6, 4, 5), A(5), layout="NCDHW"),
    case("activate", A(1, 1111), "gelu"),
    case("max_pool2d", A(2, 17, 15, 8), 3, 2, 1),
    case("max_pool2d", A(2, 3, 20, 13), (3, 2), 2, dilation=2, ceil_mode=True, layout="NCHW"),
    case("max_pool3d", A(1, 8, 9, 10, 3), 2),
    case("max_pool3d", A(2, 7, 6, 9, 4), "global"),
    case("avg_pool2d", A(1, 14, 19, 5), 3, 2, 1, ceil_mode=True),
    case("avg_pool2d", A(2, 13, 12, 4), (5, 4), 1, [(4, 0), (1, 2)], count_include_pad=False),
    case("avg_pool2d", A(2, 6, 15, 14), "global", layout="NCHW"),
    case("avg_pool3d", A(1, 2, 9, 8, 11), 3, (1, 2, 2), 1, layout="NCDHW"),
    case("interpolate", A(2, 7, 9, 8), scale_factor=2),
    case("interpolate", A(1, 3, 23, 19), (8, 32), mode="nearest-exact", layout="NCHW"),
    case("interpolate", A(1, 5, 6, 7, 4), scale_factor=(1, 2, 1.5), mode="trilinear"),
    case(
        "interpolate", A(1, 3, 31, 17), (9, 20), mode="bilinear", align_corners=True, layout="NCHW"
    ),
    case("interpolate", A(2, 300, 1), 777, mode="linear"),
    case("batch_norm", A(2, 9, 8, 8), A(8), A(8, is_positive=True), A(8), A(8), activation="relu"),
    case("batch_norm", A(3, 5, 4, 5, 6), A(5), A(5, is_positive=True), eps=0.1, layout="NCDHW"),
    case("instance_norm", A(2, 6, 5, 7, 8), weight=A(8), bias=A(8), activation="leaky_relu"),
    case("instance_norm", A(2, 3, 15, 13), bias=A(3), layout="NCHW"),
    case("group_norm", A(5, 9, 8, 6), 3, A(6), A(6)),
    case("group_norm", A(6, 8, 3, 4, 5), 2, A(8), layout="NCDHW"),
    case("layer_norm", A(3, 11, 40), 40, A(40), A(40)),
    case("layer_norm", A(2, 5, 3, 7, 5), (3, 7, 5), bias=A(3, 7, 5), eps=0.1),
    case("layer_norm", A(9, 1, 131), [1, 131], A(1, 131)),
    case("softmax", A(7, 200)),
    case("softmax", A(2, 3, 15, 16), 1),
    case("argmax", A(9, 9, 9, 3), -1, dtype="uint8"),
    case("argmax", A(2, 300, 4), 1, True),
    case("argmax", A(1, 500, 5), 0, dtype="uint16"),
    case("mean", A(3, 70, 2, 5, 4), (1, 3)),
    case("mean", A(40, 3, 9), (0, -1), True),
    case("mean", A(4201, is_positive=True)),
    case("cat", [A(2, 9, 8, 4), A(2, 9, 8, 0), A(2, 9, 8, 3)], -1),
    case("cat", [A(50, 11), A(1, 11), A(70, 11)], 0),
    case("strided_slice", A(9, 20, 21), np.s_[1:-1, ..., ::-2]),
    case("strided_slice", A(60, 50), np.s_[50:3:-3, 4:48]),
    case("permute", A(3, 17, 6, 7), (0, 2, 3, 1)),
    case("permute", A(2, 3, 2, 2, 3, 2, 2, 3), (7, 6, 5, 4, 3, 2, 1, 0)),
    case("matmul", A(37, 50), A(50, 21)),
    case("matmul", A(3, 1, 9, 12), A(4, 12, 7)),
    case("matmul", A(2, 3, 1, 5, 6), A(3, 4, 6, 5)),
    case("matmul", A(16), A(2, 5, 16, 8)),
    case("matmul", A(2, 30, 25), A(25)),
    case("matmul", A(2, 3, 300), A(2, 300, 2)),
    case("matmul", A(3, 101, 219), A(219)),
    case("matmul", A(219), A(219, 304)),
    case("where", N(9, 1, 8, bound=0), A(7, 8), A(9, 7, 1)),
    case(
        "where", N(50, 13, bound=0), N(13, bound=99, dtype="int8"), N(50, 1, bound=9, dtype="int16")
    ),
    case("where", N(7, 3, bound=0), A(5, 7, 3), A(3)),
    case("where", N(9, 1, bound=0), A(5, 9, 2), A(5, 1, 2)),
    case("sum", A(19, 7), 1),
    case("max_pool2d", A(3, 7, 9, 10), 3, 2, padding=1, layout="NCHW"),
    case("interpolate", A(3, 7, 6, 5), (9, 7), mode="bilinear", layout="NCHW"),
    case("sum", A(3, 70, 5, 4), (1, 2)),
    case("sum", N(70, 9, bound=2**20), 0, True),
    case("sum", N(9, 130, bound=0), 1),
    case("amax", A(5, 90, 4), 1),
    case("amax", N(30, 25, bound=99, dtype="int8"), -1),
    case("amin", A(40, 3, 9), (0, 2), True),
    case("amin", N(5, 80, bound=2**31), 1),
    case("gather", A(9, 40, 6), 1, N(7, 11, 6, bound=40)),
    case("gather", N(300, 3, bound=2**60), 0, N(50, 3, bound=300, dtype="int16")),
    case("gather", N(9, 31, bound=99, dtype="int8"), -1, N(9, 77, bound=31, dtype="int32")),
    case("grid_sample", A(2, 9, 8, 8), A(2, 5, 11, 2)),
    case("grid_sample", A(2, 8, 5, 4), A(2, 3, 7, 2), layout="NCHW"),
    case("grid_sample", A(1, 3, 20, 17), A(1, 9, 9, 2), "bicubic", "reflection", layout="NCHW"),
    case("grid_sample", A(1, 7, 6, 9, 3), A(1, 4, 5, 6, 3), "bilinear", "border", True),
    case(
        "grid_sample",
        A(2, 2, 5, 6, 7),
        A(2, 3, 4, 5, 3),
        "nearest",
        "reflection",
        True,
        layout="NCDHW",
    ),
    case("attention", A(2, 3, 19, 8), A(2, 3, 41, 8), A(2, 3, 41, 12)),
    case("attention", A(3, 30, 5), A(1, 30, 5), A(30, 3), A(3, 1, 30), is_causal=True, scale=0.7),
    case(
        "attention", A(2, 4, 6, 4), A(2, 2, 9, 4), A(2, 2, 9, 4), N(6, 9, bound=0), enable_gqa=True
    ),
    case("attention", A(5, 84), A(7, 84), A(7, 90)),
    case("linear", A(1, 219), A(303, 219), A(303), activation="relu"),
    case("linear", A(2, 3, 40), A(36, 40), A(36), activation="relu"),
]

# On a GPU, the threads of a workgroup work together on these.
SHARED_OUT = [
    case("matmul", A(33, 2001), A(2001)),
    case("matmul", A(3, 16_500), A(16_500, 2)),
    case("matmul", A(2, 3, 16_385), A(2, 16_385, 2)),
    case("linear", A(2, 17_408), A(3, 17_408), A(3), activation="relu"),
    case("instance_norm", A(2, 41, 37, 36), weight=A(36), bias=A(36)),
    case("group_norm", A(1, 6, 50, 60), 2, layout="NCHW"),
    case("layer_norm", A(3, 11, 40), 40, A(40), A(40)),
    case("softmax", A(7, 1201)),
    case("softmax", A(2, 70, 5), 1),
    case("softmax", A(333, 35), 0),
    case("layer_norm", A(3, 1001), 1001, A(1001), A(1001)),
    case("argmax", A(2, 3000, 12), 1, True),
    case("mean", A(3, 14, 14, 20), (1, 2)),
    case("sum", N(170, 9, bound=2**20), 0, True),
    case("amin", A(5, 90, 4), 1),
    case("avg_pool2d", A(1, 3, 150, 8), (2, 70), (1, 9), padding=[(0, 0), (30, 30)]),
    case("attention", A(2, 3, 19, 8), A(2, 3, 41, 8), A(2, 3, 41, 12)),
    case("attention", A(3, 70, 5), A(1, 70, 5), A(70, 3), A(3, 1, 70), is_causal=True, scale=0.7),
    case("attention", A(17, 84), A(7, 84), A(7, 90)),
    # These load four taps at a time, and end within a batch.
    case("argmax", A(3, 20_004), 1),
    case("mean", A(5, 1004), 1),
    case("softmax", A(2, 16_388)),
    case("layer_norm", A(2, 16_388), 16_388),
    case("amin", A(3, 132), 1),
    case("matmul", A(33, 2004), A(2004)),
]
