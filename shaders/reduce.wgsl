// Reduces a window of src for each output. Pooling and filtering are one such pass, and a long
// reduction is a tree of passes, which hand on states in place of elements.
//
// Layout:  tensors are (outer, depth, height, width, inner). A state has a tensor for each field.
//          Strides and bases count loads, of one element or four.
// Threads: one team for `width` neighbouring outputs along inner, or for one output in each of
//          `planes` parts of outer. Its members share out the width's taps, and load them in batches.
//          With `has_quads`, they take four adjacent taps in each load.
//
// A window too large for one dispatch takes several, which carry their states over. Each
// starts afresh, so that no sum grows long.
//
// With an `expression`, that is reduced instead of src. It may also read a factor for each tap.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ include "common/floats.wgsl" if expression is none else "common/expression.wgsl"
$$ set lanes, reads_elements = width * planes, inputs[0][0] == "src"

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
$$ if planes > 1
    outer: u32,
    part_outer: u32,  // the length of each part of outer
$$ endif
$$ if function == "average"
    // The box in which taps count towards the divisor.
    counted_origin: vec3u,
    counted_size: vec3u,
    all_taps: vec3u,
$$ endif
}

// Each function gives no_state, state_of_four elements, merge, and the result_of a state. Those of
// the four that are not inside the window repeat an element that is.
struct State {
$$ for field, dtype in fields
    {{ field }}: {{ dtype[0] }}32,
$$ endfor
}
alias Number = {{ "i32" if is_integer else "f32" }};
const LOWEST_RANK = -2147483647i - 1i;
alias States = array<State, {{ lanes }}>;
$$ include "reduce/" ~ algebra ~ ".wgsl"
$$ include "common/team.wgsl"

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name, dtype in inputs
{{ declare_input(name, dtype, 4 if has_quads else width) }}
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
    let length = vec3u(max(distance, vec3i(0)));
    return min({{ "(length + params.dilation - 1u) / params.dilation" if is_dilated else "length" }}, taps);
}

$$ if not reads_elements
fn if_inside(state: State, is_inside: bool) -> State {
    if is_inside {
        return state;
    }
    return no_state();
}

