// Reduces each row of input_0 to a state, and computes dst from its fields and the inputs.
//
// Layout:  the box is (row axes, quads of a row), and each tensor has a stride for each.
// Threads: one team for each row. Its members share out the quads, and hold them until the end.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"
$$ set dtypes, width = dict(dtypes), 1
$$ set inputs = dtypes | reject("eq", "dst") | list

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    rows: u32,
{{ strided_params(dtypes, rank) }}
}

struct State {
$$ for field in fields
    {{ field }}: f32,
$$ endfor
}
alias States = array<State, 1>;
$$ include "reduce/" ~ algebra ~ ".wgsl"
$$ include "common/team.wgsl"
var<workgroup> row_states: array<States, {{ team.outputs }}>;

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name in inputs
{{ declare_input(name, dtypes[name], 4) }}
$$ endfor
{{ declare_output("dst", dtypes.dst, 4) }}

fn state_of_quad(quad: vec4f) -> State {
    return merge(merge(state_of(quad.x, 0u), state_of(quad.y, 0u)), merge(state_of(quad.z, 0u), state_of(quad.w, 0u)));
}

{{ entry_point(team.threads) }} {
    // A team past the last must still meet the barriers.
    let row = workgroup_index(id, grid) * {{ team.outputs }}u + team_of(thread);
{{ coordinates("min(row, params.rows - 1u)", 0, rank - 1) }}
$$ for name in dtypes
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, rank - 1) }};
$$ endfor
    let length = params.size_{{ rank - 1 }};
$$ for turn in range(quads)
    let quad_{{ turn }} = member_of(thread) + {{ turn }}u * TEAM;
    let own_{{ turn }} = load_input_0(input_0_base + min(quad_{{ turn }}, length - 1u));
$$ endfor
    var own = state_of_quad(own_0);
$$ for turn in range(1, quads)
    if quad_{{ turn }} < length {
        own = merge(own, state_of_quad(own_{{ turn }}));
    }
$$ endfor
    let states = merged_in_team(thread, States(own));
    if member_of(thread) == 0u {
        row_states[team_of(thread)] = states;
    }
    workgroupBarrier();

    let state = row_states[team_of(thread)][0];
$$ set read = expression.terms | selectattr("function", "eq", "input") | map(attribute="value") | sort
$$ for turn in range(quads)
    if row < params.rows && quad_{{ turn }} < length {
        let values_0 = own_{{ turn }};
$$   for name in inputs[1:]
        let values_{{ loop.index }} = load_{{ name }}({{ name }}_base + quad_{{ turn }});
$$   endfor
        store_dst(dst_base + quad_{{ turn }}, vec4f(
$$   for lane in "xyzw"
            evaluate({% for number in read %}{{ "values_%d.%s" % (number, lane) if number < inputs | length else "state." ~ fields[number - inputs | length] }}, {% endfor %}),
$$   endfor
        ));
    }
$$ endfor
}
