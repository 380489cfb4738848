// The first of equals wins. A NaN is the largest.

fn no_state() -> State {
    return State(LOWEST_RANK, 0);
}

$$ include "reduce/ranks.wgsl"

fn state_of_four(values: vec4<Number>, positions: vec4u, is_inside: vec4<bool>) -> State {
    let ranks = {{ "values" if is_integer else "ranks_of(values)" }};
    let top = max(max(ranks.x, ranks.y), max(ranks.z, ranks.w));
    let found = select(vec4u(0xffffffffu), positions, ranks == vec4(top));
    return State(top, i32(min(min(found.x, found.y), min(found.z, found.w))));
}

fn merge(a: State, b: State) -> State {
    let takes_second = b.rank > a.rank || (b.rank == a.rank && b.position < a.position);
    return State(max(a.rank, b.rank), select(a.position, b.position, takes_second));
}

fn result_of(state: State, divisor: f32) -> i32 {
    return state.position;
}
