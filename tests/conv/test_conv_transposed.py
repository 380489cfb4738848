"""Transposed convolution."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import ALL_FAMILIES, case, check
from tests.support import random


def transposed(*arguments, **options):
    return case(*arguments, transposed=True, **options)


def test_known_answer():
    src, weights = np.float32([1, 2, 3]).reshape(1, 1, 3, 1), np.float32([1, 10, 100])
    options = {"stride": (1, 2), "padding": (0, 1), "output_padding": (0, 1)}
    dst = ops.conv_transpose2d(src, weights.reshape(1, 3, 1, 1), **options)
    assert dst.ravel().tolist() == [10, 102, 20, 203, 30, 300]


@pytest.mark.parametrize("padding", ["same", 1])
@pytest.mark.parametrize("kernel", [(3, 4), (1, 5)])
def test_it_is_the_adjoint_of_convolution(kernel, padding):
    """<conv(x), y> = <x, conv_transpose(y)>, with the very same array of weights."""
    x, weights = random(2, 12, 12, 2), random(*kernel, 1, 4)
    options = {"stride": (2, 3), "padding": padding, "groups": 2}
    forward = reference.convolve(x, weights, **options)
    y = random(*forward.shape)
    extra = 0 if padding == "same" else [(14 - k) % s for k, s in zip(kernel, (2, 3), strict=True)]
    back = ops.conv_transpose2d(y, weights, output_padding=extra, **options)
    assert np.vdot(x, back.astype(float)) == pytest.approx(np.vdot(forward, y), rel=1e-4)


@pytest.mark.parametrize("tile", ALL_FAMILIES, ids=str)
@pytest.mark.parametrize(
    "each",
    [
        transposed((2, 3, 5, 4, 8), 2, 4, stride=2, activation="relu"),
        transposed((2, 9, 5, 6), (3, 1), 10, stride=2, padding=(1, 0), output_padding=1, groups=2),
    ],
    ids=str,
)
def test_every_family(device, each, tile):
    check(each, device, tile)


@pytest.mark.parametrize(
    "each",
    [
        transposed((1, 3, 4, 5, 16), 3, 20, stride=2, padding=1, output_padding=1, layout="NCDHW"),
        transposed((2, 5, 6, 3), 4, 5, stride=2, padding=1, dtype="f2", layout="NCHW"),
        transposed((2, 5, 6, 4), 3, 4, dilation=2, output_padding=1, weights_layout="OHWI"),
        transposed((1, 5, 6, 4), 3, 4, stride=4, dilation=6, padding=((7, 0), (0, 9))),
        transposed((1, 2, 2, 2), 2, 2, stride=300),
        transposed((1, 5, 6, 8), 4, 8, stride=2, padding=1, groups=8),
    ],
    ids=str,
)
def test_matches_float64(device, each):
    check(each, device)


@pytest.mark.parametrize(
    ("kernel", "options", "limits", "dispatches"),
    [
        (2, {}, {}, 1),
        (2, {"layout": "NCDHW"}, {}, 3),  # with the two that turn src and dst
        ((2, 3, 2), {}, {}, 4),
        (2, {"weights_layout": "WDOHI"}, {}, 4),
        (2, {}, {"max-storage-buffer-binding-size": 2**12}, None),
        (2, {}, {"max-loop-iterations": 64}, None),
    ],
)
def test_phases_that_read_the_same_pixels_run_together(kernel, options, limits, dispatches):
    layer = transposed((2, 3, 4, 5, 20), kernel, 8, stride=2, **options)
    plan = check(layer, ops.Device(limits=limits))
    assert any(dict(step.shader.constants).get("phases") for step in plan.steps)
    assert dispatches in (None, len(plan.steps))


def test_no_inserted_zero_is_multiplied(device):
    plan = check(transposed((1, 6, 6, 6, 4), 3, 4, stride=2, padding=1, output_padding=1), device)
    taps = [
        math.prod(dict(s.shader.constants)["kernel"]) * s.params["positions"] for s in plan.steps
    ]
    assert sum(taps) == 6**3 * 27


@st.composite
def cases(draw):
    def per_axis(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * 2))

    stride, dilation, groups = per_axis(1, 3), per_axis(1, 2), draw(st.integers(1, 2))
    return transposed(
        (draw(st.integers(1, 2)), *per_axis(6, 14), groups * draw(st.sampled_from([1, 3, 4]))),
        per_axis(1, 4),
        groups * draw(st.sampled_from([1, 4])),
        dtype=draw(st.sampled_from(["f4", "f2"])),
        stride=stride,
        dilation=dilation,
        groups=groups,
        padding=(per_axis(0, 2), per_axis(0, 2)),
        output_padding=[
            draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
        ],
        layout=draw(st.sampled_from(["NHWC", "NCHW"])),
    )


@settings(max_examples=20)
@given(cases(), st.sampled_from([None, {"max-storage-buffer-binding-size": 1024}]))
def test_any_case_matches_float64(drawn, limits):
    check(drawn, ops.Device(limits=limits))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        ((3, 3, 5, 4), {"stride": 2, "output_padding": 2}, "less than the stride"),
        ((3, 3, 5, 4), {"output_padding": -1}, "output_padding is -1"),
        ((3, 3, 5, 4), {"stride": 2, "output_padding": 1, "padding": "same"}, "already fixes"),
        ((3, 3, 5, 4), {"padding": 3}, "leaves nothing"),
        ((3, 3, 5, 4), {"stride": 0}, "stride is 0"),
        ((3, 3, 5, 4), {"stride": 2**30}, "the most is"),
        ((3, 3, 5, 4), {"groups": 3}, "does not divide the 4 input channels"),
        ((3, 3, 4, 5), {}, "expect 5 as HWOI"),
    ],
)
def test_rejection(weights, options, cause):
    with pytest.raises(ops.ValidationError, match=f"^ConvTranspose2d: .*{cause}"):
        ops.conv_transpose2d(random(1, 4, 4, 4), random(*weights), **options)


@pytest.mark.quick
def test_refuses_levels_and_the_other_options():
    levels, floats = (ops.TensorInfo((1, 1, 1, 1), dtype) for dtype in ("int8", "float32"))
    assert "weights is int8" in ops.ConvTranspose2d.validate(levels, levels).message
    status = ops.ConvTranspose2d.validate(floats, floats, info=ops.ConvInfo())
    assert "expected a ConvTransposeInfo" in status.message
