// What WGSL leaves to each driver, done so that all agree.

// Comparisons, min and max treat NaN as each driver likes, so this goes by the bits.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

const RANK_OF_LOWEST = -0x7f800000;

// An integer that sorts as x does, with NaN above all.
fn rank_of(x: f32) -> i32 {
    let magnitude = bitcast<i32>(x) & 0x7fffffff;
    return select(select(magnitude, -magnitude, bitcast<i32>(x) < 0), 0x7fffffff, is_nan(x));
}

fn ranked(rank: i32) -> f32 {
    return bitcast<f32>(u32(abs(rank)) | (bitcast<u32>(rank) & 0x80000000u));
}

fn exp_of_negative(x: f32) -> f32 {
    return select(exp(max(x, -87.0)), 0.0, x < -87.0);
}

// x * gate, where a closed gate stops even an infinity.
fn gated(x: f32, gate: f32) -> f32 {
    return select(x, 0.0, gate == 0.0) * gate;
}
