// Turns each 3 × 3 filter into values at the points of blocks.wgsl.
//
// Layout:  weights have any strides. The result is the packed weights of piece.wgsl, with a group
//          for each point, and is zero to begin with.
// Threads: each has one plane of the kernel, one channel and one column.

$$ from "common/elements.wgsl" import declare_input with context
$$ include "common/grid.wgsl"

struct Params {
    tap_strides: vec3u,
    start: u32,
    channels: u32,
    channel_stride: u32,
    column_stride: u32,
    planes: u32,
    columns: u32,
    packed_channels: u32,
    packed_columns: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("weights", dtype, 1) }}
@group(0) @binding({{ slot() }}) var<storage, read_write> packed: array<f32>;

fn at_points(a: f32, b: f32, c: f32) -> array<f32, 6> {
    return array(
        a / 4.0,
        (a + c + b) / -6.0,
        (a + c - b) / -6.0,
        (a + 4.0 * c + 2.0 * b) / 24.0,
        (a + 4.0 * c - 2.0 * b) / 24.0,
        c,
    );
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let column = index % params.columns;
    let channel = index / params.columns % params.channels;
    let plane = index / params.columns / params.channels;
    if plane >= params.planes {
        return;
    }
    let start = params.start + channel * params.channel_stride + column * params.column_stride;
$$ for row in range(3)
    let row_{{ row }} = at_points(
$$   for tap in range(3)
        load_weights(start + dot(vec3u(plane, {{ row }}, {{ tap }}), params.tap_strides)),
$$   endfor
    );
$$ endfor
    let first = (plane * params.packed_channels + channel) * 36u * params.packed_columns + column;
$$ for across in range(6)
    let column_{{ across }} = at_points(row_0[{{ across }}], row_1[{{ across }}], row_2[{{ across }}]);
$$   for down in range(6)
    packed[first + {{ 6 * down + across }}u * params.packed_columns] = column_{{ across }}[{{ down }}];
$$   endfor
$$ endfor
}
