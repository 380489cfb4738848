"""Expressions under fast math, which wgpu leaves on for Metal: `make test-fast-math`.

Apple's compiler is a Clang and its language is C++, but neither exists outside macOS. So the scalar
WGSL is respelt as C++, and the system's Clang must give the same with fast math as without.
"""

import ctypes
import itertools
import re
import subprocess

import numpy as np
import pytest

from wgpu_ops.core.templates import _environment
from wgpu_ops.kernels.activation import DEFAULTS
from wgpu_ops.kernels.expression import SIGNATURES, Expression

BUILT_INS = """
using f32 = float; using i32 = int; using u32 = unsigned;
template <class To, class From> To bitcast(From x) { return __builtin_bit_cast(To, x); }
template <class T> T select(T no, T yes, bool condition) { return condition ? yes : no; }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline f32 min(f32 a, f32 b) { return __builtin_fminf(a, b); }
inline f32 max(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
inline f32 clamp(f32 x, f32 low, f32 high) { return min(max(x, low), high); }
inline i32 abs(i32 x) { return max(x, -x); }
inline f32 abs(f32 x) { return __builtin_fabsf(x); }
inline f32 exp(f32 x) { return __builtin_expf(x); }
inline f32 floor(f32 x) { return __builtin_floorf(x); }
inline f32 round(f32 x) { return __builtin_rintf(x); }
inline f32 fma(f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }
inline f32 sqrt(f32 x) { return __builtin_sqrtf(x); }
inline f32 inverseSqrt(f32 x) { return 1 / sqrt(x); }
inline void record_fault(u32, bool) {}
struct { volatile u32 constants[1][4]; } params;
"""
SPELLINGS = {
    r"//.*": "",
    r",\s*\)": ")",
    r"(\w+): (f32|i32|u32|bool)": r"\2 \1",
    r"(?s)fn (\w+\(.*?\)) -> (\w+)": r"inline \2 \1",
    r"\b(let|var)\b": "auto",
    r"\bconst\b": "const auto",
    r"\bif (.*) \{": r"if (\1) {",
    r"\b\d+\.\d+\b": r"\g<0>f",
}
SPECIAL = [np.nan, -np.inf, np.inf, -200, -2.5, -0.0, 0, 0.5, 200]
FACTORS = [0, 0.75, -2]
# Nothing is promised of these at NaN or infinity, which a CPU's fast math approximates.
UNPROMISED = {"div", "rsqrt", "exp_of_negative"}
FUNCTIONS = [
    (name, each)
    for name in sorted(SIGNATURES.keys() - UNPROMISED)
    for each in SIGNATURES[name]
    if "f" in each.split("->")[0]
]


def wgsl_of(function, kinds):
    first, *others = (Expression.input(str(n), kind) for n, kind in enumerate(kinds))
    expression, _ = first.apply(function, *others).for_shader("012")
    return _environment().get_template("common/expression.wgsl").render(expression=expression)


def results(wgsl, kinds, rows, folder, *flags):
    for pattern, spelling in SPELLINGS.items():
        wgsl = re.sub(pattern, spelling, wgsl)
    arguments = ", ".join(f"bitcast<f32>(row[{n}])" for n in range(len(kinds)))
    entry = f'extern "C" void run(u32* row, f32* result) {{ *result = evaluate({arguments}); }}'
    code, library = (folder / f"{len(flags)}{suffix}" for suffix in (".o", ".so"))
    command = ["clang++", "-O2", "-fPIC", *flags, "-xc++", "-c", "-", "-o", code]
    subprocess.run(command, input=(BUILT_INS + wgsl + entry).encode(), check=True)
    # Linked with fast math, it would make this whole process flush denormals.
    subprocess.run(["clang", "-shared", code, "-lm", "-o", library], check=True)
    run, found = ctypes.CDLL(str(library)).run, np.empty((len(rows), 1), np.float32)
    for row, result in zip(rows, found, strict=True):
        run(row.ctypes, result.ctypes)
    return np.hstack([rows, found])


def assert_unchanged(wgsl, kinds, others, folder):
    values = ([0, 1] if kind == "?" else others if n else SPECIAL for n, kind in enumerate(kinds))
    rows = np.float32([*itertools.product(*values)])
    fast, strict = (results(wgsl, kinds, rows, folder, *each) for each in (["-ffast-math"], []))
    np.testing.assert_allclose(fast, strict, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(("function", "signature"), FUNCTIONS)
def test_fast_math_changes_no_special_value(function, signature, tmp_path):
    kinds = signature.split("->")[0]
    others = [0.75] if function == "quantize" else FACTORS if function in DEFAULTS else SPECIAL
    assert_unchanged(wgsl_of(function, kinds), kinds, others, tmp_path)


def test_a_test_that_fast_math_removes_is_noticed(tmp_path):
    with pytest.raises(AssertionError, match="Not equal"):
        assert_unchanged("fn evaluate(x: f32) -> bool { return x != x; }", "f", [], tmp_path)
