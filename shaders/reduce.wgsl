// Reduces a window of src for each output. Pooling and filtering are one such pass, and a long
// reduction is a tree of passes, which hand on states in place of elements.
//
// Layout:  tensors are (outer, depth, height, width, inner). A state has a tensor for each field.
//          Strides and bases count loads, of one element or four.
// Threads: one team for `width` neighbouring outputs along inner. Its members share out the width's taps.
//
// A window too large for one dispatch takes several, which carry their states over. Each
// starts afresh, so that no sum grows long.
//
// With an `expression`, that is reduced instead of src. It may also read a factor for each tap.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ include "common/floats.wgsl" if expression is none else "common/expression.wgsl"

struct Params {
$$ if expression is not none
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    factor_base: u32,
$$ endif
    src_size: vec3u,  // of the part of src that the piece may read
    src_strides: vec3u,
    src_outer_stride: u32,
    dst_size: vec3u,
    dst_base: u32,
    dst_stride: u32,  // of a position
$$ for name, _ in inputs
    {{ name }}_base: u32,
$$ endfor
    origin: vec3u,  // the coordinates of the first output's first tap, which may be negative
    count: u32,
    stride: vec3u,
    inner: u32,
    dilation: vec3u,
    first_position: u32,  // where along the whole width the piece's part of src starts
    taps: vec3u,
    divisor: u32,  // as bits
$$ if function == "average"
    // The box in which taps count towards the divisor.
    counted_origin: vec3u,
    counted_size: vec3u,
    all_taps: vec3u,
$$ endif
}

// Each function gives no_state, state_of an element, merge, and the result_of a state.
struct State {
$$ for field, dtype in fields
    {{ field }}: {{ dtype[0] }}32,
$$ endfor
}
alias Number = {{ "i32" if is_integer else "f32" }};
const LOWEST_RANK = -2147483647i - 1i;
alias States = array<State, {{ width }}>;
$$ include "reduce/" ~ algebra ~ ".wgsl"
$$ include "common/team.wgsl"

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name, dtype in inputs
{{ declare_input(name, dtype, width) }}
$$ endfor
$$ if factor_dtype
{{ declare_input("factor", factor_dtype, 1) }}
$$ endif
$$ if resumes or suspends
@group(0) @binding({{ slot() }}) var<storage, read_write> carried: array<States>;
$$ endif
$$ for name, dtype in outputs if not suspends
{{ declare_output(name, dtype, width) }}
$$ endfor
$$ if score_fault
$$   include "common/faults.wgsl"
$$ endif
$$ if function == "filter"
// [output of the piece][tap], along the width.
@group(0) @binding({{ slot() }}) var<storage, read> filters: array<f32>;
// The first tap of each output of the piece, along the width.
@group(0) @binding({{ slot() }}) var<storage, read> first_taps: array<i32>;
$$ endif

// How many taps of a window lie before a coordinate at this distance from its start.
fn taps_before(distance: vec3i, taps: vec3u) -> vec3u {
    return min((vec3u(max(distance, vec3i(0))) + params.dilation - 1u) / params.dilation, taps);
}

fn states_at(index: u32, position: u32, weight: f32) -> States {
$$ for name, _ in inputs
    let {{ name }}_values = vec4(load_{{ name }}(index + params.{{ name }}_base));
$$ endfor
$$ if factor_dtype
    let own_factor = load_factor(params.factor_base + position - params.first_position);
$$ endif
    return States(
$$ for lane in range(width)
$$   if expression is not none
        state_of(Number(evaluate(src_values[{{ lane }}]{{ " != 0" if inputs[0][1] == "bool" }}{{ ", own_factor" if factor_dtype }})), position),
$$   elif inputs[0][0] == "src"
        state_of({{ ("src_values[%d]" if is_integer else "gated(f32(src_values[%d]), weight)") % lane }}, position),
$$   else
        State({% for name, _ in inputs %}{{ name }}_values[{{ lane }}], {% endfor %}),
$$   endif
$$ endfor
    );
}

$$ if not suspends
fn finish(index: u32, states: States, at: vec3u) {
$$   if function == "average"
    let start = bitcast<vec3i>(params.counted_origin + at * params.stride);
    let counted = vec3f(taps_before(vec3i(params.counted_size) - start, params.all_taps) - taps_before(-start, params.all_taps));
    let divisor = counted.x * counted.y * counted.z;
$$   else
    let divisor = bitcast<f32>(params.divisor);
$$   endif
$$   if score_fault
    check_score(states[0].rank);
$$   endif
$$   for name, _ in outputs
$$     set value = "result_of(states[%d], divisor)" if name == "dst" else "states[%d]." ~ name
    store_{{ name }}(params.dst_base + index / params.inner * params.dst_stride + index % params.inner, {{ "vec4" if width == 4 }}(
$$     for lane in range(width)
        {{ value % lane }}{{ "," if not loop.last }}
$$     endfor
    ));
$$   endfor
}
$$ endif

{{ entry_point(team.threads) }} {
    // A team past the last must still meet the barriers.
    let wanted = workgroup_index(id, grid) * {{ team.outputs }}u + team_of(thread);
    let index = min(wanted, params.count - 1u);
    let position = index / params.inner;
    let row = position / params.dst_size.z;
    let plane = row / params.dst_size.y;
    let at = vec3u(plane, row, position) % params.dst_size;
    let base = plane / params.dst_size.x * params.src_outer_stride + index % params.inner;

$$ if function == "filter"
    let start = bitcast<vec3i>(params.origin) + vec3i(0, 0, first_taps[at.z]);
$$ else
    let start = bitcast<vec3i>(params.origin + at * params.stride);
$$ endif
    let first = taps_before(-start, params.taps);
    let end = taps_before(vec3i(params.src_size) - start, params.taps);

    var states = States({{ "no_state(), " * width }});
    for (var z = first.x; z < end.x; z++) {
        for (var y = first.y; y < end.y; y++) {
            let row = bitcast<vec3u>(start) + vec3u(z, y, 0u) * params.dilation;
            let row_base = base + dot(row, params.src_strides);
            var x = first.z + member_of(thread);
$$ if team.size > 1
            // Whole batches first, so that their loads wait for memory together.
            for (; x + 3u * TEAM < end.z; x += 4u * TEAM) {
$$   for turn in range(4)
                let distance_{{ turn }} = (x + {{ turn }}u * TEAM) * params.dilation.z;
                let states_{{ turn }} = states_at(row_base + distance_{{ turn }} * params.src_strides.z, params.first_position + row.z + distance_{{ turn }}, 1.0);
$$   endfor
                states = merged(states, merged(merged(states_0, states_1), merged(states_2, states_3)));
            }
$$ endif
            for (; x < end.z; x += TEAM) {
                let weight = {{ "filters[at.z * params.taps.z + x]" if function == "filter" else "1.0" }};
                let distance = x * params.dilation.z;
                states = merged(states, states_at(row_base + distance * params.src_strides.z, params.first_position + row.z + distance, weight));
            }
        }
    }
    states = merged_in_team(thread, states);
    if index == wanted && member_of(thread) == 0u {
$$ if resumes
        states = merged(carried[index], states);
$$ endif
        {{ "carried[index] = states" if suspends else "finish(index, states, at)" }};
    }
}
