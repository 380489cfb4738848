"""8-bit convolution, against ACL's steps bit for bit."""

import itertools
import os

import numpy as np
import pytest

import wgpu_ops as ops
from tests import reference
from tests.conv_cases import (
    ALL_FAMILIES,
    FAMILIES,
    QUANTISED,
    STEM,
    case,
    check_quantised,
    exact_sums,
    quantised_operands,
)
from wgpu_ops.conv.requantization import CLAMPING
from wgpu_ops.conv.tuning.choose import TILES
from wgpu_ops.kernels.activation import DEFAULTS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime

PAIRS = [
    *itertools.product([*ALL_FAMILIES, STEM], QUANTISED),
    *zip((tile for tile in TILES if tile not in ALL_FAMILIES), itertools.cycle(QUANTISED)),
]
SMALL = case((1, 9, 7, 4), 3, 4, dtype="i1", padding=1)


def levels(values, scale, zero_point=0, dtype="int8"):
    return ops.Tensor.from_numpy(np.array(values, dtype), ops.Quantization(scale, zero_point))


@pytest.mark.parametrize(("tile", "each"), PAIRS, ids=[f"{t} {c}" for t, c in PAIRS])
def test_tiles(device, tile, each):
    check_quantised(each, device, tile, is_per_channel=each.columns != 5)


@pytest.mark.parametrize("tile", FAMILIES, ids=str)
def test_symmetric_weights(device, tile):
    check_quantised(QUANTISED[0], device, tile, zeros=(-128, 0, 0))


@pytest.mark.parametrize("shape", [(2, 6, 8, 4), (2, 5, 7, 3)], ids=["whole words", "odd"])
def test_channels_first(device, shape):
    each = case(shape, 3, shape[-1], dtype="u1", padding=1, layout="NCHW")
    check_quantised(each, device, is_per_channel=True)


@pytest.mark.parametrize(
    ("large", "limits"),
    [
        (case((1, 41, 37, 3), 3, 5, dtype="u1", padding=1), {}),
        (case((1, 2, 2, 4), 1, 600, dtype="i1"), {}),
        (case((1, 3, 3, 1100), 1, 20, dtype="i1", weights_layout="OHWI"), {}),
        (case((1, 3, 3, 600), 2, 600, dtype="u1", groups=600), {}),
        (case((1, 5, 5, 70), 3, 3, dtype="u1", padding=1), {"max-loop-iterations": 64}),
    ],
    ids=str,
)
def test_under_low_limits(large, limits):
    device = ops.Device(limits={"max-storage-buffer-binding-size": 1024, **limits}, features=[])
    assert len(check_quantised(large, device, is_per_channel=True).steps) > 1


def requantised(sums, scales):
    """Feed sums to the last step, as the bias of a convolution of zeros."""
    src, weights = levels([[[[0]]]], scales[0]), levels(np.zeros((1, 1, 1, len(sums))), scales[1])
    dst = ops.conv2d(src, weights, sums, dst_quantization=ops.Quantization(scales[2], -50))
    return (dst.numpy().ravel().astype(int) + 50).tolist()


@pytest.mark.driver
@pytest.mark.parametrize(
    ("scales", "sums", "expected"),
    [
        ((0.1, 0.3, 0.2), [3, 10, -10, 1000], [1, 2, -2, 150]),
        ((0.5, 1, 1), [1, -1, 3, -3], [1, 0, 2, -1]),
        ((0.25, 1, 1), [1, -1, 2, -2], [1, 0, 1, -1]),
        ((1.1, 1.1, 1.1), [5, -5, 100, 0], [6, -6, 110, 0]),
        ((1e-10, 1e-10, 1), [2**31 - 1, -(2**31), 1, 0], [0, 0, 0, 0]),
    ],
)
def test_requantisation_vectors(scales, sums, expected):
    assert requantised(sums, scales) == expected
    assert [reference.requantize(total, *scales) for total in sums] == expected


@pytest.mark.driver
@pytest.mark.parametrize("largest", [-1.01, 3], ids=["all shrink", "some grow"])
def test_requantisation_near_ties_at_every_size(largest):
    random = np.random.default_rng(0)
    scales = 2.0 ** random.uniform(-31, largest, 4096)
    near_ties = (random.integers(-70, 70, 4096) + 0.5) / scales + random.integers(-1, 2, 4096)
    sums = np.clip(near_ties, -(2**31), 2**31 - 1).astype(int).tolist()
    expected = [reference.requantize(n, 1, scale, 1) for n, scale in zip(sums, scales, strict=True)]
    assert requantised(sums, (1, scales, 1)) == np.clip(expected, -78, 177).tolist()


def test_padding_counts_as_the_zero_point():
    src, weights = levels([[[[205]]]], 1, 200, "u1"), levels(np.full((3, 3, 1, 1), 12), 1, 10, "u1")
    dst = ops.conv2d(src, weights, padding=1, dst_quantization=ops.Quantization(1, 7))
    assert dst.numpy().item() == 5 * 2 + 7


