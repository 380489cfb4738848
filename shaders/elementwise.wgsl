// Computes each element of dst from one element of each input, by an Expression.
//
// Layout:  dst is dense. Each input has a stride for each axis, which is 0 where it is broadcast.
//          Sizes, strides and bases count loads, of one element or four.
// Threads: one for `width` neighbours in dst.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ include "common/expression.wgsl"
$$ include "common/grid.wgsl"

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    count: u32,
    dst_base: u32,
$$ for axis in range(1, rank)
    size_{{ axis }}: u32,
$$ endfor
$$ for input in range(inputs | length)
    input_{{ input }}_base: u32,
$$   for axis in range(rank)
    input_{{ input }}_stride_{{ axis }}: u32,
$$   endfor
$$ endfor
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for dtype, own_width in inputs
{{ declare_input("input_%d" % loop.index0, dtype, own_width) }}
$$ endfor
{{ declare_output("dst", dst_dtype, width) }}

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

$$ for dtype, _ in inputs
$$   set name = "input_%d" % loop.index0
    let values_{{ loop.index0 }} = vec4{{ "<bool>" if dtype == "bool" }}(vec4(load_{{ name }}(params.{{ name }}_base
    {%- for axis in range(rank) %} + at_{{ axis }} * params.{{ name }}_stride_{{ axis }}{% endfor %})));
$$ endfor
    store_dst(params.dst_base + index, {{ wide_type(dst_dtype, width) }}({{ "vec4" if width == 4 }}(
$$ for lane in "xyzw"[:width]
        evaluate({% for _ in inputs %}values_{{ loop.index0 }}.{{ lane }}, {% endfor %}){{ "," if not loop.last }}
$$ endfor
    )));
}
