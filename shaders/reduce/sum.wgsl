fn no_state() -> State {
    return State(0.0);
}

fn state_of(value: f32, position: u32) -> State {
    return State(value);
}

fn merge(a: State, b: State) -> State {
    return State(a.total + b.total);
}

fn result_of(state: State, divisor: f32) -> f32 {
    return state.total / divisor;
}
