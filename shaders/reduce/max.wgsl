// A NaN is the largest, as in NumPy and PyTorch.

fn no_state() -> State {
    return State(LOWEST_RANK);
}

$$ include "reduce/ranks.wgsl"

fn state_of_four(values: vec4<Number>, positions: vec4u, is_inside: vec4<bool>) -> State {
    let ranks = {{ "values" if is_integer else "ranks_of(values)" }};
    return State(max(max(ranks.x, ranks.y), max(ranks.z, ranks.w)));
}

fn merge(a: State, b: State) -> State {
    return State(max(a.rank, b.rank));
}

fn result_of(state: State, divisor: f32) -> Number {
    return {{ "state.rank" if is_integer else "ranked(state.rank)" }};
}
