// A NaN is the largest, as in NumPy and PyTorch.

fn no_state() -> State {
    return State(RANK_OF_LOWEST);
}

fn state_of(value: f32, position: u32) -> State {
    return State(rank_of(value));
}

fn merge(a: State, b: State) -> State {
    return State(max(a.rank, b.rank));
}

fn result_of(state: State, divisor: f32) -> f32 {
    return ranked(state.rank);
}
