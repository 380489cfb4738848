"""ScatterElements gives the bits of a loop over its updates, with or without a sort."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import save
from tests.scatter_cases import UFUNCS, values
from tests.support import assert_same_bits, noting_shaders

BY_GROUPS = "scatter/groups.wgsl"


def model_of(tmp_path, rank, axis, function="add", dtype="float32", device=None):
    kind, shape = dtype.removesuffix("32"), ",".join("?" * rank)
    signature = f"({kind}[{shape}] x, int64[{shape}] i, {kind}[{shape}] u) => (y)"
    body = f'y = ScatterElements<axis={axis}, reduction="{function}">(x, i, u)'
    return ops.Model.load(save(tmp_path / "net.onnx", signature, body), device, dtype)


def checked(tmp_path, shape, given, axis, function="add", dtype="float32", device=None):
    """Check a scatter of updates of the shape `given`, and return the templates that ran."""
    src, updates = values(shape, dtype, function), values(given, dtype, function, seed=1)
    indices = np.random.default_rng(2).integers(-shape[axis], shape[axis], given)
    places, expected = [*np.indices(given)], src.copy()
    places[axis] = indices
    UFUNCS[function].at(expected, tuple(places), updates)
    model = model_of(tmp_path, len(shape), axis, function, dtype, device)
    with noting_shaders() as shaders:
        assert_same_bits(model.run({"x": src, "i": indices, "u": updates})["y"], expected)
    return [shader.template for shader in shaders]


@pytest.mark.driver
@pytest.mark.parametrize(
    ("function", "dtype"), [("add", "float32"), ("add", "float16"), ("mul", "float32")]
)
@pytest.mark.parametrize(
    ("shape", "given", "axis"),
    [
        ((9, 1003), (9, 1003), 1),
        ((5, 1), (5, 700), 1),
        ((1200, 3), (1100, 5), 1),
        ((4, 7, 13), (3, 31, 11), 1),
    ],
    ids=["rows", "one cell a row", "short rows", "middle axis"],
)
def test_many_lines_need_no_sort(tmp_path, shape, given, axis, function, dtype):
    assert BY_GROUPS in checked(tmp_path, shape, given, axis, function, dtype)


def test_one_long_group_is_sorted(tmp_path):
    assert "scatter/fold.wgsl" in checked(tmp_path, (50, 9), (900, 9), 0)


@pytest.mark.parametrize(
    "limits",
    [
        {"max-storage-buffer-binding-size": 4096},
        {"max-compute-workgroup-storage-size": 1024, "max-storage-buffer-binding-size": 1024},
        {"max-compute-workgroups-per-dimension": 2},
    ],
)
def test_pieces_may_end_within_a_group(tmp_path, limits):
    with ops.Device(limits=limits) as device:
        assert checked(tmp_path, (37, 90), (37, 101), 1, device=device).count(BY_GROUPS) > 1


def test_an_index_outside_its_line_is_refused(tmp_path):
    src, indices = np.zeros((2, 3), "f4"), np.array([[0, 3, 1], [0, 1, 2]])
    with pytest.raises(ops.ValidationError, match="index"):
        model_of(tmp_path, 2, 1).run({"x": src, "i": indices, "u": src})
