// The largest element, and the sum of exp(element - largest), which cannot overflow.

fn no_state() -> State {
    return State(0.0, 0.0);
}

fn state_of(value: f32, position: u32) -> State {
    return State(value, 1.0);
}

fn total_beside(state: State, largest: f32) -> f32 {
    let is_largest = rank_of(state.largest) >= rank_of(largest);
    return state.total * select_bits(exp_of_negative(state.largest - largest), 1.0, is_largest);
}

fn merge(a: State, b: State) -> State {
    let largest = select_bits(a.largest, b.largest, a.total == 0.0 || (b.total != 0.0 && rank_of(b.largest) > rank_of(a.largest)));
    return State(largest, total_beside(a, largest) + total_beside(b, largest));
}
