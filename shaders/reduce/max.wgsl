// A NaN is the largest, as in NumPy and PyTorch.

fn no_state() -> State {
    return State(LOWEST_RANK);
}

fn state_of(value: Number, position: u32) -> State {
    return State({{ "value" if is_integer else "rank_of(value)" }});
}

fn merge(a: State, b: State) -> State {
    return State(max(a.rank, b.rank));
}

fn result_of(state: State, divisor: f32) -> Number {
    return {{ "state.rank" if is_integer else "ranked(state.rank)" }};
}