def test_qs8_is_int8_with_a_scale_that_is_a_power_of_two():
    qs8 = ops.Quantization(2**-4)
    src = ops.quantize([[[[1.5], [-0.25], [7.9375]]]], qs8, "int8")
    dst = ops.conv2d(src, ops.quantize([[[[0.5]], [[2.0]]]], qs8, "int8"), dst_quantization=qs8)
    assert src.numpy().ravel().tolist() == [24, -4, 127]
    assert ops.dequantize(dst).numpy().ravel().tolist() == [0.25, 7.9375]  # The second saturates.


@pytest.mark.parametrize(
    ("activation", "bounds"),
    [
        ("relu", (0, 999)),
        ("relu6", (0, 5)),
        (ops.Activation("bounded_relu", 1e9), (0, 999)),
        (ops.Activation("lu_bounded_relu", 31, -10), (-8, 26)),
    ],
)
def test_clamping_activations_clamp_levels(device, activation, bounds):
    """The scale of dst is 1.2."""
    each = case((1, 9, 7, 4), 3, 4, dtype="i1", padding=1, activation=activation)
    check_quantised(each, device, bounds=bounds)


@pytest.mark.driver
@pytest.mark.parametrize("name", [name for name in DEFAULTS if name not in CLAMPING])
def test_other_activations_act_on_the_real_sum(device, name):
    operands, _ = quantised_operands(SMALL, device, is_per_channel=True)
    sums, scales = exact_sums(operands, SMALL.options)
    real = np.nan_to_num(reference.activate(sums * 0.1 * scales, name))
    dst = ops.Quantization(np.abs(real).max() / 150, -20)
    actual = ops.conv2d(*operands, padding=1, activation=name, dst_quantization=dst).numpy()
    assert np.abs(actual - np.clip(real / dst.scale - 20, -128, 127)).max() <= 0.51


@pytest.mark.parametrize(("dtype", "groups"), [("u1", 1), ("i1", 1), ("u1", 8)])
def test_within_one_of_onnx_runtime(device, dtype, groups):
    each = case(
        (2, 11, 9, 8), 3, 16, dtype=dtype, padding=1, stride=2, groups=groups, layout="NCHW"
    )
    (src, weights, bias), dst = quantised_operands(each, device, True, zeros=(3, 0, 5))
    inputs = [src.numpy()]
    for quantization, following in (
        (src.info.quantization, [weights.numpy()]),
        (weights.info.quantization, []),
        (dst, [bias]),
    ):
        scale = np.array(quantization.scale, np.float32)
        inputs += [scale, np.full(scale.shape, quantization.zero_point, dtype), *following]
    names = [f"input{index}" for index in range(len(inputs))]
    node = onnx.helper.make_node(
        "QLinearConv", names, ["y"], pads=[1] * 4, strides=[2, 2], group=groups
    )
    constants = [*map(onnx.numpy_helper.from_array, inputs, names)]
    output = onnx.helper.make_tensor_value_info("y", constants[0].data_type, None)
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "layer", [], [output], constants),
        opset_imports=[onnx.helper.make_opsetid("", 13)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2's sums saturate
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})
    actual = ops.conv2d(src, weights, bias, dst_quantization=dst, **each.options).numpy()
    assert np.abs(actual.astype(int) - expected).max() <= 1


ONE = ops.Quantization(1)
VALID = {
    "src": ((1, 4, 4, 2), "i1", ONE),
    "weights": ((1, 1, 2, 3), "i1", ONE),
    "bias": (3, "i4"),
    "dst": None,
}


def validated(dst_quantization=ONE, **change):
    infos = [each and ops.TensorInfo(*each) for each in {**VALID, **change}.values()]
    return ops.DirectConv2d.validate(*infos, ops.ConvInfo(dst_quantization=dst_quantization))


@pytest.mark.quick
def test_dst_and_bias_may_bring_their_quantisation():
    assert validated(None, dst=((1, 4, 4, 3), "i1", ONE), bias=(3, "i4", ONE))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"src": ((1, 4, 4, 2), "u1", ONE)}, "src is uint8 but weights is int8"),
        ({"src": ((1, 4, 4, 2), "f4")}, "types don't mix"),
        ({"src": ((1, 4, 4, 2), "i1")}, "src is int8 but has no quantisation scale"),
        ({"weights": ((1, 1, 2, 3), "i1")}, "weights is int8 but has no quantisation scale"),
        ({"dst_quantization": None}, "Set dst_quantization"),
        ({"dst_quantization": 0.5}, "expected a Quantization"),
        ({"dst_quantization": ops.Quantization(1, 128)}, "does not fit int8"),
        ({"dst_quantization": ops.Quantization(1e-12)}, "Check the scales"),
        ({"dst_quantization": ops.Quantization([1, 2, 3])}, "dst has 3 scales"),
        ({"dst": ((1, 4, 4, 3), "i1", ops.Quantization(2))}, "but the result is"),
        ({"src": ((1, 4, 4, 2), "i1", ops.Quantization([1, 2]))}, "src has 2 scales"),
        ({"weights": ((1, 1, 2, 3), "i1", ops.Quantization([1, 2]))}, "each of the 3 output"),
        ({"bias": (3, "f4")}, "bias is float32; expected int32"),
        ({"bias": (3, "i4", ops.Quantization(2))}, "its scale must be"),
    ],
)
def test_rejection(change, cause):
    assert cause in validated(**change).message
