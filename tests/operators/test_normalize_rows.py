"""The kernel that normalises short rows in one pass, which only a GPU plans."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests import layer_reference
from tests.layer_cases import A, assert_close, case, check
from tests.onnx_graphs import save
from tests.support import noting_shaders, planning_as_a_gpu, random, running_only, values_of

ROWS = "normalize_rows.wgsl"
DTYPES = "float32", "float16"


@pytest.fixture(scope="module")
def gpu():
    return planning_as_a_gpu()


@pytest.mark.parametrize(
    ("each", "dtype", "team"),
    [
        (case("layer_norm", A(300, 4), 4), "float32", 1),
        (case("layer_norm", A(3, 29, 44), 44, A(44), A(44)), "float32", 4),
        (case("layer_norm", A(3, 29, 44), 44, A(44), A(44)), "float16", 4),
        (case("layer_norm", A(2, 5, 6, 7, 10), (6, 7, 10), bias=A(6, 7, 10)), "float16", 32),
        (case("layer_norm", A(4100), 4100, A(4100), eps=0.1), "float32", 256),
        (case("softmax", A(2, 131, 12)), "float16", 1),
        (case("softmax", A(7, 768)), "float32", 64),
        (case("softmax", A(301, 3)), "float16", 1),
        (case("layer_norm", A(5, 1003), 1003, A(1003), A(1003)), "float32", 64),
    ],
    ids=str,
)
def test_agrees_with_its_definition(gpu, each, dtype, team):
    with running_only(ROWS) as shaders:
        check(each, dtype, gpu)
    assert {each.size for each in values_of("team", shaders)} == {team}


@pytest.mark.driver
def test_layer_norm_is_stable_far_from_zero(gpu):
    src = random(7, 768) + 1000
    with running_only(ROWS):
        actual = ops.layer_norm(src, 768, device=gpu)
    # The mean itself is rounded to float32, whose step at 1000 is 6e-5.
    assert np.abs(actual - layer_reference.layer_norm(np.float64(src), 768)).max() < 3e-4


@pytest.mark.driver
@pytest.mark.parametrize(("scale", "offset"), [(1e4, 0), (1, -1e5)])
def test_softmax_of_large_numbers(gpu, scale, offset):
    src = random(7, 768) * scale + offset
    with running_only(ROWS):
        actual = ops.softmax(src, device=gpu)
    assert_close(actual, layer_reference.softmax(np.float64(src)), "float32")


@pytest.mark.driver
@pytest.mark.parametrize(("function", "arguments"), [("softmax", ()), ("layer_norm", (768,))])
def test_nan_and_infinity_spread_as_in_numpy(gpu, function, arguments):
    src = random(7, 768)
    src[0, -1], src[2, 0], src[3, :700], src[5] = np.nan, np.inf, -np.inf, -np.inf
    with running_only(ROWS):
        actual = getattr(ops, function)(src, *arguments, device=gpu)
    with np.errstate(invalid="ignore"):
        expected = layer_reference.BY_NAME[function](np.float64(src), *arguments)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_float32_weights_beside_float16(gpu):
    # Both are infinite in float16.
    weight, bias = np.full(4, 1e5, "f4"), np.float32([100_001, -99_998] * 2)
    with running_only(ROWS):
        actual = ops.layer_norm(np.float16([[-1, 1] * 2]), 4, weight, bias, eps=0, device=gpu)
    assert actual.tolist() == [[1, 2] * 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_models_rms_norm_with_weights_that_vary_by_row(gpu, dtype, tmp_path):
    """The squares are beyond float16."""
    kind, x = "float" if dtype == "float32" else dtype, (1000 * random(2, 3, 5, 24)).astype(dtype)
    w, body = random(3, 1, 24).astype(dtype), "y = RMSNormalization(x, w)"
    path = save(tmp_path / "net.onnx", f"({kind}[2, 3, 5, 24] x) => (y)", body, opset=23, w=w)
    with running_only(ROWS):
        actual = ops.Model.load(path, gpu, dtype)(x)
    assert_close(actual, x / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True)) * w, dtype)


@pytest.mark.parametrize(
    ("each", "limits"),
    [
        (case("softmax", A(2, 4099)), {}),
        (case("softmax", A(2, 8, 12), 1), {}),
        (case("softmax", A(2, 16_388)), {}),
        (case("softmax", A(70, 40)), {"max-storage-buffer-binding-size": 2**12}),
        (case("softmax", A(70, 40)), {"max-work-per-submission": 2**16}),
        (case("softmax", A(70, 40)), {"max-compute-workgroups-per-dimension": 1}),
        (case("softmax", A(70, 40)), {"max-compute-workgroup-storage-size": 2**11}),
    ],
    ids=str,
)
def test_two_passes_take_the_rest(each, limits):
    with noting_shaders() as shaders:
        check(each, "float32", planning_as_a_gpu(limits=limits))
    assert ROWS not in {shader.template for shader in shaders}


def test_small_workgroups_on_a_folded_grid():
    """Folding adds workgroups past the last row."""
    limits = {
        "max-compute-invocations-per-workgroup": 32,
        "max-compute-workgroups-per-dimension": 3,
    }
    with running_only(ROWS):
        check(case("softmax", A(37, 40)), "float32", planning_as_a_gpu(limits=limits))


def test_a_software_adapter_takes_two_passes(device):
    with noting_shaders() as shaders:
        ops.softmax(random(7, 768), device=device)
    assert (len(shaders) > 1) == (device.adapter.kind == "software")
