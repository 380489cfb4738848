// Chan's merging of means and variances. Sums of squares would cancel where the mean is large.

fn no_state() -> State {
    return State(0.0, 0.0, 0.0);
}

fn state_of(value: f32, position: u32) -> State {
    return State(value, 0.0, 1.0);
}

fn merge(a: State, b: State) -> State {
    let count = a.count + b.count;
    // A GPU's 1 / 1 may be off, and the first mean is far from the zero that it replaces.
    let share = select(b.count / count, 1.0, a.count == 0.0);
    let distance = b.mean - a.mean;
    let between = (distance * share) * (distance * (1.0 - share));
    return State(a.mean + distance * share, a.variance + (b.variance - a.variance) * share + between, count);
}
