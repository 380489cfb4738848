{# A total: of terms or, for the function "product", of factors. -#}
fn no_state() -> State {
    return State(Number({{ 1 if function == "product" else 0 }}));
}

fn state_of(value: Number, position: u32) -> State {
    return State(value);
}

fn merge(a: State, b: State) -> State {
    return State(a.total {{ "*" if function == "product" else "+" }} b.total);
}

fn result_of(state: State, divisor: f32) -> Number {
    return state.total{{ " / divisor" if function not in ("sum", "product") }};
}
