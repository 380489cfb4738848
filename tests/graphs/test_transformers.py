"""What the passes make of a transformer's parts, as exporters spell them."""

import numpy as np
import pytest

import wgpu_ops as ops
from tests.onnx_graphs import agreeing_model, onnx_runtime, save, stages_of
from tests.reference import relative_error
from tests.support import WEBGPU_DEFAULTS, random

HEADS = """
    q4 = Reshape(x, heads)  q = Transpose<perm=[0, 2, 1, 3]>(q4)
    k4 = Reshape(z, heads)  k = Transpose<perm=[0, 2, 3, 1]>(k4)
    v = Transpose<perm=[0, 2, 1, 3]>(k4)"""
MERGE = "o = MatMul(p, v)  t = Transpose<perm=[0, 2, 1, 3]>(o)  y = Reshape(t, merged)"
SCORES = {
    "scaled after": "s = MatMul(q, k)  d = Div(s, c)  p = Softmax(d)",
    "scaled before": "a = Mul(q, c)  b = Mul(k, c)  s = MatMul(a, b)  p = Softmax(s)",
    "biased": "s = MatMul(q, k)  d = Add(s, bias)  p = Softmax(d)",
    "masked": "s = MatMul(q, k)  d = Where(mask, s, lowest)  p = Softmax(d)",
    "with empty rows": """s = MatMul(q, k)  d = Where(rows, s, lowest)  w = Softmax(d)
        n = IsNaN(w)  p = Where(n, zero, w)""",
    "by Einsum": 's = Einsum<equation="bhid,bhdj->bhij">(q, k)  p = Softmax(s)',
}
NUMBERS = {"c": 0.4, "lowest": -np.inf, "zero": 0, "half": 0.5, "one": 1, "two": 2, "eps": 1e-5}
CONSTANTS = {
    **{name: np.float32(value) for name, value in {**NUMBERS, "root": 2**0.5}.items()},
    "heads": [0, 0, 3, -1],
    "merged": [0, 0, -1],
    "last": [-1],
    "bias": (3, 10, 13),
    "mask": np.tri(10, 13, dtype=bool),
    "rows": np.tri(10, 13, -2, dtype=bool),
}
TOKENS = "(float[2, 10, 24] x, float[2, 13, 24] z) => (y)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


@pytest.mark.parametrize("form", SCORES)
def test_attention_is_one_step_with_its_transposes(form, path):
    save(path, TOKENS, f"{HEADS} {SCORES[form]} {MERGE}", **CONSTANTS)
    assert stages_of(agreeing_model(path)) == ["Attention"]


@pytest.mark.parametrize(
    ("outputs", "softmax"), [("y, p", "Softmax"), ("y", "Softmax<axis=2>")], ids=["read", "turned"]
)
def test_what_only_looks_like_attention_is_left(outputs, softmax, path):
    body = f"{HEADS} s = MatMul(q, k)  p = {softmax}(s) {MERGE}"
    stages = stages_of(agreeing_model(save(path, TOKENS[:-2] + outputs + ")", body, **CONSTANTS)))
    assert stages == ["MatMul", "Softmax", "MatMul"]


def test_the_scores_of_4096_tokens_are_never_stored(path):
    """As in SAM's encoder, a bias for the key's row and one for its column are added on a grid."""
    signature = "(float[2, 4096, 8] x, float[2, 64, 64, 64, 1] h, float[2, 64, 64, 1, 64] w) => (y)"
    body = """k = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(x, k)  g = Reshape(s, grid)
        a = Add(g, h)  b = Add(a, w)  d = Reshape(b, square)  p = Softmax(d)  y = MatMul(p, x)"""
    save(path, signature, body, grid=[2, 64, 64, 64, 64], square=[2, 4096, 4096])
    with ops.Device(limits=WEBGPU_DEFAULTS, features=[]) as device:
        plan = agreeing_model(path, device=device)._runner.plans.latest
    assert sum(arena.nbytes for arena in plan.layout.arenas) < 4096**2


LAYER_NORM = """m = ReduceMean(x, last)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean(q, last)
    e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, w)  y = Add(s, w)"""
RMS_NORM = """q = Mul(x, x)  v = ReduceMean(q, last)  e = Add(v, eps)  r = Sqrt(e)
    i = Reciprocal(r)  n = Mul(x, i)  y = Mul(w, n)"""


@pytest.mark.parametrize("body", [LAYER_NORM, RMS_NORM], ids=["layer", "rms"])
def test_a_spelt_norm_is_one_step_whose_squares_survive_float16(body, path):
    save(path, "(float[5, 24] x) => (float[5, 24] y)", body, w=(24,), **CONSTANTS)
    assert stages_of(agreeing_model(path)) == ["LayerNorm"]
    x = 1000 * random(5, 24)
    y = ops.Model.load(path, precision="float16")(x)
    assert relative_error(y, onnx_runtime(path, {"x": x})[0]) < 2e-3


@pytest.mark.parametrize(
    "end", ["p = Mul(x, a)  y = Mul(p, half)", "p = Mul(half, a)  y = Mul(x, p)"]
)
def test_a_spelt_gelu_is_one_function(end, path):
    body = f"d = Div(x, root)  e = Erf(d)  a = Add(e, one)  {end}"
    model = agreeing_model(save(path, "(float[9] x) => (y)", body, **CONSTANTS))
    # Spelt out, 1 + erf cancels to 0 here.
    np.testing.assert_allclose(model(np.full(9, -6, "f4")), -5.919526e-9, 1e-3)
