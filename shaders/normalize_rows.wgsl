// Reduces each row of input_0 to a state, and computes dst from its fields and the inputs.
//
// Layout:  the box is (row axes, loads of a row), and each tensor has a stride for each.
//          A load has one element or four.
// Threads: one team for each row. Its members share out the loads, and hold them until the end.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"
$$ set dtypes, lanes = dict(dtypes), 1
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
{{ declare_input(name, dtypes[name], load_width) }}
$$ endfor
{{ declare_output("dst", dtypes.dst, load_width) }}

{{ entry_point(team.threads) }} {
    // A team past the last must still meet the barriers.
    let row = workgroup_index(id, grid) * {{ team.outputs }}u + team_of(thread);
{{ coordinates("min(row, params.rows - 1u)", 0, rank - 1) }}
$$ for name in dtypes
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, rank - 1) }};
$$ endfor
    let length = params.size_{{ rank - 1 }};
$$ for turn in range(loads)
    let place_{{ turn }} = member_of(thread) + {{ turn }}u * TEAM;
    let is_inside_{{ turn }} = place_{{ turn }} < length;
    let own_{{ turn }} = load_input_0(input_0_base + select(place_0, place_{{ turn }}, is_inside_{{ turn }}));
$$ endfor
    var own = no_state();
$$ for turns in range(loads) | batch(4 // load_width)
    own = merge(own, state_of_four(
        vec4({% for turn in turns %}own_{{ turn }}, {% endfor %}{{ "own_0, " * (4 - turns | length) if load_width == 1 }}),
        vec4u(0),
        vec4({% for turn in turns %}is_inside_{{ turn }}, {% endfor %}{{ "false, " * (4 - turns | length) if load_width == 1 }}),
    ));
$$ endfor
    let states = merged_in_team(thread, States(own));
    if member_of(thread) == 0u {
        row_states[team_of(thread)] = states;
    }
    workgroupBarrier();

    let state = row_states[team_of(thread)][0];
$$ set read = expression.terms | selectattr("function", "eq", "input") | map(attribute="value") | sort
$$ for turn in range(loads)
    {
        // Outside the branch, so that all turns share what depends on the state alone.
        let values_0 = own_{{ turn }};
$$   for name in inputs[1:]
        let values_{{ loop.index }} = load_{{ name }}({{ name }}_base + min(place_{{ turn }}, length - 1u));
$$   endfor
        let result = {{ wide_type("float32", load_width) }}(
$$   for lane in ((".x", ".y", ".z", ".w") if load_width == 4 else ("",))
            evaluate({% for number in read %}{{ "values_%d%s" % (number, lane) if number < inputs | length else "state." ~ fields[number - inputs | length] }}, {% endfor %}),
$$   endfor
        );
        if row < params.rows && is_inside_{{ turn }} {
            store_dst(dst_base + place_{{ turn }}, result);
        }
    }
$$ endfor
}
