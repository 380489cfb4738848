// Adds weighted windows to a tile's sums, and their weights to its totals. All are channels last.

$$ from "common/elements.wgsl" import declare_input, wide_type with context
$$ set extra_params = ["totals_base: u32", "keeps_totals: u32", "totals_strides: vec4u", "gaussian_bases: vec3u", "least_weight: u32"]
$$ include "scans/windows.wgsl"

{{ declare_input("batch", dtype, width) }}
// A weight is the product of one of these for each spatial axis, and at least `least_weight`.
@group(0) @binding({{ slot() }}) var<storage, read> gaussian_weights: array<f32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> tile: array<{{ wide_type(dtype, width) }}>;
@group(0) @binding({{ slot() }}) var<storage, read_write> totals: array<f32>;

{{ entry_point(threads) }} {
{{ own_index(threads) }}
    let at = position_of(index / params.channels);
    let channel = index % params.channels;
    let own = tile_index(at, channel);
    let own_total = params.totals_base + dot(at, params.totals_strides);
    let has_total = channel == 0u && params.keeps_totals != 0u;

    var sum = tile[own];
    var total = 0.0;
    if has_total {
        total = totals[own_total];
    }
    for (var window = 0u; window < params.window_count; window++) {
        let within = within_window(window, at);
        if all(within < params.window) {
            let gaussian = params.gaussian_bases + within.yzw;
            let weight = max(gaussian_weights[gaussian.x] * gaussian_weights[gaussian.y] * gaussian_weights[gaussian.z], bitcast<f32>(params.least_weight));
            sum = fma(load_batch(batch_index(window, within, channel)), {{ wide_type(dtype, width) }}(weight), sum);
            total += weight;
        }
    }
    tile[own] = sum;
    if has_total {
        totals[own_total] = total;
    }
}
