{# A total: of terms or, for the function "product", of factors. -#}
fn no_state() -> State {
    return State(Number({{ 1 if function == "product" else 0 }}));
}

fn merge(a: State, b: State) -> State {
    return State(a.total {{ "*" if function == "product" else "+" }} b.total);
}

fn result_of(state: State, divisor: f32) -> Number {
    return state.total{{ " / divisor" if function not in ("sum", "product") }};
}

fn state_of_four(values: vec4<Number>, positions: vec4u, is_inside: vec4<bool>) -> State {
    let kept = select(vec4(no_state().total), values, is_inside);
    return merge(merge(State(kept.x), State(kept.y)), merge(State(kept.z), State(kept.w)));
}
