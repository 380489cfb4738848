// Computes each element of dst from one element of each input, by an Expression.
//
// Layout:  each tensor has a stride for each axis, which is 0 where an input is broadcast.
//          Sizes, strides and bases count loads, of one element or four.
// Threads: one for `width` neighbours in dst. If they may lie in two rows, which `crosses_rows` says,
//          sizes count elements, and only dst and the inputs of its layout are loaded four at a time.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    count: u32,
    last_row: u32,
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
$$ if crosses_rows
$$   set last = rank - 1
    // Four neighbours lie in two rows at most. Past the end, the last row repeats.
    let row = 4u * index / params.size_{{ last }};
    let ahead = 4u * index - row * params.size_{{ last }} + vec4u(0, 1, 2, 3);
    let is_in_next = ahead >= vec4(params.size_{{ last }});
    let columns = select(ahead, ahead - params.size_{{ last }}, is_in_next);
{{ coordinates("row", 0, last) }}
{{ coordinates("min(row + 1u, params.last_row)", 0, last, "next") }}
$$ else
{{ coordinates("index", 0, rank) }}
$$ endif
$$ for dtype, own_width in inputs
$$   set name = names[loop.index0]
$$   if crosses_rows and own_width == 1
    let {{ name }}_rows = select(vec4({{ offset(name, 0, last) }}), vec4({{ offset(name, 0, last, "next") }}), is_in_next);
    let {{ name }}_at = params.{{ name }}_base + {{ name }}_rows + columns * params.{{ name }}_stride_{{ last }};
    let {{ name }}_loaded = vec4({% for lane in "xyzw" %}load_{{ name }}({{ name }}_at.{{ lane }}), {% endfor %});
$$   else
    let {{ name }}_loaded = vec4(load_{{ name }}(params.{{ name }}_base + {{ "index" if crosses_rows else offset(name, 0, rank) }}));
$$   endif
    let values_{{ loop.index0 }} = vec4{{ "<bool>" if dtype == "bool" }}({{ name }}_loaded);
$$ endfor
    store_dst(params.dst_base + {{ "index" if crosses_rows else offset("dst", 0, rank) }}, {{ wide_type(dst_dtype, width) }}({{ "vec4" if width == 4 }}(
$$ for lane in "xyzw"[:width]
        evaluate({% for _ in inputs %}values_{{ loop.index0 }}.{{ lane }}, {% endfor %}){{ "," if not loop.last }}
$$ endfor
    )));
$$ if is_checked
    record_fault({{ Fault.OVERFLOW | int }}u, has_overflowed);
$$ endif
}
