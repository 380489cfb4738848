"""Batched products on matrix units: emulated at each vendor's shape, and real on Dawn."""

import itertools
from unittest import mock

import numpy as np
import pytest

import wgpu_ops as ops
from tests.layer_cases import assert_close
from tests.matrix_shapes import OWN, SHAPES, UNITS, device_with, shared_device_with, widest_type
from tests.onnx_graphs import save
from tests.support import assert_keeps_limits, poisoned, random, running_only, templates, values_of
from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import Limits
from wgpu_ops.core.plan import Target
from wgpu_ops.kernels import product
from wgpu_ops.layers.matmul import check_matmul

MATRICES, PLAIN = "matrix_product.wgsl", "product.wgsl"


@pytest.fixture(params=UNITS)
def device(request):
    return shared_device_with(request.param)


def operands(dtype, rows, terms, columns):
    return random(2, rows, terms).astype(dtype), random(2, terms, columns, seed=1).astype(dtype)


def multiply(device, src, other):
    """Return the result, the reference's, and the shaders."""
    with np.errstate(invalid="ignore"):
        expected = np.float64(src) @ np.float64(other)
    out = poisoned(ops.TensorInfo(expected.shape, src.dtype), device)
    with running_only(MATRICES) as shaders:
        ops.matmul(*(ops.Tensor.from_numpy(x, device=device) for x in (src, other)), out=out)
    return out.numpy(), expected, shaders


def check(device, src, other):
    actual, expected, shaders = multiply(device, src, other)
    assert_close(actual, expected, src.dtype.name)
    return shaders


@pytest.mark.parametrize(
    "sizes",
    [(37, 76, 44), (64, 64, 32), (16, 4, 100), (67, 252, 20), (35, 37, 41), (33, 40, 35)],
    ids=str,
)
def test_ragged_and_whole_sizes(device, sizes):
    check(device, *operands(widest_type(device), *sizes))


@pytest.mark.parametrize("terms", [20, 21])
def test_nan_and_infinity_stay_in_their_rows_and_columns(device, terms):
    """Each lies just past the end of another line, where a stage must have zeros."""
    src, other = operands(widest_type(device), 37, terms, 44)
    src[0, 5, 0], src[1, 0, 0], other[1, 0, 0], other[0, 7, 1] = np.nan, np.inf, np.nan, -np.inf
    actual, expected, _ = multiply(device, src, other)
    is_finite = np.isfinite(expected)
    assert is_finite.sum() == 2 * 36 * 43
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert_close(actual[is_finite], expected[is_finite], widest_type(device))


def test_sums_are_float32(device):
    src, other = np.ones((2, 16, 4096), "f2"), np.full((2, 4096, 16), 0.125, "f2")
    assert (multiply(device, src, other)[0] == 512).all()


@pytest.mark.parametrize(("left", "right"), [("tr", "tc"), ("rt", "ct"), ("tr", "ct")])
def test_a_model_reads_transposed_operands_in_place(device, left, right, tmp_path):
    """The axes are rows, terms and columns. The product also takes over what follows it."""
    dtype, sizes = widest_type(device), {"r": 36, "t": 44, "c": 40}
    kind = "float" if dtype == "float32" else dtype
    x, z = (random(3, *map(sizes.get, axes)).astype(dtype) for axes in (left, right))
    signature = f"({kind}{[*x.shape]} x, {kind}{[*z.shape]} z) => (y)"
    body = f'p = Einsum<equation="b{left},b{right}->brc">(x, z)  y = Relu(p)'
    path = save(tmp_path / "net.onnx", signature, body)
    with running_only(MATRICES) as shaders:
        actual = ops.Model.load(path, device, dtype).run({"x": x, "z": z})["y"]
    assert values_of("has_dense_terms", shaders) == {(left == "rt", right == "ct")}
    expected = np.einsum(f"b{left},b{right}->brc", np.float64(x), np.float64(z))
    assert_close(actual, np.maximum(expected, 0), dtype)


