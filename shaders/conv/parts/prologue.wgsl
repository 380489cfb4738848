// `prepared` applies the prologue to a quad of channels of src. Each of its operands has a value for
// every `repeat` channels, for all images alike or for each of them.

$$ from "common/elements.wgsl" import declare_input with context
$$ for name, dtype, repeat, _ in prologue_operands
{{ declare_input(name, dtype, 4 if repeat == 1 else 1) }}
$$ endfor

fn prepared(values: vec4f, image: u32, quad: u32) -> vec4f {
$$ for name, _, repeat, is_by_image in prologue_operands
    let {{ name }}_start = {{ "(params.first_image + image) * LANES * %du" % lane_channels if is_by_image else "0u" }} + 4u * quad;
$$   if repeat == 1
    let {{ name }}_values = load_{{ name }}({{ name }}_start / 4u);
$$   else
    let {{ name }}_values = vec4f({% for lane in range(4) %}load_{{ name }}(({{ name }}_start + {{ lane }}u) / {{ repeat }}u), {% endfor %});
$$   endif
$$ endfor
    return vec4f(
$$ for lane in "xyzw"
        prologue_evaluate(values.{{ lane }}, {% for name, _, _, _ in prologue_operands %}{{ name }}_values.{{ lane }}, {% endfor %}),
$$ endfor
    );
}
$$ if arithmetic == "matrix"

// The same for a quad of lanes, which each hold two float16 channels.
fn prepared_halves(lanes: vec4u, image: u32, quad: u32) -> vec4u {
    let low = prepared(vec4f(unpack2x16float(lanes.x), unpack2x16float(lanes.y)), image, 2u * quad);
    let high = prepared(vec4f(unpack2x16float(lanes.z), unpack2x16float(lanes.w)), image, 2u * quad + 1u);
    return vec4u(as_halves(low), as_halves(high));
}

// WGSL leaves a conversion that overflows undefined, so this makes the infinity first.
fn as_halves(wide: vec4f) -> vec2u {
    let narrow = vec4h(select(wide, wide * 0x1p127f, abs(wide) >= vec4f(65520.0)));
    return vec2u(pack2x16float(vec2f(narrow.xy)), pack2x16float(vec2f(narrow.zw)));
}
$$ endif
