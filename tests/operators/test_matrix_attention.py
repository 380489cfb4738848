"""Attention on matrix units: emulated at each vendor's shape, and real on Dawn."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests import layer_reference
from tests.layer_cases import assert_close
from tests.matrix_shapes import OWN, SHAPES, UNITS, device_with, shared_device_with, widest_type
from tests.onnx_graphs import save
from tests.support import assert_keeps_limits, poisoned, random, running_only, templates, values_of
from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import Limits
from wgpu_ops.core.plan import Target
from wgpu_ops.layers.attention import AttentionInfo, check_attention

MATRICES, PLAIN = "attention/matrices.wgsl", "attention/plain.wgsl"
# No size is whole matrices. Most tests share one shader, whose workgroups have 64 threads.
HEADS, QUERIES, KEYS, DEPTH, COLUMNS = 2, 58, 75, 20, 28
RAMP = np.arange(KEYS)


@pytest.fixture(params=UNITS)
def device(request):
    return shared_device_with(request.param)


def operands(dtype, queries=QUERIES, keys=KEYS, depth=DEPTH, columns=COLUMNS):
    shapes = (queries, depth), (keys, depth), (keys, columns)
    return [random(HEADS, *shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]


def attend(device, *arrays, **options):
    """Return the result, the reference's, and the shaders."""
    wide = [each.astype("f8") if each.dtype.kind == "f" else each for each in arrays]
    with np.errstate(invalid="ignore"):
        expected = layer_reference.attention(*wide, **options)
    out = poisoned(ops.TensorInfo(expected.shape, arrays[0].dtype), device)
    tensors = [ops.Tensor.from_numpy(each, device=device) for each in arrays]
    with running_only(MATRICES) as shaders:
        ops.attention(*tensors, **options, out=out)
    return out.numpy(), expected, shaders


def check(device, *arrays, **options):
    actual, expected, shaders = attend(device, *arrays, **options)
    assert_close(actual, expected, arrays[0].dtype.name)
    return shaders


def mask_of(scores, queries=QUERIES):
    """A float32 mask that broadcasts nothing, since that would take another shader."""
    return np.float32(scores + np.zeros((HEADS, queries, 1)))


@pytest.mark.parametrize(("queries", "keys"), [(58, 75), (64, 32), (190, 17), (60, 2)])
def test_ragged_and_whole_sizes(device, queries, keys):
    check(device, *operands(widest_type(device), queries, keys), random(HEADS, queries, keys))


SCORES = {
    "rising in every stage": RAMP * 0.75,
    "rising just short of a new base": RAMP // 16 * 2.0,
    "rising in one row": np.outer(np.arange(QUERIES) == 37, RAMP),
    "falling": RAMP * -0.75,
    "one late peak": (RAMP == KEYS - 1) * 200,
    "far below zero": RAMP * 0.5 - 120,
    "the first stages masked": np.where(RAMP < 35, -np.inf, -90),
    "the last stages masked": np.where(RAMP < 9, 0, -np.inf),
    "masked by the lowest float": np.where(RAMP % 40 < 20, np.finfo("f4").min, 0),
    "the whole range of floats": np.where(RAMP == 40, np.finfo("f4").max, np.finfo("f4").min),
}


@pytest.mark.parametrize("name", SCORES)
def test_the_sums_follow_the_largest_score(device, name):
    check(device, *operands(widest_type(device)), mask_of(SCORES[name]))


def test_many_small_weights_count_beside_a_large_one(device):
    """They would be subnormal in float16 if the largest weight were 1."""
    query, key, value = operands(widest_type(device))
    value[:], value[:, 0] = 60_000, 0
    check(device, 0 * query, key, value, mask_of(np.where(RAMP, -13, 0)))


def test_a_row_whose_keys_are_all_masked_is_zero(device):
    mask = random(HEADS, QUERIES, KEYS)
    mask[0, 3] = mask[1, 32:] = -np.inf
    actual, expected, _ = attend(device, *operands(widest_type(device)), mask)
    is_empty = np.isnan(expected)
    assert (is_empty.sum(), actual[is_empty].any()) == (27 * COLUMNS, False)
    assert_close(actual, np.nan_to_num(expected), widest_type(device))


@pytest.mark.parametrize("number", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("operand", "index"),
    [
        (0, (0, 7, 0)),
        (1, (1, 0, 0)),
        (1, (0, 74, 19)),
        (2, (1, 0, 0)),
        (2, (1, 74, 0)),
        (3, (0, 57, 74)),
    ],
    ids=["query", "first key", "last key", "value", "last value", "mask"],
)
def test_nan_and_infinity_spread_as_in_numpy(device, operand, index, number):
    arrays = [*operands(widest_type(device)), random(HEADS, QUERIES, KEYS)]
    arrays[operand][index] = number
    actual, expected, _ = attend(device, *arrays)
    is_finite = np.isfinite(expected)
    assert 0 < is_finite.mean() < 1
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert_close(actual[is_finite], expected[is_finite], widest_type(device))


