// Computes each element of dst from one element of each input, and activates it.
//
// Layout:  dst is dense. Each input has a stride for each axis, which is 0 where it is broadcast.
//          Sizes, strides and bases count loads, of one element or four.
// Threads: one for `width` neighbours in dst.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ include "common/activation.wgsl"
$$ include "common/grid.wgsl"
$$ set names = inputs | map("first") | list

struct Params {
    factors: vec2u,  // of the activation, as bits
    epsilon: u32,
    count: u32,
    dst_base: u32,
$$ for axis in range(1, rank)
    size_{{ axis }}: u32,
$$ endfor
$$ for name in names
    {{ name }}_base: u32,
$$   for axis in range(rank)
    {{ name }}_stride_{{ axis }}: u32,
$$   endfor
$$ endfor
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name, dtype, own_width in inputs
{{ declare_input(name, dtype, own_width) }}
$$ endfor
{{ declare_output("dst", dst_dtype, width) }}

struct Elements {
$$ for name in names
    {{ name }}: f32,
$$ endfor
}

fn compute(x: Elements) -> f32 {
$$ set signs = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
$$ if function == "identity"
    return x.src;
$$ elif function in signs
    return x.src {{ signs[function] }} x.other;
$$ elif function == "maximum"
    return select(x.src, x.other, rank_of(x.other) > rank_of(x.src));
$$ elif function == "minimum"
    return select(x.src, x.other, rank_of(-x.other) > rank_of(-x.src));
$$ elif function == "prelu"
    return select(x.src, gated(x.src, x.{{ names[1] }}), rank_of(x.src) < 0);
$$ elif function == "normalize"
    let score = (x.src - x.mean) * inverseSqrt(x.variance + bitcast<f32>(params.epsilon));
    return score{{ " * x.weight" if "weight" in names }}{{ " + x.bias" if "bias" in names }};
$$ elif function == "softmax"
    // An infinity or a NaN as the largest leaves every share undefined.
    let largest = bitcast<u32>(x.largest);
    let share = exp_of_negative(x.src - x.largest) / x.total;
    return select(share, bitcast<f32>(largest | 0x400000u), (largest & 0x7f800000u) == 0x7f800000u);
$$ endif
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    if index >= params.count {
        return;
    }
    var rest = index;
$$ for axis in range(rank - 1, 0, -1)
    let at_{{ axis }} = rest % params.size_{{ axis }};
    rest /= params.size_{{ axis }};
$$ endfor
    let at_0 = rest;

$$ for name in names
    let {{ name }}_values = vec4f(vec4(load_{{ name }}(params.{{ name }}_base
    {%- for axis in range(rank) %} + at_{{ axis }} * params.{{ name }}_stride_{{ axis }}{% endfor %})));
$$ endfor
    let factors = bitcast<vec2f>(params.factors);
    store_dst(params.dst_base + index, {{ "vec4f" if width == 4 else "f32" }}(
$$ for lane in "xyzw"[:width]
        activate_one(compute(Elements({% for name in names %}{{ name }}_values.{{ lane }}, {% endfor %})), factors),
$$ endfor
    ));
}
