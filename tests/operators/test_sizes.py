"""Tensors larger than a binding in every operator, type and layout, up to the largest buffer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import conv_cases, pad_cases, scatter_cases
from tests.support import assert_same_bits, dispatches, random_bits
from wgpu_ops.core.checks import MAX_ADDRESSABLE_BYTES

LARGEST_BINDING = 2048

devices = st.fixed_dictionaries(
    {"max-storage-buffer-binding-size": st.integers(1024, LARGEST_BINDING)},
    optional={
        "min-storage-buffer-offset-alignment": st.just(256),
        "max-storage-buffers-per-shader-stage": st.just(8),
    },
).map(lambda limits: ops.Device(limits=limits))


def shapes(rank):
    """Of more elements than a binding has bytes, with the long axis in any place."""
    sizes = {2: [(2, 1100), (47, 45), (700, 3)], 3: [(2, 2, 600), (13, 14, 12), (350, 3, 2)]}
    return st.sampled_from(sizes[rank]).flatmap(st.permutations).map(tuple)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NDHWC", "NCDHW"])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *[(kind, dtype) for kind in ("direct", "transposed") for dtype in ("f4", "f2")],
        *[("direct", dtype) for dtype in ("u1", "i1", "u2", "i2")],
        ("transposed", "u2"),
        *[("quantised", dtype) for dtype in ("u1", "i1")],
    ],
)
@settings(max_examples=2)
@given(st.data(), devices)
def test_convolution(kind, dtype, layout, data, device):
    shape = (1, *data.draw(shapes(len(layout) - 2)), 2)
    options = {"layout": layout, "padding": 1, "dtype": dtype, "transposed": kind == "transposed"}
    check = conv_cases.check_quantised if kind == "quantised" else conv_cases.check
    stride = 2 if kind == "transposed" else 1
    assert len(check(conv_cases.case(shape, 2, 3, stride=stride, **options), device).steps) > 1


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
@settings(max_examples=4)
@given(shapes(2) | shapes(3), st.sampled_from(pad_cases.MODES), devices)
def test_pad(dtype, shape, mode, device):
    assert len(pad_cases.check(shape, dtype, (3, 2), mode, device).steps) > 1


@pytest.mark.parametrize("dtype", scatter_cases.DTYPES)
@settings(max_examples=3)
@given(shapes(2), st.sampled_from(scatter_cases.FUNCTIONS), st.sampled_from([1, 2]), devices)
def test_scatter(dtype, shape, function, length, device):
    indices = scatter_cases.random_indices(shape, [600 if length == 2 else 5], length)
    plan = scatter_cases.check(shape, indices, dtype, function, device)
    assert any("dst_1" in step.ranges for step in dispatches(plan))


@pytest.fixture
def largest():
    """The bytes of the largest buffer, on a device that gives its memory back afterwards."""
    with ops.Device() as device:
        yield device, min(device.limits["max-buffer-size"] // 16 * 16, MAX_ADDRESSABLE_BYTES)


def rows_that_differ(rows, row_shape):
    """Much quicker to make than so many random numbers."""
    return np.resize(random_bits((1021, *row_shape), "u1"), (rows, *row_shape))


@pytest.mark.large
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_convolution_and_quantisation_in_the_largest_buffer(largest, layout):
    device, size = largest
    image = rows_that_differ(size // (4 * 999 * 2), (999, 2))[np.newaxis]
    levels = ops.Quantization(0.5, 3)
    src = ops.dequantize(ops.Tensor.from_numpy(np.einsum(f"NHWC->{layout}", image), levels, device))
    # Each pixel takes the swapped channels of the one below.
    weights = np.float32([[[[0, 0], [0, 0]]], [[[0, 1], [1, 0]]]])
    dst = ops.conv2d(src, weights, layout=layout, weights_layout="HWIO")
    actual = np.einsum(f"{layout}->NHWC", ops.quantize(dst, levels, "uint8").numpy())
    assert np.array_equal(actual, image[:, 1:, :, ::-1])


@pytest.mark.large
def test_pad_in_the_largest_buffer(largest):
    device, size = largest
    image = rows_that_differ(size // 4099 - 5, (4099 - 5,))
    padded = ops.pad(ops.Tensor.from_numpy(image, device=device), (2, 3), "wrap").numpy()
    assert np.array_equal(padded, np.pad(image, (2, 3), "wrap"))


@pytest.mark.large
@pytest.mark.parametrize(("dtype", "function"), [("u1", "update"), ("i2", "add"), ("f4", "add")])
def test_scatter_in_the_largest_buffer(largest, dtype, function):
    device, size = largest
    length = size // np.dtype(dtype).itemsize
    indices = np.linspace(0, length - 1, 999).astype(np.int64)
    updates = np.arange(999).astype(dtype) % 100 + 1
    tensor = ops.Tensor.from_numpy(updates, device=device)
    dst = ops.scatter(None, tensor, indices, function, shape=length).numpy()
    assert_same_bits(dst[indices], updates)
    assert np.count_nonzero(dst) == len(updates)
