// `prepared` applies the prologue to a quad of channels of src. Each of its operands has a value for
// every `repeat` channels, for all images alike or for each of them.

$$ from "common/elements.wgsl" import declare_input with context
$$ for name, dtype, repeat, _ in prologue_operands
{{ declare_input(name, dtype, 4 if repeat == 1 else 1) }}
$$ endfor

fn prepared(values: vec4f, image: u32, quad: u32) -> vec4f {
$$ for name, _, repeat, is_by_image in prologue_operands
    let {{ name }}_start = {{ "(params.first_image + image) * LANES" if is_by_image else "0u" }} + 4u * quad;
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
