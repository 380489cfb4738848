// Turns each filter into values at the points of blocks.wgsl.
//
// Layout:  weights have any strides. The result is the packed weights of piece.wgsl, with a group
//          for each point, and is zero to begin with.
// Threads: each has one plane of the kernel or point in depth, one channel and one column.

$$ from "common/elements.wgsl" import declare_input with context
$$ from "conv/winograd/points.wgsl" import declare_points, declare_taps_at_points
{{ declare_points() }}
{{ declare_taps_at_points(taps) }}

struct Params {
    tap_strides: vec3u,
    start: u32,
    channels: u32,
    channel_stride: u32,
    column_stride: u32,
    planes: u32,
    columns: u32,
    packed_strides: vec3u,  // of a plane, a channel and a point
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("weights", dtype, 1) }}
@group(0) @binding({{ slot() }}) var<storage, read_write> packed: array<f32>;

fn weight_at(index: u32, plane: u32) -> f32 {
$$ if is_deep
    return taps_at_points(array({% for tap in range(taps) %}load_weights(index + {{ tap }}u * params.tap_strides.x), {% endfor %}))[plane];
$$ else
    return load_weights(index + plane * params.tap_strides.x);
$$ endif
}

{{ entry_point(threads) }} {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let column = index % params.columns;
    let channel = index / params.columns % params.channels;
    let plane = index / params.columns / params.channels;
    if plane >= params.planes {
        return;
    }
    let start = params.start + channel * params.channel_stride + column * params.column_stride;
$$ for row in range(taps)
    let row_{{ row }} = taps_at_points(array(
$$   for tap in range(taps)
        weight_at(start + dot(vec2u({{ row }}, {{ tap }}), params.tap_strides.yz), plane),
$$   endfor
    ));
$$ endfor
$$ for across in range(6)
    let column_{{ across }} = taps_at_points(array({% for row in range(taps) %}row_{{ row }}[{{ across }}], {% endfor %}));
$$   for down in range(6)
    packed[dot(vec3u(plane, channel, {{ 6 * across + down }}u), params.packed_strides) + column] = column_{{ across }}[{{ down }}];
$$   endfor
$$ endfor
}
