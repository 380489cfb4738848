// |real / scale|, rounded to float32 and then half up or to even. A GPU's own division may be some
// units off in the last place, which would move ties, so near a tie this divides the significands
// as integers.
fn steps_of(real: u32, scale: u32, ties_to_even: bool) -> i32 {
    let divisor = (scale & 0x7fffffu) | 0x800000u;
    var rest = (real & 0x7fffffu) | 0x800000u;
    let exponent = i32(real >> 23u) - i32(scale >> 23u) - i32(rest < divisor);
    if real > 0x7f800000u || real < 0x800000u || exponent < -2 {
        return 0;
    }
    if real == 0x7f800000u || exponent > 8 {
        return 512;
    }
    rest <<= u32(rest < divisor);
    let rough = f32(rest) / f32(divisor) * bitcast<f32>(u32(exponent + 127) << 23u);
    // The rough quotient is under 512, so its error is far below this margin of 0.001.
    if abs(rough - round(rough)) < 0.499 {
        return i32(round(rough));
    }
    rest -= divisor;
    var quotient = 1u;
    for (var digit = 0; digit < 3; digit++) {
        quotient = (quotient << 8u) | ((rest << 8u) / divisor);
        rest = (rest << 8u) % divisor;
    }
    let significand = (quotient + 1u) >> 1u;
    let shift = u32(23 - exponent);
    let ties_go_down = ties_to_even && ((significand >> shift) & 1u) == 0u;
    return i32((significand + (1u << (shift - 1u)) - u32(ties_go_down)) >> shift);
}

fn quantized(real: f32, scale: f32, ties_to_even: bool) -> i32 {
    let steps = steps_of(bitcast<u32>(real) & 0x7fffffffu, bitcast<u32>(scale), ties_to_even);
    return select(steps, -steps, bitcast<i32>(real) < 0);
}
