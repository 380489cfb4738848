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
{{ declare_input("src", src_dtype, 1) }}
{{ declare_output("dst", dst_dtype, 1) }}

fn copy(source: u32, destination: u32) {
    var value = load_src(source);
$$ for part in range(1, gathered)
    value |= load_src(source + {{ part }}u * params.gather_stride) << {{ part * 32 // gathered }}u;
$$ endfor
    store_dst(destination, value);
}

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
$$ for turn in range(elements_per_thread)
    {
        let element = thread + {{ turn * threads }}u;
        let at = corner + vec2u(element >> column_bits, element & ((1u << column_bits) - 1u));
        if all(at < params.size) {
            copy(plane.x + dot(at, params.src_strides), plane.y + dot(at, params.dst_strides));
        }
    }
$$ endfor
}