@pytest.mark.parametrize(("vendor", "side"), [("nvidia", 128), ("intel", 64), ("apple", 64)])
def test_the_largest_tile(vendor, side):
    """Only far larger products get it by themselves."""
    device = shared_device_with(vendor)
    with mock.patch.object(product, "_is_filled", return_value=True):
        (tile,) = values_of("tile", check(device, *operands("float16", 133, 36, 140)))
    assert tile.side == side


@pytest.mark.parametrize("units", ["intel", OWN])
def test_in_pieces(units):
    device = device_with(units, {"max-work-per-submission": 2**17})
    assert len(check(device, *operands("float16", 75, 40, 64))) > 2


def plan_for(shape, limits=None, dtype="f2", batch=4, rows=1024, terms=64, columns=1024):
    sizes = {"src": (batch, rows, terms), "other": (batch, terms, columns)}
    op = check_matmul({name: ops.TensorInfo(size, dtype) for name, size in sizes.items()}, None)
    limits = limits or Limits()
    plan = op.plan_for(Target(limits, matrix_shape=shape))
    assert_keeps_limits(plan, limits)
    return plan


@pytest.mark.quick
@pytest.mark.parametrize(
    ("vendor", "unsuitable"),
    [
        ("nvidia", {"dtype": "f4"}),
        ("nvidia", {"rows": 15}),
        ("nvidia", {"rows": 512, "columns": 512, "terms": 2**14 + 4}),
        ("apple", {"dtype": "f4", "terms": 260}),
    ],
    ids=str,
)
def test_the_plain_kernel_takes_what_the_units_cannot(vendor, unsuitable):
    assert set(templates(plan_for(SHAPES[vendor], **unsuitable))) == {PLAIN}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("shape", "template"),
    [
        (MatrixShape(16, 32, 16, 32), MATRICES),
        (MatrixShape(16, 16, 16, 64), MATRICES),
        (MatrixShape(16, 16, 64, 32), PLAIN),
    ],
    ids=str,
)
def test_a_small_product_gets_no_tile_that_is_too_small_for_the_units(shape, template):
    (step,) = plan_for(shape, rows=64, columns=64).steps
    assert step.shader.template == template
    assert template == PLAIN or dict(step.shader.constants)["tile"].side == 64


@pytest.mark.quick
@pytest.mark.parametrize(
    ("vendor", "size", "side"),
    [
        ("nvidia", 1024, 128),
        ("nvidia", 512, 64),
        ("nvidia", 100, 32),
        ("amd", 1024, 128),
        ("intel", 1024, 64),
        ("apple", 1024, 64),
    ],
)
def test_a_tile_is_as_large_as_the_product_and_the_registers_allow(vendor, size, side):
    limits = Limits(max_compute_workgroup_storage_size=2**15)
    (step,) = plan_for(SHAPES[vendor], limits, rows=size, columns=size).steps
    assert dict(step.shader.constants)["tile"].side == side


@pytest.mark.quick
def test_the_plain_kernel_runs_where_no_binding_holds_a_tiles_terms():
    limits = Limits(max_storage_buffer_binding_size=2**14)
    plan = plan_for(SHAPES["nvidia"], limits, rows=32, terms=512, columns=32)
    assert set(templates(plan)) == {PLAIN}


@pytest.mark.quick
@pytest.mark.parametrize("size", [3004, 4096, 5000])
def test_a_product_too_long_for_one_submission_stays_on_the_units(size):
    plan = plan_for(SHAPES["intel"], batch=2, rows=size, terms=size, columns=size)
    assert set(templates(plan)) == {MATRICES}
    assert 2 < len(plan.steps) < 20


@pytest.mark.quick
@pytest.mark.parametrize(
    ("vendor", "limits", "template"),
    [
        *itertools.product(SHAPES, [Limits()], [MATRICES]),
        ("nvidia", Limits(max_storage_buffer_binding_size=2**20), MATRICES),
        ("nvidia", Limits(max_compute_workgroups_per_dimension=4), MATRICES),
        ("nvidia", Limits(max_compute_invocations_per_workgroup=64), PLAIN),
        ("apple", Limits(max_compute_workgroup_storage_size=2**12), PLAIN),
    ],
)
def test_limits_are_kept(vendor, limits, template):
    assert set(templates(plan_for(SHAPES[vendor], limits))) == {template}
