// Copies to each element of dst the element of src that some indices choose.
//
// Layout:  src, indices and dst have a stride for each axis of the box. The indices of one element
//          lie side by side, and each moves it along an axis of src's own.
// Threads: one for `turns` elements of dst, whose loads wait for memory together.
//
// A src that is larger than a binding takes a dispatch for each part, which skips what lies elsewhere.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset

struct Params {
    count: u32,
    // The part of src that is bound: how far its first element lies from the piece's, and its size.
    part_start: u32,
    part_length: u32,
$$ for number in range(tuple_length)
    chosen_{{ number }}: vec2u,  // the size and the stride of the axis
$$ endfor
{{ strided_params(["src", "indices", "dst"], rank) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
var<private> has_overflowed: bool = false;
var<private> has_bad_index: bool = false;
{#- Halves that are stored as such need no atomics. #}
$$ set copies_f16 = is_float16 and has_f16 is defined
{{ declare_input("src", "float16" if copies_f16 else dtype, 1) }}
{{ declare_input("indices", index_dtype, 1) }}
{{ declare_output("dst", "float16" if copies_f16 else dtype, 1) }}
$$ if not indices_in_range
$$   include "common/faults.wgsl"
$$ endif

// Where an element of dst comes from within the bound part of src, and where it goes.
fn places_of(index: u32) -> vec2u {
{{ coordinates("index", 0, rank) }}
    let first = params.indices_base + {{ offset("indices", 0, rank) }};
    var source = {{ offset("src", 0, rank) }} - params.part_start;
    var is_inside = true;
$$ for number in range(tuple_length)
    {
        let given = load_indices(first + {{ number }}u);
        let position = bitcast<u32>(given) + select(0u, params.chosen_{{ number }}.x, given < 0);
        is_inside = is_inside && position < params.chosen_{{ number }}.x;
        source += position * params.chosen_{{ number }}.y;
    }
$$ endfor
    has_bad_index = has_bad_index || !is_inside;
    return vec2u(select(params.part_length, source, is_inside), params.dst_base + {{ offset("dst", 0, rank) }});
}

{{ entry_point(threads) }} {
    let first = workgroup_index(id, grid) * {{ turns * threads }}u + thread;
    if first >= params.count {
        return;
    }
$$ for turn in range(turns)
    let places_{{ turn }} = places_of(min(first + {{ turn * threads }}u, params.count - 1u));
$$ endfor
$$ for turn in range(turns)
    let value_{{ turn }} = {{ "fetch" if copies_f16 else "load" }}_src(params.src_base + min(places_{{ turn }}.x, params.part_length - 1u));
$$ endfor
$$ for turn in range(turns)
    if first + {{ turn * threads }}u < params.count && places_{{ turn }}.x < params.part_length {
$$   if copies_f16
        dst[places_{{ turn }}.y] = value_{{ turn }};
$$   else
        store_dst(places_{{ turn }}.y, value_{{ turn }});
$$   endif
    }
$$ endfor
$$ if not indices_in_range
    record_fault({{ Fault.BAD_INDEX | int }}u, has_bad_index || has_overflowed);
$$ endif
}
