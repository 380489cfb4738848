"""Pooling, resizing, normalisation, arithmetic, moves, reductions and matrix products."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests import layer_reference
from tests.layer_cases import CASES, SHARED_OUT, Array, assert_close, case, check
from tests.support import (
    WEBGPU_DEFAULTS,
    assert_keeps_limits,
    assert_same_bits,
    keeping_limits,
    planning_as_a_gpu,
    poison_pool,
    random,
    random_bits,
)
from wgpu_ops.core.templates import render

NAN, INF = np.nan, np.inf
TIGHT = {
    "max-storage-buffer-binding-size": 1024,
    "min-storage-buffer-offset-alignment": 256,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 256,
    "max-compute-workgroups-per-dimension": 2,
    "max-compute-invocations-per-workgroup": 32,
    "max-loop-iterations": 64,
    "max-work-per-submission": 2**16,
}


@pytest.mark.driver
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("each", CASES, ids=str)
def test_agrees_with_its_definition(each, dtype, device):
    check(each, dtype, device)


@pytest.mark.parametrize(("index", "each"), [*enumerate(SHARED_OUT)], ids=str)
@pytest.mark.parametrize("limits", [WEBGPU_DEFAULTS, TIGHT], ids=["default", "tight"])
def test_threads_of_a_gpu_share_out_long_axes(index, each, limits):
    device = planning_as_a_gpu([], limits)
    with keeping_limits(device):
        check(each, ["float32", "float16"][index % 2], device)
    (program,) = device._programs._values.values()
    sources = [render(step.shader).wgsl for step in program.plan.steps]
    assert limits is TIGHT or any("var<workgroup>" in wgsl for wgsl in sources)


@pytest.mark.parametrize(("index", "each"), [*enumerate(CASES)], ids=str)
def test_keeps_tight_limits(index, each):
    device, dtype = ops.Device(limits=TIGHT, features=[]), ["float32", "float16"][index % 2]
    check(each, dtype, device)
    (program,) = device._programs._values.values()
    assert_keeps_limits(program.plan, device._manager.limits)
    poison_pool(device, program.plan.scratch.values())
    check(each, dtype, device)


@pytest.mark.parametrize("each", [each for each in CASES if each.expected("f4").ndim], ids=str)
def test_streams_host_arrays_larger_than_a_buffer(each, capsys):
    device = ops.Device(limits={"max-buffer-size": 2560})
    expected = each.expected("float32")
    out = np.full(expected.shape, 77, "f4" if expected.dtype.kind == "f" else expected.dtype)
    function, options = getattr(ops, each.function), {"out": out, "device": device}
    for progress in False, True:
        out[...] = 77
        each.call(function, "float32", np.array, **options, progress=progress)
        assert_close(out, expected, "float32")
        assert ("100%" in capsys.readouterr().err) == progress


def test_what_cannot_be_cut_small_enough_is_refused():
    device = ops.Device(limits={"max-buffer-size": 2048})
    with pytest.raises(ops.ValidationError, match=r"src cannot be cut .* max-buffer-size"):
        ops.instance_norm(random(2, 30, 30, 3), device=device)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "i8", "c16"])
def test_moves_keep_every_bit(dtype):
    src = random_bits((5, 6, 7), dtype)
    assert_same_bits(ops.permute(src, (2, 0, 1)), src.transpose(2, 0, 1).copy())
    assert_same_bits(ops.strided_slice(src, np.s_[::-2, 1:, 1:5]), src[::-2, 1:, 1:5].copy())
    assert_same_bits(ops.cat([src, src[..., :1]], 2), np.concatenate([src, src[..., :1]], 2))


@pytest.mark.driver
def test_special_values_come_through_as_in_numpy():
    special = np.float32([NAN, -INF, -1, -0.0, 0, 1e-30, 2, INF])
    left, right = np.broadcast_arrays(special[:, None], special)
    pairs = np.stack([left, right], -1)
    same = np.testing.assert_array_equal
    same(ops.maximum(left, right), np.maximum(left, right))
    same(ops.minimum(left, right), np.minimum(left, right))
    same(ops.argmax(pairs, -1), pairs.argmax(-1))
    same(ops.max_pool2d(pairs[..., None], (1, 2))[..., 0, 0], pairs.max(-1))
    same(ops.prelu(special[None], 0.5), np.where(special < 0, special / 2, special)[None])
    same(ops.interpolate(special[None, :, None], 16).ravel(), special.repeat(2))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(ops.softmax(pairs), layer_reference.softmax(pairs), 1e-6)


@pytest.mark.parametrize("make_device", [ops.default_device, planning_as_a_gpu])
def test_the_first_of_equals_wins_across_threads_and_passes(make_device):
    src = np.zeros(10_000, "f4")
    src[[4097, 4098, 4352, 9000]] = 1
    assert ops.argmax(src, 0, device=make_device()) == 4097


@pytest.mark.driver
def test_softmax_of_large_numbers():
    src = random(3, 500) * 1e4
    assert_close(ops.softmax(src), layer_reference.softmax(src.astype("f8")), "float32")


@pytest.mark.driver
@pytest.mark.parametrize("side", [48, pytest.param(256, marks=pytest.mark.large)])
@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_normalisation_is_stable_far_from_zero(side, layout):
    src = np.einsum(f"NDHWC->{layout}", random(1, side, side, side, 2) + 1000)
    expected = layer_reference.instance_norm(src.astype("f8"), layout=layout)
    actual = ops.instance_norm(ops.Tensor.from_numpy(src), layout=layout).numpy()
    # The mean itself is rounded to float32, whose step at 1000 is 6e-5.
    assert np.abs(actual - expected).max() < 3e-4


@pytest.mark.parametrize("shape", [(768,), (3, 50, 768)], ids=str)
def test_layer_norm_is_stable_far_from_zero(shape):
    src = random(3, 50, 768) + 1000
    expected = layer_reference.layer_norm(src.astype("f8"), shape)
    assert np.abs(ops.layer_norm(src, shape) - expected).max() < 3e-4


@pytest.mark.parametrize("convert", [list, np.float32])
def test_layer_norm_keeps_float32_beside_float16(convert):
    # Both are infinite in float16.
    weight, bias = convert([1e5, 1e5]), convert([100_001, -99_998])
    actual = ops.layer_norm(np.float16([[-1, 1]]), 2, weight, bias, eps=0)
    assert actual.dtype == np.float16
    assert actual.ravel() == pytest.approx([1, 2], abs=0.05)


def test_python_numbers_take_the_type_of_the_array():
    half = np.float16([1, 2])
    assert_same_bits(ops.sub(1, half), np.float16([0, -1]))
    assert_same_bits(ops.add([1, 2], 0.5), np.float32([1.5, 2.5]))
    assert_same_bits(ops.mul(half, np.sqrt(4)), 2 * half)
    assert ops.permute([[2**24 + 1, 2]], (1, 0)).tolist() == [[2**24 + 1], [2]]
    assert isinstance(ops.mul(2, ops.Tensor.from_numpy(half)), ops.Tensor)


@pytest.mark.driver
def test_numbers_beside_float16_keep_their_range_and_precision():
    assert ops.mul(np.float16([60000]), 1e-8) == pytest.approx([6e-4], 1e-3)
    assert ops.div(100_000, np.float16([60000])) == pytest.approx([5 / 3], 1e-3)
    normalised = ops.batch_norm(np.float16([[1000], [1001]]), [1000.2], [0.01], eps=0)
    assert normalised.ravel() == pytest.approx([-2, 8], 1e-3)


@pytest.mark.driver
def test_a_large_window_is_averaged_accurately():
    pooled = ops.avg_pool3d(np.full((1, 64, 64, 128, 1), 1000.1, "f4"), 64)
    assert pooled.ravel() == pytest.approx([1000.1] * 2, 1e-5)


def test_taps_that_only_meet_padding_cost_nothing():
    device, src = ops.Device(), random(1, 4, 4, 1)
    assert np.all(ops.max_pool2d(src, 2 * 10**6 + 1, 1, 10**6, device=device) == src.max())
    (program,) = device._programs._values.values()
    assert len(program.plan.steps) == 1


def test_a_broadcast_operand_of_a_product_is_not_copied_out():
    device = ops.Device(limits={"max-buffer-size": 4096})
    check(case("matmul", Array(30, 30), Array(30, 30, 1)), "float32", device)
    (program,) = device._programs._values.values()
    assert_keeps_limits(program.plan, device._manager.limits)


@pytest.mark.parametrize("threads", [32, 64, 256])
@pytest.mark.parametrize("storage", [1024, 4096])
def test_products_and_attention_with_the_smallest_tiles(storage, threads):
    limits = {
        "max-compute-workgroup-storage-size": storage,
        "max-compute-invocations-per-workgroup": threads,
    }
    x, y = random(2, 37, 21), random(2, 21, 45, seed=1)
    keys, weights = y.swapaxes(1, 2), np.exp(np.float64(x) @ y / 21**0.5)
    with ops.Device(limits=limits) as device:
        assert_close(ops.matmul(x, y, device=device), np.float64(x) @ y, "float32")
        expected = weights / weights.sum(-1, keepdims=True) @ keys
        assert_close(ops.attention(x, keys, keys, device=device), expected, "float32")


def test_only_what_is_needed_of_a_large_array_has_to_fit():
    device, image = ops.Device(limits={"max-buffer-size": 4096}), random(1, 33, 33, 1)
    assert_same_bits(ops.strided_slice(image, np.s_[:, :2], device=device), image[:, :2])
    assert ops.strided_slice(image, np.s_[:0], device=device).size == 0
    pooled = ops.max_pool2d(image, 30, 1, device=device)
    assert np.array_equal(pooled, layer_reference.max_pool(image, 30, 1))
    rows, weight = random(2000, 2), ops.Tensor.from_numpy(np.eye(2, dtype="f4"), device=device)
    assert_same_bits(ops.linear(rows, weight), rows)


def test_empty_tensors_give_empty_results():
    none = np.zeros((0, 4, 4, 2), "f4")
    assert ops.max_pool2d(none, 2).shape == (0, 2, 2, 2)
    assert ops.group_norm(none, 2).shape == ops.softmax(none).shape == none.shape
    assert ops.layer_norm(none, 2).shape == ops.layer_norm(none, none.shape).shape == none.shape
    assert ops.strided_slice(random(4), np.s_[3:1]).shape == (0,)
    assert ops.matmul(np.zeros((2, 0), "f4"), np.zeros((0, 3), "f4")).tolist() == [[0] * 3] * 2


def test_operators_are_configured_once_and_run_on_any_tensors():
    src, other = (ops.Tensor.from_numpy(random(2, 4, 4, 4, seed=seed)) for seed in (0, 1))
    ones, matrix = ops.Tensor.from_numpy(np.ones(4, "f4")), ops.Tensor.from_numpy(random(4, 4))
    x, y = src.numpy(), other.numpy()
    for kind, operands, info, function in [
        (ops.Pool2d, [], ops.PoolInfo("max", 2), lambda x: ops.max_pool2d(x, 2)),
        (ops.Activate, [], "tanh", lambda x: ops.activate(x, "tanh")),
        (ops.Arithmetic, [src], ops.ArithmeticInfo("sub"), lambda z: z - x),
        (ops.GroupNorm, [ones, None], ops.NormInfo(num_groups=2), lambda x: ops.group_norm(x, 2)),
        (ops.BatchNorm, [ones, ones, None, None], ops.NormInfo(eps=0), lambda x: x - 1),
        (ops.Linear, [matrix, None], None, lambda x: ops.linear(x, matrix.numpy())),
    ]:
        assert kind.validate(src.info, *operands, None, info)
        operator = kind()
        operator.configure(src, *operands, None, info)
        np.testing.assert_allclose(operator.run().numpy(), function(x), 1e-6)
        np.testing.assert_allclose(operator.run(src=other).numpy(), function(y), 1e-6)
    cat = ops.Cat()
    cat.configure([src, src.info], None, ops.CatInfo(1))
    assert_same_bits(cat.run(tensors=[None, other]).numpy(), np.concatenate([x, y], 1))
    with pytest.raises(ops.ValidationError, match="1 entries"):
        cat.run(tensors=[other])
    assert "empty" in ops.Cat.validate([], None, ops.CatInfo()).message


IMAGE = np.zeros((1, 4, 4, 6), "f4")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "arguments", "options", "cause"),
    [
        ("add", (IMAGE.astype("f8"), 1), {}, r"float64.*astype\('float32'\)"),
        ("add", (IMAGE, IMAGE.astype("f2")), {}, "other is float16; expected float32"),
        ("add", (IMAGE, np.zeros(4, "f4")), {}, "do not broadcast"),
        ("add", (IMAGE, None), {}, "other is None"),
        ("prelu", (IMAGE, [1, 2]), {}, "each of the 6 channels"),
        ("activate", (IMAGE, "mish"), {}, "activation is 'mish'"),
        ("max_pool2d", (IMAGE[0], 2), {}, "expected the axes NHWC"),
        ("max_pool2d", (IMAGE, 5), {}, "larger than the padded input"),
        ("max_pool2d", (IMAGE, 2, 0), {}, "stride is 0"),
        ("avg_pool2d", (IMAGE, 2, 1, 2), {}, "less than the window's 2"),
        ("avg_pool2d", (IMAGE, 2), {"layout": "NCDHW"}, "'NHWC' or 'NCHW'"),
        ("interpolate", (IMAGE,), {}, "either size or scale_factor"),
        ("interpolate", (IMAGE, None, -1), {}, "scale_factor is -1"),
        ("interpolate", (IMAGE, 2**25), {}, "expected 1 to 16,777,216"),
        ("interpolate", (IMAGE, 8, None, "bicubic"), {}, "mode is 'bicubic'"),
        ("interpolate", (IMAGE, 8), {"align_corners": True}, "is not linear"),
        ("group_norm", (IMAGE, 4), {}, "divisor of the 6 channels"),
        ("instance_norm", (IMAGE,), {"weight": [1] * 4}, "set layout"),
        ("instance_norm", (IMAGE,), {"eps": -1}, "eps is -1"),
        ("batch_norm", (IMAGE, None, [1] * 6), {}, "mean is None"),
        ("layer_norm", (IMAGE, 4), {}, r"normalized_shape is 4; .* src \(1, 4, 4, 6\)"),
        ("layer_norm", (IMAGE, 6.0), {}, "normalized_shape is 6.0"),
        ("layer_norm", (IMAGE, (1, 1, 4, 4, 6)), {}, "normalized_shape is"),
        ("layer_norm", (np.zeros((), "f4"), ()), {}, "one or more of the last axes"),
        ("layer_norm", (IMAGE, (4, 6), [1] * 6), {}, r"weight has shape \(6,\); .* \(4, 6\)"),
        ("layer_norm", (IMAGE, 6, None, np.zeros(6, "f2")), {}, "bias is float16"),
        ("layer_norm", (IMAGE.astype("i4"), 6), {}, "src is int32"),
        ("layer_norm", (IMAGE, 6), {"eps": NAN}, "eps is nan"),
        ("softmax", (IMAGE, 4), {}, "one of the 4 axes"),
        ("mean", (IMAGE, ()), {}, "dim is empty"),
        ("instance_norm", (IMAGE[0, 0],), {}, "expected the axes NWC"),
        ("interpolate", (IMAGE, 8, None, "trilinear"), {}, "does not suit"),
        ("interpolate", (IMAGE, None, [IMAGE[0], IMAGE[0, :, :2]]), {}, "scale_factor is"),
        ("mean", (IMAGE, (1, -3)), {}, "twice"),
        ("mean", (IMAGE[:, :0], 1), {}, "nothing to reduce"),
        ("argmax", (np.zeros(257, "f4"), 0), {"dtype": "u1"}, "the most for uint8 is 256"),
        ("cat", ([IMAGE, IMAGE[:, 1:]], 2), {}, "Only axis 2 may differ"),
        ("cat", ([IMAGE, None, IMAGE],), {}, r"tensors\[1\] is None"),
        ("cat", ([IMAGE, None],), {}, r"tensors\[1\] is None"),
        ("cat", (IMAGE,), {}, "expected a list"),
        ("strided_slice", (IMAGE, np.s_[0]), {}, "slices of integers"),
        ("strided_slice", (IMAGE, np.s_[::0]), {}, "steps other than 0"),
        ("permute", (IMAGE, (1, 0)), {}, "all 4 axes"),
        ("matmul", (IMAGE, IMAGE), {}, "must match"),
        ("linear", (IMAGE, np.zeros((2, 6), "f4"), [1]), {}, "bias has shape"),
        ("amax", (IMAGE[:, :0], 1), {}, "nothing to reduce"),
        ("sum", (IMAGE.astype("f8"),), {}, "float64"),
        ("where", (IMAGE, 1, 0), {}, "condition is float32; expected bool"),
        ("where", (IMAGE > 0, IMAGE[..., :2], 0), {}, "do not broadcast"),
        ("gather", (IMAGE, 0, IMAGE), {}, "index is float32"),
        ("gather", (IMAGE, 0, [0]), {}, "as many axes as src"),
        ("gather", (IMAGE, 0, np.zeros((1, 5, 1, 1), int)), {}, "none longer but axis 0"),
        ("attention", (IMAGE, IMAGE[..., 1:], IMAGE), {}, "queries, depth"),
        ("attention", (IMAGE, IMAGE, IMAGE.astype("f2")), {}, "all float32 or all float16"),
        ("attention", (IMAGE, IMAGE[:, :2], IMAGE[:, :2]), {}, "set enable_gqa"),
        ("attention", (IMAGE, IMAGE[:, :3], IMAGE[:, :3]), {"enable_gqa": True}, "equal groups"),
        ("attention", (IMAGE, IMAGE, IMAGE, IMAGE), {}, "attn_mask has shape"),
        ("attention", (IMAGE, IMAGE, IMAGE, np.ones(4, int)), {}, "attn_mask is int64"),
        ("attention", (IMAGE, IMAGE, IMAGE), {"scale": NAN}, "scale is nan"),
        ("grid_sample", (IMAGE, IMAGE), {}, r"expected \(1, H, W, 2\)"),
        ("grid_sample", (IMAGE, IMAGE[..., :2], "area"), {}, "mode is 'area'"),
        ("grid_sample", (IMAGE, IMAGE[..., :2]), {"padding_mode": "wrap"}, "padding_mode is"),
    ],
)
def test_bad_calls_name_their_cause(function, arguments, options, cause):
    with pytest.raises(ops.ValidationError, match=cause):
        getattr(ops, function)(*arguments, **options)
