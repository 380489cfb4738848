// Turns 32-bit sums into quantised 8-bit values.

// A multiplier has the 24 bits of a float32, as (high * 2^12 + low) / 2^24, between two shifts.
// Unless it `is_fixed_point`, `high` holds the bits of a float32 factor instead.
struct Scales {
    high: vec4i,
    low: vec4i,
    left_shift: vec4i,
    right_shift: vec4i,
}

// [field][group][quad]
@group(0) @binding({{ slot() }}) var<storage, read> scales: array<array<vec4i, GROUPS * PACKED_QUADS>, 4>;

fn scales_at(quad: u32) -> Scales {
    return Scales(scales[0][quad], scales[1][quad], scales[2][quad], scales[3][quad]);
}

$$ if is_fixed_point
// ACL's two roundings, bit for bit: ties go up in the product, and away from zero in the shift.
fn steps_of(sums: vec4i, scale: Scales) -> vec4i {
    // WGSL has no 64-bit product, so multiply in parts. None overflows, as scale.low is ±2^11.
    let shifted = sums{{ "" if always_shrinks else " << vec4u(scale.left_shift)" }};
    let high = shifted >> vec4u(12);
    let low = shifted & vec4i(0xfff);
    let middle = high * scale.low + low * scale.high + ((low * scale.low + 0x800000) >> vec4u(12));
    let product = high * scale.high + (middle >> vec4u(12));

    // Shift by all but one bit, which then rounds. Taking 1 off negatives sends their ties down.
    let halves = (product + (product >> vec4u(31))) >> vec4u(scale.right_shift - 1);
    let rounded = (halves + 1) >> vec4u(1);
    return {{ "rounded" if always_shrinks else "select(rounded, product, scale.right_shift == vec4i(0))" }};
}
$$ elif not has_epilogue
// ONNX's one rounding, with ties to even.
fn steps_of(sums: vec4i, scale: Scales) -> vec4i {
    return vec4i(round(clamp(vec4f(sums) * bitcast<vec4f>(scale.high), vec4f(-512.0), vec4f(512.0))));
}
$$ else
fn steps_of(sums: vec4i, scale: Scales) -> vec4i {
    let scaled = vec4f(sums) * bitcast<vec4f>(scale.high);
    let real = vec4f(evaluate(scaled.x), evaluate(scaled.y), evaluate(scaled.z), evaluate(scaled.w));
    let rounded = round(clamp(real / bitcast<f32>(params.dst_scale), vec4f(-512.0), vec4f(512.0)));
    let are_nan = vec4(is_nan(real.x), is_nan(real.y), is_nan(real.z), is_nan(real.w));
    return select(vec4i(rounded), vec4i(), are_nan);
}
$$ endif

fn requantize(sums: vec4i, scale: Scales) -> vec4i {
    // The bounds are those of the type, or of an activation that clamps.
    let zero = bitcast<i32>(params.dst_zero);
    let bounds = bitcast<vec2i>(params.dst_bounds) - zero;
    return min(vec4i(bounds.y), max(steps_of(sums, scale), vec4i(bounds.x))) + zero;
}
