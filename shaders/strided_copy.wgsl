// Copies a box of 32-bit elements from one strided layout to another.
//
// Layout:  the box has three outer axes, then rows, then columns. The planner makes columns the
//          axis that is densest in dst, and rows the densest other one in src.
// Threads: a workgroup copies a patch of rows and columns, so that a transposition uses whole
//          cache lines on both sides.

$$ include "common/grid.wgsl"

struct Params {
    outer_size: vec3u,
    src_outer_strides: vec3u,
    dst_outer_strides: vec3u,
    size: vec2u,  // rows, columns
    src_strides: vec2u,
    dst_strides: vec2u,
    patches: vec2u,
    patch_bits: vec2u,  // log2 of a patch's rows and columns
    src_base: u32,
    dst_base: u32,
    workgroups: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<u32>;

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let workgroup = workgroup_index(id, grid);
    if workgroup >= params.workgroups {
        return;
    }
    let patch_row = workgroup / params.patches.y;
    let plane = patch_row / params.patches.x;
    let block = plane / params.outer_size.z;
    let outer = vec3u(block / params.outer_size.y, block % params.outer_size.y, plane % params.outer_size.z);
    let corner = vec2u(patch_row % params.patches.x, workgroup % params.patches.y) << params.patch_bits;
    let src_plane = params.src_base + dot(outer, params.src_outer_strides);
    let dst_plane = params.dst_base + dot(outer, params.dst_outer_strides);

    let column_bits = params.patch_bits.y;
$$ for turn in range(elements_per_thread)
    {
        let element = thread + {{ turn * threads }}u;
        let at = corner + vec2u(element >> column_bits, element & ((1u << column_bits) - 1u));
        if all(at < params.size) {
            dst[dst_plane + dot(at, params.dst_strides)] = src[src_plane + dot(at, params.src_strides)];
        }
    }
$$ endfor
}
