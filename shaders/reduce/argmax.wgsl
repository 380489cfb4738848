// The first of equals wins. A NaN is the largest.

fn no_state() -> State {
    return State(LOWEST_RANK, 0);
}

fn state_of(value: Number, position: u32) -> State {
    return State({{ "value" if is_integer else "rank_of(value)" }}, i32(position));
}

fn merge(a: State, b: State) -> State {
    let takes_second = b.rank > a.rank || (b.rank == a.rank && b.position < a.position);
    return State(max(a.rank, b.rank), select(a.position, b.position, takes_second));
}

fn result_of(state: State, divisor: f32) -> i32 {
    return state.position;
}