$$ endif
// The states of up to four taps. `bases` has the start of their row in each plane, and `start` the
// coordinate of tap 0 there.
fn states_of_taps(bases: vec4u, start: u32, taps: vec4u, is_inside: vec4<bool>, filter_base: u32) -> States {
    let coordinates = start + taps{{ " * params.dilation.z" if is_dilated }};
$$ if has_quads
    let quad = load_src((bases.x + params.src_base + coordinates.x) / 4u);
$$ endif
$$ for tap in range(4)
{# The compiler drops the loads that repeat the first. #}
$$   set loaded = tap if tap < batch else 0
$$   if has_quads
    let src_{{ tap }} = vec4(quad[{{ tap }}]);
$$   endif
$$   for name, _ in inputs if not has_quads
    let {{ name }}_{{ tap }} = vec4(
$$     for plane in range(planes)
        load_{{ name }}(bases[{{ plane }}] + params.{{ name }}_base + coordinates[{{ loaded }}] * params.src_strides.z),
$$     endfor
    );
$$   endfor
    let weight_{{ tap }} = {{ "filters[filter_base + taps[%d]]" % loaded if function == "filter" else "1.0" }};
$$   if factor_dtype
    let factor_{{ tap }} = load_factor(params.factor_base + coordinates[{{ loaded }}]);
$$   endif
$$ endfor
    return States(
$$ for lane in range(lanes)
$$   if reads_elements
        state_of_four(vec4<Number>(
$$     for tap in range(4)
$$       set element = "src_%d[%d]" % (tap, lane)
$$       if expression is not none
            Number(evaluate({{ element }}{{ " != 0" if inputs[0][1] == "bool" }}{{ ", factor_%d" % tap if factor_dtype }})),
$$       else
            {{ element if is_integer else "gated(f32(%s), weight_%d)" % (element, tap) }},
$$       endif
$$     endfor
        ), params.first_position + coordinates, is_inside),
$$   else
        merge(merge(merge(
$$     for tap in range(4)
            if_inside(State({% for name, _ in inputs %}{{ name }}_{{ tap }}[{{ lane }}], {% endfor %}), is_inside[{{ tap }}]){{ ")" if tap }},
$$     endfor
$$   endif
$$ endfor
    );
}

$$ if not suspends
fn finish(position: u32, inner: u32, states: array<State, {{ width }}>, at: vec3u) {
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
    store_{{ name }}(params.dst_base + position * params.dst_stride + inner, {{ "vec4" if width == 4 }}(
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
    // A division takes longer than a load, so those by 1 are left out.
    let position = index{{ " / params.inner" if has_outputs_along[3] }};
    let row = position{{ " / params.dst_size.z" if has_outputs_along[2] }};
    let plane = row{{ " / params.dst_size.y" if has_outputs_along[1] }};
    let outer = plane{{ " / params.dst_size.x" if has_outputs_along[0] }};
    let at = vec3u(plane, row, position) - vec3u(outer, plane, row) * params.dst_size;
    let inner = index - position * params.inner;
$$ if planes > 1
    let outers = outer + vec4u(0, 1, 2, 3) * params.part_outer;
    let bases = min(outers, vec4u(params.outer - 1u)) * params.src_outer_stride + inner;
$$ else
    let bases = vec4u(outer * params.src_outer_stride + inner);
$$ endif

$$ if function == "filter"
    let start = bitcast<vec3i>(params.origin) + vec3i(0, 0, first_taps[at.z]);
$$ else
    let start = bitcast<vec3i>(params.origin + at * params.stride);
$$ endif
    let first = taps_before(-start, params.taps);
    let end = taps_before(vec3i(params.src_size) - start, params.taps);

    var states = States({{ "no_state(), " * lanes }});
    for (var z = first.x; z < end.x; z++) {
        for (var y = first.y; y < end.y; y++) {
            let corner = bitcast<vec3u>(start) + vec3u(z, y, 0u) * params.dilation;
            let row_bases = bases + dot(corner.xy, params.src_strides.xy);
            // A batch's loads wait for memory together.
            for (var x = first.z + {{ "4u * " if has_quads }}member_of(thread); x < end.z; x += {{ batch }}u * TEAM) {
$$ for turn in range(0, batch, 4)
$$   if has_quads
                let is_inside_{{ turn }} = vec4(x + {{ turn }}u * TEAM < end.z);
                let taps_{{ turn }} = x + select(0u, {{ turn }}u * TEAM, is_inside_{{ turn }}.x) + vec4u(0, 1, 2, 3);
$$   else
                let turns_{{ turn }} = {{ turn }}u + vec4u(0, 1, 2, 3);
                let is_inside_{{ turn }} = select(vec4(false), x + turns_{{ turn }} * TEAM < vec4(end.z), turns_{{ turn }} < vec4({{ batch }}u));
                let taps_{{ turn }} = select(vec4(x), x + turns_{{ turn }} * TEAM, is_inside_{{ turn }});
$$   endif
                let states_{{ turn }} = states_of_taps(row_bases, corner.z, taps_{{ turn }}, is_inside_{{ turn }}, at.z * params.taps.z);
$$ endfor
$$ for turns in range(0, batch, 4) | batch(2)
                states = merged(states, {{ "merged(states_%d, states_%d)" % (turns[0], turns[1]) if turns[1:] else "states_%d" % turns[0] }});
$$ endfor
            }
        }
    }
    states = merged_in_team(thread, states);
    if index == wanted && member_of(thread) == 0u {
$$ if resumes
        states = merged(carried[index], states);
$$ endif
$$ if suspends
        carried[index] = states;
$$ elif planes == 1
        finish(position, inner, states, at);
$$ else
        let part_positions = params.part_outer * params.dst_size.x * params.dst_size.y * params.dst_size.z;
$$   for plane in range(planes)
        if outers[{{ plane }}] < params.outer {
            finish(position + {{ plane }}u * part_positions, inner, array(states[{{ plane }}]), at);
        }
$$   endfor
$$ endif
    }
}
