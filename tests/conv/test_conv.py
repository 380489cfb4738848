"""What convolution computes, with the kernel that the library chooses."""

import itertools

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import FAMILIES, case, check
from tests.support import random, spying_on


def ones(*shape):
    return np.ones(shape, np.float32)


def test_reference_agrees_with_scipy():
    src, weights = random(1, 7, 8, 9, 2), random(2, 3, 2, 2, 1)
    dilated = np.zeros((2, 5, 2, 2))
    dilated[:, ::2] = weights[..., 0]
    padded = np.pad(src[0].astype(float), [(1, 0), (2, 2), (0, 3), (0, 0)])
    expected = scipy.signal.correlate(padded, dilated, "valid", "direct")[::2, :, ::3]
    options = {"stride": (2, 1, 3), "dilation": (1, 2, 1), "padding": ((1, 0), 2, (0, 3))}
    np.testing.assert_allclose(reference.convolve(src, weights, **options)[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "ordinary",
    [
        *(case((1, 16, 16, channels), 3, 32, padding=1) for channels in (3, 5, 6, 9)),
        case((2, 13, 12, 6), (1, 5), 4, padding=(1, 2), layout="NCHW"),
        case((2, 13, 12, 1), 4, 3, padding="same", stride=3, layout="NCHW"),
        case((3, 2, 2, 5), 2, 3, layout="NCHW"),
        case((1, 70, 45, 37), 1, 1, padding="valid", layout="NCHW"),
        case((1, 9, 9, 3), 3, 4, layout="NHWC", weights_layout="OHWI"),
        case((2, 6, 7, 8, 3), 3, 5, padding="same", dilation=2, layout="NCDHW", activation="relu"),
        case((1, 6, 7, 8, 3), (3, 1, 2), 5, layout="NDHWC", weights_layout="ODHWI"),
        case((1, 6, 7, 8, 3), (3, 1, 2), 5, layout="NCDHW", weights_layout="WIDOH"),
        case((1, 4, 4, 2), 1, 2, padding=5, activation="identity"),
        case((1, 20, 20, 20, 5), 3, 5, padding="same", dilation=16),
        case((1, 32, 48, 3), 16, 24, stride=16),
    ],
    ids=str,
)
def test_matches_float64(device, ordinary):
    check(ordinary, device)


def test_every_weights_layout(device):
    for letters in itertools.permutations("HWIO"):
        check(case((1, 6, 7, 4), (2, 3), 5, weights_layout="".join(letters)), device)


def test_same_padding_puts_the_odd_element_after():
    dst = ops.conv2d(ones(1, 4, 4, 1), ones(3, 3, 1, 1), stride=2, padding="same")
    assert dst[0, :, :, 0].tolist() == [[9, 6], [6, 4]]


def test_uneven_padding_in_3d():
    dst = ops.conv3d(ones(1, 4, 4, 4, 1), ones(2, 2, 2, 1, 1), padding=[(0, 1)] * 3)
    assert (dst.shape, dst.flat[0], dst.flat[-1]) == ((1, 4, 4, 4, 1), 8, 1)


@pytest.mark.parametrize(
    ("taps", "stride", "rounding", "expected"),
    [
        ([1, 10], 2, "floor", [21, 43]),
        ([1, 10], 2, "ceil", [21, 43, 5]),
        ([1], 3, "ceil", [1, 4, 0]),  # ACL keeps a last window that lies wholly outside.
    ],
)
def test_rounding_and_unflipped_kernel(taps, stride, rounding, expected):
    src = np.float32([1, 2, 3, 4, 5]).reshape(1, 1, 5, 1)
    weights = np.float32(taps).reshape(1, -1, 1, 1)
    assert ops.conv2d(src, weights, stride=stride, rounding=rounding).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("src", "weights", "padding", "expected"),
    [
        ((0, 5, 5, 2), (3, 3, 2, 4), 0, (0, 3, 3, 4)),
        ((1, 5, 5, 2), (3, 3, 2, 0), 0, (1, 3, 3, 0)),
        ((1, 0, 5, 2), (3, 3, 2, 4), "same", (1, 0, 5, 4)),
        ((1, 0, 5, 2), (3, 3, 2, 4), 0, (1, 0, 3, 4)),
    ],
)
def test_empty_tensors_give_empty_results(src, weights, padding, expected):
    assert ops.conv2d(ones(*src), ones(*weights), padding=padding).shape == expected


@pytest.mark.parametrize("shape", [(1, 4, 4, 0), (1, 0, 4, 2)])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_sum_of_nothing_leaves_the_bias(device, shape, layout):
    check(case(shape, 3, 3, padding=2, layout=layout), device)


@pytest.mark.driver
def test_the_same_call_gives_the_same_bits():
    src, weights = random(1, 16, 16, 9), random(3, 3, 9, 32)
    assert len({ops.conv2d(src, weights, padding=1).tobytes() for _ in range(5)}) == 1


def test_many_image_sizes_compile_a_handful_of_shaders():
    device, weights = ops.Device(), random(3, 3, 2, 3)
    with spying_on("create_pipeline") as compilations:
        for size in range(1, 201):
            src = random(1 + size % 3, size, 201 - size, 2)
            dst = ops.conv2d(src, weights, padding=1, device=device)
            assert reference.relative_error(dst, reference.convolve(src, weights, padding=1)) < 1e-5
    assert compilations.call_count <= 5


@st.composite
def cases(draw):
    rank = draw(st.sampled_from([2, 3]))
    axes = "DHW"[-rank:]

    def per_axis(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    kernel, dilation = per_axis(1, 4), per_axis(1, 3)
    pairs = tuple(zip(per_axis(0, 3), per_axis(0, 3), strict=True))
    smallest = [(k - 1) * d + 1 - sum(p) for k, d, p in zip(kernel, dilation, pairs, strict=True)]
    size = [max(least, 1) + more for least, more in zip(smallest, per_axis(0, 9), strict=True)]
    return case(
        (draw(st.integers(1, 3)), *size, draw(st.sampled_from([1, 2, 3, 4, 7, 8]))),
        kernel,
        draw(st.sampled_from([1, 3, 4, 6, 12, 17])),
        bias=draw(st.booleans()),
        stride=per_axis(1, 3),
        dilation=dilation,
        padding=draw(st.sampled_from([pairs, "same"])),
        rounding=draw(st.sampled_from(["floor", "ceil"])),
        activation=draw(st.sampled_from([None, "relu"])),
        layout=draw(st.sampled_from([f"N{axes}C", f"NC{axes}"])),
        weights_layout="".join(draw(st.permutations(f"{axes}IO"))),
    )


@settings(max_examples=60)
@given(cases(), st.sampled_from([None, *FAMILIES]))
def test_any_case_matches_float64(drawn, tile):
    check(drawn, ops.default_device(), tile)


@settings(max_examples=25)
@given(
    cases(),
    st.fixed_dictionaries(
        {"max-storage-buffer-binding-size": st.integers(1024, 8192)},
        optional={
            "min-storage-buffer-offset-alignment": st.just(256),
            "max-compute-workgroups-per-dimension": st.integers(1, 4),
            "max-work-per-submission": st.just(2**16),
            "max-loop-iterations": st.just(256),
        },
    ),
)
def test_any_case_matches_float64_under_low_limits(drawn, limits):
    check(drawn, ops.Device(limits=limits))
