// Converts between real numbers and 8-bit levels.
//
// Layout:  scales holds those of the channels that the piece meets, starting with its first.
// Threads: one for four elements, which is a whole word of levels.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ include "common/grid.wgsl"

struct Params {
    quads: u32,
    src_base: u32,
    dst_base: u32,
    channel_length: u32,  // how many elements in a row share a scale
    channel_phase: u32,  // how many of those came before the piece
    channels: u32,
    zero_point: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> scales: array<f32>;
{{ declare_input("src", src_dtype, 4) }}
{{ declare_output("dst", dst_dtype, 4) }}

$$ if dst_dtype == "float32"
fn convert(level: i32, scale: f32) -> f32 {
    return f32(level - bitcast<i32>(params.zero_point)) * scale;
}
$$ else
// |real / scale|, rounded to float32 and then half up. A GPU's own division may be some units off
// in the last place, which would move ties, so this divides the significands as integers.
fn steps_of(real: u32, scale: u32) -> i32 {
    let divisor = (scale & 0x7fffffu) | 0x800000u;
    var rest = (real & 0x7fffffu) | 0x800000u;
    let exponent = i32(real >> 23u) - i32(scale >> 23u) - i32(rest < divisor);
    if real > 0x7f800000u || real < 0x800000u || exponent < -2 {
        return 0;
    }
    if real == 0x7f800000u || exponent > 8 {
        return 512;
    }
    rest = (rest << u32(rest < divisor)) - divisor;
    var quotient = 1u;
    for (var digit = 0; digit < 3; digit++) {
        quotient = (quotient << 8u) | ((rest << 8u) / divisor);
        rest = (rest << 8u) % divisor;
    }
    let significand = (quotient + 1u) >> 1u;
    return i32(((significand >> u32(22 - exponent)) + 1u) >> 1u);
}

fn convert(real: f32, scale: f32) -> i32 {
    let steps = steps_of(bitcast<u32>(real) & 0x7fffffffu, bitcast<u32>(scale));
    let level = bitcast<i32>(params.zero_point) + select(steps, -steps, bitcast<i32>(real) < 0);
    return clamp(level, {{ "0, 255" if dst_dtype == "uint8" else "-128, 127" }});
}
$$ endif

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let quad = workgroup_index(id, grid) * {{ threads }}u + thread;
    if quad >= params.quads {
        return;
    }
    let values = load_src(params.src_base + quad);
    let channels = (params.channel_phase + 4u * quad + vec4u(0, 1, 2, 3)) / params.channel_length % params.channels;
    store_dst(params.dst_base + quad, vec4(
$$ for lane in "xyzw"
        convert(values.{{ lane }}, scales[channels.{{ lane }}]),
$$ endfor
    ));
}
