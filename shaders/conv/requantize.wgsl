// Turns a 32-bit sum into an 8-bit level.

// For each column, the bits of the sum's real scale or else a multiplier. That has the 24 bits of
// a float32, as (x * 2^12 + y) / 2^24, between a shift left by z and a shift right by w.
@group(0) @binding({{ slot() }}) var<storage, read> scales: array<vec4i>;

$$ if activation == "identity"
// ACL's two roundings, bit for bit: ties go up in the product, and away from zero in the shift.
fn steps_of(sum: i32, scale: vec4i) -> i32 {
    // WGSL has no 64-bit product, so multiply in parts. None overflows, as y is within ±2^11.
    let shifted = sum << u32(scale.z);
    let high = shifted >> 12u;
    let low = shifted & 0xfff;
    let middle = high * scale.y + low * scale.x + ((low * scale.y + 0x800000) >> 12u);
    let product = high * scale.x + (middle >> 12u);

    let halves = (product + (product >> 31u)) >> u32(scale.w - 1);
    return select((halves + 1) >> 1u, product, scale.w == 0);
}
$$ endif

fn requantize(sums: vec4i, packed_quad: u32) -> vec4i {
$$ if activation == "identity"
    let steps = vec4i(
$$   for lane in range(4)
        steps_of(sums[{{ lane }}], scales[4u * packed_quad + {{ lane }}u]),
$$   endfor
    );
$$ else
    let first = 4u * packed_quad;
    let bits = vec4i(scales[first].x, scales[first + 1u].x, scales[first + 2u].x, scales[first + 3u].x);
    let real = activate(vec4f(sums) * bitcast<vec4f>(bits), bitcast<vec2f>(params.factors));
    let rounded = round(clamp(real / bitcast<f32>(params.dst_scale), vec4f(-512.0), vec4f(512.0)));
    let are_nan = vec4(is_nan(real.x), is_nan(real.y), is_nan(real.z), is_nan(real.w));
    let steps = select(vec4i(rounded), vec4i(), are_nan);
$$ endif
    // The bounds are those of the type, or of an activation that clamps.
    let zero = bitcast<i32>(params.dst_zero);
    let bounds = bitcast<vec2i>(params.dst_bounds) - zero;
    return min(vec4i(bounds.y), max(steps, vec4i(bounds.x))) + zero;
}
