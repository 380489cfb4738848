// Samples src where a grid says, from −1 to 1 along each spatial axis, as PyTorch's grid_sample.
//
// Layout:  src is (sample, spatial axes, channels). The box is (samples, positions, channels), and
//          the grid has the coordinates of a position side by side, the last axis's first.
//          Those of src and dst count loads, of one element or four.
// Threads: one for each load of dst, or with channels first for those of several `turns`.
//          Neighbouring threads write neighbouring loads.
//
// A sample that is larger than a binding takes a dispatch for each part, which carry their sums over.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/floats.wgsl"
$$ set taps = {"nearest": 1, "linear": 2, "cubic": 4}[mode]
$$ set wide = wide_type(dtypes[0], width)

struct Params {
    count: u32,
    // The part of src that is bound: how far its first element lies from the piece's, and its size.
    part_start: u32,
    part_length: u32,
    turn_strides: vec2u,  // from one of a thread's channels to the next, in src and dst
$$ for axis in range(axes)
    spatial_{{ axis }}: vec2u,  // its size and stride in src
$$ endfor
{{ strided_params(["src", "places", "dst"], 3) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("src", dtypes[0], width) }}
{{ declare_input("places", dtypes[1], 1) }}
$$ if resumes or suspends
@group(0) @binding({{ slot() }}) var<storage, read_write> carried: array<{{ wide }}>;
$$ endif
$$ if not suspends
{{ declare_output("dst", dtypes[0], width) }}
$$ endif

// In elements, from the centre of the first. What is not finite lies far outside.
fn position_of(coordinate: f32, size: f32) -> f32 {
    let given = clamp(select_bits(coordinate, -1e9, is_nan(coordinate)), -1e9, 1e9);
    return {{ "(given + 1.0) * 0.5 * (size - 1.0)" if aligns_corners else "((given + 1.0) * size - 1.0) * 0.5" }};
}

fn padded(position: f32, size: f32) -> f32 {
$$ if padding == "reflection"
    let margin = {{ 0.0 if aligns_corners else 0.5 }};
    let period = max(2.0 * (size - 1.0 + 2.0 * margin), 1.0);
    let distance = abs(position + margin);
    let within = abs(distance - period * round(distance / period));
    return clamp(within - margin, 0.0, size - 1.0);
$$ elif padding == "border"
    return clamp(position, 0.0, size - 1.0);
$$ else
    return position;
$$ endif
}

// Keys' cubic with a = −0.75, at a distance up to 1, and from 1 to 2.
fn near(t: f32) -> f32 {
    return (1.25 * t - 2.25) * t * t + 1.0;
}

fn far(t: f32) -> f32 {
    return ((-0.75 * t + 3.75) * t - 6.0) * t + 3.0;
}

// The first {{ taps }} of each. One that lies outside src has no weight.
struct Taps {
    offsets: vec4u,
    weights: vec4f,
}

fn taps_at(coordinate: f32, axis: vec2u) -> Taps {
    let size = f32(axis.x);
$$ if mode == "cubic"
    let position = position_of(coordinate, size);
    let t = position - floor(position);
    let at = vec4f({% for tap in range(-1, 3) %}padded(floor(position) + {{ tap }}.0, size), {% endfor %});
    let weights = vec4f(far(1.0 + t), near(t), near(1.0 - t), far(2.0 - t));
$$ else
    let position = padded(position_of(coordinate, size), size);
    let first = {{ "round" if mode == "nearest" else "floor" }}(position);
    let at = first + vec4f(0, 1, 2, 3);
    let weights = {{ "vec4f(1)" if mode == "nearest" else "vec4f(1.0 - (position - first), position - first, 0, 0)" }};
$$ endif
    let inside = clamp(at, vec4f(0), vec4f(size - 1.0));
    return Taps(vec4u(round(inside)) * axis.y, select(vec4f(0), weights, abs(at - inside) < vec4f(0.5)));
}

fn weighted(source: u32, weight: f32) -> {{ wide }} {
    if source >= params.part_length || weight == 0.0 {
        return {{ wide }}(0);
    }
    return weight * load_src(params.src_base + source);
}

{{ entry_point(threads) }} {
{{ own_index(threads) }}
$$ if is_planar
    let at_0 = index / params.size_1 / params.size_2;
    let at_1 = index % params.size_1;
    let at_2 = index / params.size_1 % params.size_2;
$$ else
{{ coordinates("index", 0, 3) }}
$$ endif
    let place = params.places_base + {{ offset("places", 0, 3) }};
    var source = {{ offset("src", 0, 3) }} - params.part_start;
$$ for axis in range(axes)
    let taps_{{ axis }} = taps_at(load_places(place + {{ axes - 1 - axis }}u), params.spatial_{{ axis }});
$$ endfor
    for (var turn = 0u; turn < {{ turns }}u; turn++) {
        var sum = {{ "carried[index]" if resumes else wide ~ "(0)" }};
$$ for corner in range(taps ** axes)
        sum += weighted(
            source{% for axis in range(axes) %} + taps_{{ axis }}.offsets[{{ corner // taps ** axis % taps }}]{% endfor %},
            1.0{% for axis in range(axes) %} * taps_{{ axis }}.weights[{{ corner // taps ** axis % taps }}]{% endfor %},
        );
$$ endfor
$$ if suspends
        carried[index] = sum;
$$ else
        store_dst(params.dst_base + {{ offset("dst", 0, 3) }} + turn * params.turn_strides.y, sum);
$$ endif
        source += params.turn_strides.x;
    }
}
