// Turns the three taps down a kernel's height into values at six points, for conv/patch.wgsl.
//
// Layout:  the box is (depth, width, channels, groups, columns) of the weights. Both tensors have a
//          stride for each axis.
// Threads: one for each element of the box.

$$ from "common/elements.wgsl" import declare_input with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ from "conv/winograd/points.wgsl" import declare_points, declare_taps_at_points
{{ declare_points() }}
{{ declare_taps_at_points(3) }}

struct Params {
    count: u32,
    weights_step: u32,  // from tap to tap
    packed_step: u32,  // from point to point
{{ strided_params(["weights", "packed"], 5) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("weights", dtype, 1) }}
@group(0) @binding({{ slot() }}) var<storage, read_write> packed: array<f32>;

{{ entry_point(threads) }} {
{{ own_index(threads) }}
{{ coordinates("index", 0, 5) }}
    let source = params.weights_base + {{ offset("weights", 0, 5) }};
    let destination = params.packed_base + {{ offset("packed", 0, 5) }};
    let values = taps_at_points(array({% for tap in range(3) %}load_weights(source + {{ tap }}u * params.weights_step), {% endfor %}));
$$ for point in range(6)
    packed[destination + {{ point }}u * params.packed_step] = values[{{ point }}];
$$ endfor
}
