// Turns each filter into values at the points of blocks.wgsl.
//
// Layout:  weights have any strides. The result is the packed weights of piece.wgsl, with a group
//          for each point, and is zero to begin with.
// Threads: each has one plane of the kernel or point in depth, one channel and one column.

$$ from "common/elements.wgsl" import declare_input with context
$$ include "conv/winograd/points.wgsl"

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

fn at_points(weights: array<f32, {{ taps }}>) -> array<f32, 6> {
    // Of the polynomial whose coefficients they are, at NEAR and FAR.
    const SQUARES = vec2f(NEAR_2, FAR_2);
$$ if taps == 3
    let even = weights[0] + SQUARES * weights[2];
    let odd = vec2f(NEAR, FAR) * weights[1];
$$ else
    let even = weights[0] + SQUARES * (weights[2] + SQUARES * weights[4]);
    let odd = vec2f(NEAR, FAR) * (weights[1] + SQUARES * weights[3]);
$$ endif
    const DIVISORS = 2.0 * SQUARES * (SQUARES - SQUARES.yx);
    let above = (even + odd) / DIVISORS;
    let below = (even - odd) / DIVISORS;
    return array(weights[0] / (NEAR_2 * FAR_2), above.x, below.x, above.y, below.y, weights[{{ taps - 1 }}]);
}

fn weight_at(index: u32, plane: u32) -> f32 {
$$ if is_deep
    return at_points(array({% for tap in range(taps) %}load_weights(index + {{ tap }}u * params.tap_strides.x), {% endfor %}))[plane];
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
    let row_{{ row }} = at_points(array(
$$   for tap in range(taps)
        weight_at(start + dot(vec2u({{ row }}, {{ tap }}), params.tap_strides.yz), plane),
$$   endfor
    ));
$$ endfor
$$ for across in range(6)
    let column_{{ across }} = at_points(array({% for row in range(taps) %}row_{{ row }}[{{ across }}], {% endfor %}));
$$   for down in range(6)
    packed[dot(vec3u(plane, channel, {{ 6 * across + down }}u), params.packed_strides) + column] = column_{{ across }}[{{ down }}];
$$   endfor
$$ endfor
}
