// The params and operands of both attention kernels.
//
// The box is (row axes, key axes), and each operand has a stride for each. Query and key then run
// along their depth, and value and dst along their columns, by a `step`. The strides of these
// four count loads, each of one element or four. Keys that are too many for one dispatch take
// several, which carry their states over.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/strided.wgsl" import strided_params
$$ include "common/expression.wgsl"
$$ set dtypes, widths = dict(dtypes), dict(widths)

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    rows: u32,
    queries: u32,  // in a run of rows; no workgroup spans two runs
    keys: u32,
    zero: u32,  // hides a loop's count from the compiler
    // As bits: the result of a row whose keys are all masked, and of one that has a NaN.
    if_empty: u32,
    if_undefined: u32,
$$ for name in widths
    {{ name }}_step: u32,
$$ endfor
{{ strided_params(dtypes, rank) }}
}

const LOWEST = -0x1.fffffep127f;

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name, dtype in dtypes.items() if name != "dst"
{{ declare_input(name, dtype, widths.get(name, 1)) }}
$$ endfor
$$ if resumes or suspends
// [quad of sums, and then the largest score, the total and whether all is defined][row]
@group(0) @binding({{ slot() }}) var<storage, read_write> carried: array<vec4f>;
$$ endif
$$ if not suspends
{{ declare_output("dst", dtypes.dst, widths.dst) }}
$$ endif

$$ for name, length in (("query", depth), ("key", depth), ("value", columns))
// Returns four elements of a {{ name }}, with zeros past its end.
fn {{ name }}_quad(base: u32, quad: u32) -> vec4f {
$$   if widths[name] == 4
    return load_{{ name }}(base + quad);
$$   else
    let own = 4u * quad + vec4u(0, 1, 2, 3);
    let at = base + min(own, vec4u({{ length - 1 }})) * params.{{ name }}_step;
    let values = vec4f(load_{{ name }}(at.x), load_{{ name }}(at.y), load_{{ name }}(at.z), load_{{ name }}(at.w));
    return bitcast<vec4f>(select(vec4u(0), bitcast<vec4u>(values), own < vec4u({{ length }})));
$$   endif
}

$$ endfor
// What a score weighs beside the largest. The difference of two may overflow.
fn weight_of(score: f32, largest: f32) -> f32 {
    return exp_of_negative(2.0 * max(rounded(0.5 * score - rounded(0.5 * largest)), -50.0));
}

// Whether a score is finite or masks its key. Any other leaves the softmax undefined.
fn is_score(score: f32) -> bool {
    return is_finite(score) || rank_of(score) == RANK_OF_LOWEST;
}
