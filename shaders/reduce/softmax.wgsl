// The largest element, and the sum of exp(element - largest) over the others, which cannot overflow.
// Beside the largest's own 1, a small sum would be lost. With no element, it is −1.

fn no_state() -> State {
    return State(0.0, -1.0);
}

fn state_of(value: f32, position: u32) -> State {
    return State(value, 0.0);
}

fn merge(a: State, b: State) -> State {
    let takes_second = a.others < 0.0 || (b.others >= 0.0 && rank_of(b.largest) > rank_of(a.largest));
    let largest = select_bits(a.largest, b.largest, takes_second);
    let lower = State(select_bits(b.largest, a.largest, takes_second), select(b.others, a.others, takes_second));
    let is_level = lower.others < 0.0 || rank_of(lower.largest) >= rank_of(largest);
    let share = select_bits(exp_of_negative(lower.largest - largest), 1.0, is_level);
    return State(largest, fma(lower.others + 1.0, share, select(a.others, b.others, takes_second)));
}
