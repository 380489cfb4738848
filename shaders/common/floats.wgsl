// What WGSL leaves to each driver, done so that all agree.
//
// Metal and Direct3D compile with fast math, which assumes that no float is NaN or infinite. So
// whatever tests for those, or chooses one, goes by the bits.

fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
}

fn select_bits(other: f32, chosen: f32, condition: bool) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(other), bitcast<u32>(chosen), condition));
}

const RANK_OF_LOWEST = -0x7f800000;
const RANK_OF_NAN = 0x7fffffff;

// An integer that sorts as x does, with NaN above all.
fn rank_of(x: f32) -> i32 {
    let magnitude = bitcast<i32>(x) & 0x7fffffff;
    return select(select(magnitude, -magnitude, bitcast<i32>(x) < 0), RANK_OF_NAN, is_nan(x));
}

fn ranked(rank: i32) -> f32 {
    return bitcast<f32>(u32(abs(rank)) | (bitcast<u32>(rank) & 0x80000000u));
}

fn exp_of_negative(x: f32) -> f32 {
    return select(exp(max(x, -87.0)), 0.0, x < -87.0);
}

// x * gate, where a closed gate stops even an infinity.
fn gated(x: f32, gate: f32) -> f32 {
    return select_bits(x, 0.0, (bitcast<u32>(gate) & 0x7f800000u) == 0u) * gate;
}
