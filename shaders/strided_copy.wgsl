// Copies a box of elements from one strided layout to another, and widens them if asked.
//
// Layout:  the box has five outer axes, then rows, then columns. The planner makes columns the
//          axis that is densest in dst, and rows the densest other one in src.
// Threads: a workgroup copies a patch of rows and columns, so that a transposition uses whole
//          cache lines on both sides. Where dst's rows are whole words, an element of the box is
//          such a word, and is gathered from several of src.

$$ from "common/elements.wgsl" import declare_input, declare_output with context

struct Params {
    outer_axes: array<vec4u, 5>,  // size, stride in src, stride in dst; innermost first
    size: vec2u,  // rows, columns
    src_strides: vec2u,
    dst_strides: vec2u,
    patches: vec2u,
    patch_bits: vec2u,  // log2 of a patch's rows and columns
    src_base: u32,
    dst_base: u32,
    gather_stride: u32,
    workgroups: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ set copies_f16 = is_float16 and has_f16 is defined
{{ declare_input("src", "float16" if copies_f16 else src_dtype, 1) }}
{{ declare_output("dst", "float16" if copies_f16 else dst_dtype, 1) }}

{{ entry_point(threads) }} {
{{ own_workgroup() }}
    let patch_row = workgroup / params.patches.y;
    let corner = vec2u(patch_row % params.patches.x, workgroup % params.patches.y) << params.patch_bits;
    var rest = patch_row / params.patches.x;
    var plane = vec2u(params.src_base, params.dst_base);
    for (var axis = 0u; rest > 0u; axis++) {
        plane += rest % params.outer_axes[axis].x * params.outer_axes[axis].yz;
        rest /= params.outer_axes[axis].x;
    }

    let column_bits = params.patch_bits.y;
    // All loads come first, so that they wait for memory together.
$$ for turn in range(elements_per_thread)
    let element_{{ turn }} = thread + {{ turn * threads }}u;
    let at_{{ turn }} = corner + vec2u(element_{{ turn }} >> column_bits, element_{{ turn }} & ((1u << column_bits) - 1u));
    let source_{{ turn }} = plane.x + dot(min(at_{{ turn }}, params.size - 1u), params.src_strides);
    var value_{{ turn }} = {{ "fetch" if copies_f16 else "load" }}_src(source_{{ turn }});
$$   for part in range(1, gathered)
    value_{{ turn }} |= load_src(source_{{ turn }} + {{ part }}u * params.gather_stride) << {{ part * 32 // gathered }}u;
$$   endfor
$$ endfor
$$ for turn in range(elements_per_thread)
    if all(at_{{ turn }} < params.size) {
        let destination = plane.y + dot(at_{{ turn }}, params.dst_strides);
        {{ ("dst[destination] = value_%d" if copies_f16 else "store_dst(destination, value_%d)") % turn }};
    }
$$ endfor
}
