// The largest element, and the sum of exp(element - largest) over the others, which cannot overflow.
// Beside the largest's own 1, a small sum would be lost. With no element, it is −1.

fn no_state() -> State {
    return State(0.0, -1.0);
}

$$ include "reduce/ranks.wgsl"

fn state_of_four(values: vec4f, positions: vec4u, is_inside: vec4<bool>) -> State {
    let ranks = select(vec4(RANK_OF_LOWEST), ranks_of(values), is_inside);
    let top = max(max(ranks.x, ranks.y), max(ranks.z, ranks.w));
    let is_top = ranks == vec4(top);
    let shares = vec4f(
$$ for lane in "xyzw"
        select_bits(exp_of_negative(values.{{ lane }} - ranked(top)), 0.0, is_top.{{ lane }} || !is_inside.{{ lane }}),
$$ endfor
    );
    let ties = dot(vec4i(is_top), vec4i(is_inside)) - 1;
    return State(ranked(top), dot(shares, vec4f(1)) + f32(ties));
}

fn merge(a: State, b: State) -> State {
    let takes_second = a.others < 0.0 || (b.others >= 0.0 && rank_of(b.largest) > rank_of(a.largest));
    let largest = select_bits(a.largest, b.largest, takes_second);
    let lower = State(select_bits(b.largest, a.largest, takes_second), select(b.others, a.others, takes_second));
    let is_level = lower.others < 0.0 || rank_of(lower.largest) >= rank_of(largest);
    let share = select_bits(exp_of_negative(lower.largest - largest), 1.0, is_level);
    return State(largest, fma(lower.others + 1.0, share, select(a.others, b.others, takes_second)));
}
