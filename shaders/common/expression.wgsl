// `evaluate` computes an Expression from one element of each of its inputs.
//
// Needs: `constants: array<vec4u, expression.constant_vectors>` among the params, and for a
//        checked one, `has_overflowed` and faults.wgsl. A kernel with several lists them in
//        `expressions`, each with a prefix for those names.

$$ set expressions = expressions | default([("", expression)])
$$ set functions = expressions | map(attribute="1.terms") | sum(start=()) | map(attribute="function") | list
$$ include "common/activation.wgsl"
$$ if "quantize" in functions or "quantize_to_even" in functions
$$   include "common/quantize.wgsl"
$$ endif

// Compilers regroup float arithmetic, and make x of (x + c) - c and 0 of x - x. They cannot see
// through this, whose constant is 0.
fn rounded(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ params.constants[0][0]);
}

// A GPU's own quotient may be off in the last place, even if it is whole, which a floor would show.
fn quotient(x: f32, a: f32) -> f32 {
    let rough = rounded(x / rounded(a));
    let refined = rough + fma(-rough, a, x) / rounded(a);
    return select_bits(rough, refined, is_finite(refined));
}

{# Those that math.wgsl has. #}
$$ set mathematics = {
    "exp": "exponential(x)",
    "expm1": "exponential_less_one(x)",
    "log": "logarithm(x)",
    "log1p": "logarithm_of_one_plus(x)",
    "pow": "power(x, a)",
    "sin": "sine(x, 0)",
    "cos": "sine(x, 1)",
    "atan2": "angle_of(x, a)",
    "erf": "error_function(x)",
    "fmod": "remainder_of(x, a)",
    "nearest_float16": "nearest_float16(x)",
}
$$ if functions | select("in", mathematics) | list
$$   include "common/math.wgsl"
$$ endif

{# Of the arguments x, a and b. A NaN comes through maximum and minimum, and compares as false. #}
$$ set formulas = {
    "add": "x + a",
    "sub": "x - rounded(a)",
    "mul": "x * a",
    "div": "quotient(x, a)",
    "gate": "gated(a, x)",
    "floor": "select_bits(x, floor(x), is_finite(x))",
    "round": "select_bits(x, round(x), is_finite(x))",
    "maximum": "select_bits(x, a, rank_of(a) > rank_of(x))",
    "minimum": "select_bits(x, a, is_nan(a) || (rank_of(a) < rank_of(x) && !is_nan(x)))",
    "less": "rank_of(x) < rank_of(a) && !is_nan(a)",
    "equal": "rank_of(x) == rank_of(a) && !is_nan(a)",
    "and": "x && a",
    "or": "x || a",
    "xor": "x != a",
    "not": "!x",
    "bit_and": "x & a",
    "bit_or": "x | a",
    "bit_xor": "x ^ a",
    "shift_left": "select(bitcast<i32>(bitcast<u32>(x) << u32(a & 31)), 0, (a & ~31) != 0)",
    "shift_right": "x >> u32(select(a, 31, (a & ~31) != 0))",
    "is_nan": "is_nan(x)",
    "rank": "rank_of(x)",
    "is_finite": "is_finite(x)",
    "where": "select_bits(b, a, x)",
    "to_float": "f32(x)",
    "to_integer": "i32(select_bits(x, 0.0, is_nan(x)))",
    "quantize": "quantized(x, a, false)",
    "quantize_to_even": "quantized(x, a, true)",
    "rounded": "rounded(x)",
    "rsqrt": "inverseSqrt(x)",
    "exp_of_negative": "exp_of_negative(x)",
}
$$ set unless_float = {
    "sub": "x - a",
    "div": "x / a",
    "fmod": "x - x / a * a",
    "pow": "integer_power(x, a)",
    "maximum": "max(x, a)",
    "minimum": "min(x, a)",
    "less": "x < a",
    "equal": "x == a",
    "where": "select(b, a, x)",
    "to_integer": "i32(x)",
}
{# ACL's, with its factors a and b. Each passes a NaN on. #}
$$ set activations = {
    "relu": "max(x, 0.0)",
    "bounded_relu": "min(a, max(x, 0.0))",
    "lu_bounded_relu": "min(a, max(x, b))",
    "leaky_relu": "select(x, gated(x, a), x < 0.0)",
    "logistic": "logistic(x)",
    "tanh": "scaled_tanh(gated(x, b), a)",
    "hard_swish": "select(gated(x, clamp(x + 3.0, 0.0, 6.0) / 6.0), x, x >= 3.0)",
    "soft_relu": "max(x, 0.0) + log1p_of_fraction(exp_of_negative(-abs(x)))",
    "elu": "select(x, a * expm1_of_negative(min(x, 0.0)), x < 0.0)",
    "abs": "abs(x)",
    "square": "x * x",
    "sqrt": "square_root(x)",
    "linear": "gated(x, a) + b",
    "gelu": "gated(x, normal_cdf(x))",
    "swish": "gated(x, logistic(gated(x, a)))",
}
$$ set types = {"f": "f32", "i": "i32", "?": "bool"}

$$ for prefix, expression in expressions
$$ set terms = expression.terms
$$ for term in terms
$$   if term.arguments
fn {{ prefix }}term_{{ loop.index0 }}({% for place in term.arguments %}{{ "xab"[loop.index0] }}: {{ types[terms[place].kind] }}, {% endfor %}) -> {{ types[term.kind] }} {
$$     if term.function in activations
    return select_bits({{ activations[term.function] }}, x, is_nan(x));
$$     elif term.function == "checked"
    has_overflowed = has_overflowed || !a;
    return x;
$$     elif term.function == "checked_index"
    record_fault({{ Fault.BAD_INDEX | int }}u, !a);
    return x;
$$     elif term.function == "checked_score"
    record_fault({{ Fault.NAN_SCORES | int }}u, is_nan(x));
    return x;
$$     elif term.function in unless_float and terms[term.arguments[-1]].kind != "f"
    return {{ unless_float[term.function] }};
$$     else
    return {{ mathematics.get(term.function) or formulas[term.function] }};
$$     endif
}
$$   endif
$$ endfor

fn {{ prefix }}evaluate(
$$ for term in terms | selectattr("function", "eq", "input") | sort(attribute="value")
    element_{{ term.value }}: {{ types[term.kind] }},
$$ endfor
) -> {{ types[expression.kind] }} {
$$ for term in terms
$$   if term.function == "input"
    let value_{{ loop.index0 }} = element_{{ term.value }};
$$   elif term.function == "constant"
    let value_{{ loop.index0 }} = {{ "bitcast<f32>" if term.kind == "f" else types[term.kind] }}(params.{{ prefix }}constants[{{ term.value // 4 }}][{{ term.value % 4 }}]);
$$   else
    let value_{{ loop.index0 }} = {{ prefix }}term_{{ loop.index0 }}({% for place in term.arguments %}value_{{ place }}, {% endfor %});
$$   endif
$$ endfor
    return value_{{ terms | length - 1 }};
}
$$ endfor
