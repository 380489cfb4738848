// Chan's merging of means and variances. Sums of squares would cancel where the mean is large.

fn no_state() -> State {
    return State(0.0, 0.0, 0.0);
}

fn state_of_four(values: vec4f, positions: vec4u, is_inside: vec4<bool>) -> State {
    let count = dot(vec4f(is_inside), vec4f(1));
    let shares = vec4f(is_inside) / max(count, 1.0);
    let distances = values - values.x;
    let offset = dot(distances, shares);
    return State(values.x + offset, dot((distances - offset) * shares, distances - offset), count);
}

fn merge(a: State, b: State) -> State {
    let count = a.count + b.count;
    // A GPU's 1 / 1 may be off, and the first mean is far from the zero that it replaces.
    let share = select(b.count / count, 1.0, a.count == 0.0);
    let distance = b.mean - a.mean;
    let between = (distance * share) * (distance * (1.0 - share));
    return State(a.mean + distance * share, a.variance + (b.variance - a.variance) * share + between, count);
}