def test_grouped_heads_with_a_causal_and_a_boolean_mask(device):
    """Here Apple's units widen float16, and a workgroup has its most subgroups."""
    _, key, value = operands("float16", keys=130, depth=8, columns=4)
    query, mask = random(4, 120, 8).astype("f2"), (random(120, 130) > 0) | np.eye(120, 130, 0, "?")
    shaders = check(device, query, key, value, mask, is_causal=True, enable_gqa=True)
    assert values_of("threads", shaders) == {128}


@pytest.mark.parametrize("units", ["intel", OWN])
def test_many_keys_are_carried_over_between_dispatches(units):
    device, keys = device_with(units, {"max-loop-iterations": 64}), np.arange(300)
    arrays = operands("float16", queries=20, keys=300, depth=4, columns=4)
    for scores in keys * 0.1, keys * -0.1, np.where(keys < 210, -np.inf, -50):
        shaders = check(device, *arrays, mask_of(scores, queries=20))
    passes = [
        (dict(each.constants)["resumes"], dict(each.constants)["suspends"]) for each in shaders
    ]
    assert passes == [(False, True), (True, True), (True, False)]
    mask = mask_of(0 * keys, queries=20)
    mask[0, 1], mask[0, 2, 5] = -np.inf, np.nan
    actual, _, _ = attend(device, *arrays, mask)
    assert not actual[0, 1].any()
    assert np.argwhere(np.isnan(actual).all(-1)).tolist() == [[0, 2]]


def test_a_model_reads_its_heads_where_they_lie(device, tmp_path):
    """Query, key and value are interleaved in one tensor, and the result is transposed."""
    body = """t = Transpose<perm=[2, 0, 3, 1, 4]>(x)  q, k, v = Split<num_outputs=3>(t)
        u = Transpose<perm=[0, 1, 2, 4, 3]>(k)  s = MatMul(q, u)  p = Softmax(s)  o = MatMul(p, v)
        y = Transpose<perm=[0, 1, 3, 2, 4]>(o)"""
    dtype, x = widest_type(device), random(2, 21, 3, 3, 12).astype("f2")
    kind = "float" if dtype == "float32" else dtype
    path = save(tmp_path / "net.onnx", f"({kind}[2, 21, 3, 3, 12] x) => (y)", body)
    with running_only(MATRICES):
        actual = ops.Model.load(path, device, dtype)(x.astype(dtype))
    expected = layer_reference.attention(*np.float64(x).transpose(2, 0, 3, 1, 4), scale=1)
    assert_close(actual[0], expected.swapaxes(1, 2), dtype)


def plan_for(shape, limits=None, dtype="f2", queries=256, keys=256, depth=64, columns=64):
    sizes = {"query": (queries, depth), "key": (keys, depth), "value": (keys, columns)}
    infos = {name: ops.TensorInfo((3, *size), dtype) for name, size in sizes.items()}
    op, limits = check_attention(infos, AttentionInfo(False, None, False)), limits or Limits()
    plan = op.plan_for(Target(limits, matrix_shape=shape))
    assert_keeps_limits(plan, limits)
    return plan


@pytest.mark.quick
@pytest.mark.parametrize(
    "unsuitable",
    [{"dtype": "f4"}, {"queries": 15}, {"depth": 62}, {"columns": 62}, {"depth": 84}],
    ids=str,
)
def test_the_plain_kernel_takes_what_the_units_cannot(unsuitable):
    assert templates(plan_for(SHAPES["nvidia"], **unsuitable)) == [PLAIN]


@pytest.mark.quick
@pytest.mark.parametrize(
    "shape", [MatrixShape(16, 32, 16, 32), MatrixShape(32, 16, 16, 16)], ids=str
)
def test_the_plain_kernel_runs_where_a_tile_is_not_whole_matrices(shape):
    assert templates(plan_for(shape)) == [PLAIN]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("queries", "threads"), [(1024, 128), (120, 128), (192, 64), (197, 32), (16, 32)]
)
def test_a_workgroup_is_as_large_as_the_queries_fill(queries, threads):
    (step,) = plan_for(SHAPES["nvidia"], queries=queries).steps
    assert dict(step.shader.constants)["tile"].threads == threads


@pytest.mark.quick
@pytest.mark.parametrize("vendor", SHAPES)
@pytest.mark.parametrize(
    ("limits", "template"),
    [
        (Limits(), MATRICES),
        (Limits(max_compute_invocations_per_workgroup=32), MATRICES),
        (Limits(max_storage_buffer_binding_size=2**14), MATRICES),
        (Limits(max_work_per_submission=2**22), MATRICES),
        (Limits(max_compute_workgroup_storage_size=2**12), PLAIN),
    ],
    ids=["default", "threads", "bindings", "work", "memory"],
)
def test_limits_are_kept(vendor, limits, template):
    assert set(templates(plan_for(SHAPES[vendor], limits))) == {template}


@pytest.mark.parametrize("keys", [5, 6, 7])
def test_an_infinite_last_value_gives_infinity_on_the_plain_kernel(keys):
    value = random(keys, 4)
    value[-1, 0] = np.inf
    assert ops.attention(random(3, 4), random(keys, 4), value)[:, 0].tolist() == [np.inf] * 3
