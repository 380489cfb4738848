// What cutting and blending share: a box of one tile of a scan, and the windows that overlap it.
//
// Layout:  a position is (sample, depth, height, width). The batch holds one window after another,
//          each perhaps mirrored. Strides and bases count loads, of one element or four.
// Threads: one for each load of the box. It takes the windows in order, so its sum is always the same.


struct Params {
    size: vec4u,  // of the box
    window: vec4u,
    tile_strides: vec4u,
    batch_strides: vec4u,
    channel_strides: vec2u,  // in the tile and in the batch
    channels: u32,
    count: u32,
    tile_base: u32,
    window_count: u32,
$$ for field in extra_params
    {{ field }},
$$ endfor
    // For each window: its corner in the box, which may be negative; then its base in the batch, and
    // whether it is mirrored along each spatial axis.
    windows: array<vec4u, {{ 2 * capacity }}>,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;

fn position_of(voxel: u32) -> vec4u {
    let row = voxel / params.size.w;
    let plane = row / params.size.z;
    return vec4u(plane / params.size.y, plane % params.size.y, row % params.size.z, voxel % params.size.w);
}

fn tile_index(at: vec4u, channel: u32) -> u32 {
    return params.tile_base + dot(at, params.tile_strides) + channel * params.channel_strides.x;
}

// Before the window's corner this wraps, and so is outside too.
fn within_window(window: u32, at: vec4u) -> vec4u {
    return at - params.windows[2u * window];
}

fn batch_index(window: u32, within: vec4u, channel: u32) -> u32 {
    let place = params.windows[2u * window + 1u];
    let mirrored = select(within, params.window - 1u - within, vec4u(0, place.yzw) != vec4u(0));
    return place.x + dot(mirrored, params.batch_strides) + channel * params.channel_strides.y;
}
