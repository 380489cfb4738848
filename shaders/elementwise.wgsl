// Computes each element of dst from one element of each input, by an Expression.
//
// Layout:  each tensor has a stride for each axis, which is 0 where an input is broadcast.
//          Sizes, strides and bases count loads, of one element or four.
// Threads: one for `width` neighbours in dst.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    count: u32,
{{ strided_params(names + ("dst",), rank) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for dtype, own_width in inputs
{{ declare_input(names[loop.index0], dtype, own_width) }}
$$ endfor
{{ declare_output("dst", dst_dtype, width) }}
$$ if is_checked
$$   include "common/faults.wgsl"
var<private> has_overflowed: bool = false;
$$ endif

{{ entry_point(threads) }} {
{{ own_index(threads) }}
{{ coordinates("index", 0, rank) }}
$$ for dtype, _ in inputs
$$   set name = names[loop.index0]
    let values_{{ loop.index0 }} = vec4{{ "<bool>" if dtype == "bool" }}(vec4(load_{{ name }}(params.{{ name }}_base + {{ offset(name, 0, rank) }})));
$$ endfor
    store_dst(params.dst_base + {{ offset("dst", 0, rank) }}, {{ wide_type(dst_dtype, width) }}({{ "vec4" if width == 4 }}(
$$ for lane in "xyzw"[:width]
        evaluate({% for _ in inputs %}values_{{ loop.index0 }}.{{ lane }}, {% endfor %}){{ "," if not loop.last }}
$$ endfor
    )));
$$ if is_checked
    record_fault({{ Fault.OVERFLOW | int }}u, has_overflowed);
$$ endif
}
