// Mathematics that is accurate to a few units in the last place on every driver. WGSL's own may be
// off by 2⁻¹¹, and is undefined at the edges of its domain.
//
// Needs: what expression.wgsl defines before it includes this.

fn infinity() -> f32 {
    return bitcast<f32>(0x7f800000u | params.constants[0][0]);
}

fn nan_if(condition: bool, x: f32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(x), 0x7fc00000u | params.constants[0][0], condition));
}

fn negated_if(condition: bool, x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ select(0u, 0x80000000u, condition));
}

fn has_sign(x: f32) -> bool {
    return bitcast<i32>(x) < 0;
}

fn magnitude_of(x: f32) -> f32 {
    return negated_if(has_sign(x), x);
}

// The magnitude of a finite x is mantissa_of(x) × 2^(exponent_of(x) − 150).
fn exponent_of(x: f32) -> i32 {
    return max(abs(rank_of(x)) >> 23u, 1);
}

fn mantissa_of(x: f32) -> u32 {
    return u32(abs(rank_of(x)) - (exponent_of(x) - 1) * 0x00800000);
}

fn power_of_two(n: i32) -> f32 {
    return bitcast<f32>(u32(n + 127) << 23u);
}

// 2ⁿ × exp(rest). The constant log 2 comes in two parts, so that n times the first is exact.
fn exponential(x: f32) -> f32 {
    let bounded = clamp(x, -104.0, 89.0);
    let n = round(bounded * 1.44269504);
    let rest = rounded(bounded - n * 0.693359375) + n * 0.000212194440;
    // Two factors, since 2¹²⁸ is no float.
    let value = rounded(exp(rest) * power_of_two(i32(n) >> 1u)) * power_of_two(i32(n) - (i32(n) >> 1u));
    return nan_if(is_nan(x), select_bits(value, infinity(), rank_of(x) > rank_of(88.72283)));
}

fn exponential_less_one(x: f32) -> f32 {
    let mirrored = expm1_of_negative(-abs(x));
    let small = select(-mirrored / (1.0 + max(mirrored, -0.5)), mirrored, has_sign(x));
    return select_bits(small, exponential(x) - 1.0, rank_of(x) > rank_of(0.5));
}

fn logarithm(x: f32) -> f32 {
    // Arithmetic may flush a denormal, but its bits are an integer number of 2⁻¹⁴⁹.
    let is_denormal = rank_of(x) < 0x00800000;
    let bits = bitcast<i32>(select_bits(x, f32(rank_of(x)), is_denormal));
    // The mantissa lies between √½ and √2.
    let exponent = (bits - 0x3f3504f3) >> 23u;
    let mantissa = bitcast<f32>(bits - exponent * 0x00800000);
    let value = f32(exponent - select(0, 149, is_denormal)) * 0.693147181 + log1p_of_fraction(mantissa - 1.0);
    let at_ends = select_bits(x, negated_if(true, infinity()), rank_of(x) == 0);
    return nan_if(rank_of(x) < 0, select_bits(value, at_ends, rank_of(x) == 0 || !is_finite(x)));
}

fn logarithm_of_one_plus(x: f32) -> f32 {
    let is_small = abs(rank_of(x)) < rank_of(0.5);
    return select_bits(logarithm(1.0 + x), log1p_of_fraction(x), is_small);
}

fn is_whole(x: f32) -> bool {
    return !is_finite(x) || rank_of(floor(x)) == rank_of(x);
}

// Small whole exponents are multiplied out, so that 2³ is 8.
fn power(x: f32, a: f32) -> f32 {
    if rank_of(x) > 0 && is_finite(x) && !is_whole(a) {
        return exponential(a * logarithm(x));
    }
    let count = i32(min(abs(a), 64.0));
    var product = 1.0;
    var square = select_bits(magnitude_of(x), quotient(1.0, magnitude_of(x)), has_sign(a));
$$ for bit in range(6)
    product = rounded(product * select_bits(1.0, square, (count & {{ 2 ** bit }}) != 0));
    square = rounded(square * square);
$$ endfor
    let is_small = is_whole(a) && abs(rank_of(a)) < rank_of(64.0);
    let is_one = abs(rank_of(x)) == rank_of(1.0);
    let other = select_bits(exponential(a * logarithm(magnitude_of(x))), 1.0, is_one);
    let is_odd = is_whole(a) && !is_whole(0.5 * a);
    let value = negated_if(has_sign(x) && is_odd, select_bits(other, product, is_small));
    let is_undefined = is_nan(x) || is_nan(a) || (rank_of(x) < 0 && is_finite(x) && !is_whole(a));
    return select_bits(nan_if(is_undefined, value), 1.0, rank_of(a) == 0 || rank_of(x) == rank_of(1.0));
}

// Of a negative exponent, what is left once the fraction is dropped.
fn integer_power(x: i32, a: i32) -> i32 {
    var product = 1;
    var square = x;
$$ for bit in range(31)
    product *= select(1, square, (a & {{ 2 ** bit }}) != 0);
    square *= square;
$$ endfor
    return select(product, 0, a < 0 && x != 1 && x != -1);
}

// 32 bits of 2/π, from a position that counts 32 zeros before the binary point.
fn bits_of_two_over_pi(position: u32) -> u32 {
    var high = 0u;
    var low = 0u;
$$ for word in ("a2f9836e", "4e441529", "fc2757d1", "f534ddc0", "db629599", "3c439041")
    low = select(low, 0x{{ word }}u, position / 32u == {{ loop.index0 }}u);
    high = select(high, 0x{{ word }}u, position / 32u == {{ loop.index }}u);
$$ endfor
    return (high << (position % 32u)) | ((low >> 1u) >> (31u - position % 32u));
}

// sin(x + quarters × π/2)
fn sine(x: f32, quarters: i32) -> f32 {
    var n = round(x * 0.636619772);
    var rest = rounded(rounded(x - n * 1.5703125) - n * 0.0004837512969970703) - n * 0.0000000754978995;
    if abs(rank_of(x)) > rank_of(8192.0) {
        // Those products would round. As Payne and Hanek do, take |x| × 2/π modulo 4 in fixed point,
        // with 30 bits after the point in `upper` and 16 more in `tail`.
        let mantissa = mantissa_of(x);
        let position = u32(exponent_of(x) - 120);
        let next = bits_of_two_over_pi(position + 32u);
        let lower = (mantissa & 0xffu) * (next >> 16u) + (((mantissa >> 8u) * (next & 0xffffu)) >> 8u);
        let middle = (mantissa >> 8u) * (next >> 16u);
        let tail = (lower & 0xffffu) + ((middle & 0xffu) << 8u);
        let upper = mantissa * bits_of_two_over_pi(position) + (middle >> 8u) + (lower >> 16u) + (tail >> 16u);
        let nearest = (upper + 0x20000000u) >> 30u;
        let fraction = f32(bitcast<i32>(upper - (nearest << 30u))) + f32(tail & 0xffffu) / 65536.0;
        n = negated_if(has_sign(x), f32(nearest));
        rest = negated_if(has_sign(x), fraction * (1.57079633 / 1073741824.0));
    }
    let t = clamp(rest, -1.0, 1.0);
    let u = t * t;
    let odd = t + t * u * (-1.0 / 6.0 + u * (1.0 / 120.0 + u * (-1.0 / 5040.0 + u / 362880.0)));
    let even = 1.0 + u * (-0.5 + u * (1.0 / 24.0 + u * (-1.0 / 720.0 + u * (1.0 / 40320.0 - u / 3628800.0))));
    let quarter = i32(n - 4.0 * floor(0.25 * n)) + quarters;
    return nan_if(!is_finite(x), negated_if((quarter & 2) != 0, select(odd, even, (quarter & 1) != 0)));
}

// atan2, for a finite x. The series converges fast below tan(π/8).
fn angle_of(y: f32, x: f32) -> f32 {
    let is_steep = abs(rank_of(y)) > abs(rank_of(x));
    let high = select_bits(magnitude_of(x), magnitude_of(y), is_steep);
    let low = select_bits(magnitude_of(y), magnitude_of(x), is_steep);
    let slope = select_bits(quotient(low, high), 0.0, rank_of(high) == 0 || !is_finite(high));
    let is_turned = slope > 0.414213562;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_turned);
    var series = 0.0;
$$ for denominator in range(17, 0, -2)
    series = 1.0 / {{ denominator }}.0 - series * t * t;
$$ endfor
    let octant = t * series + select(0.0, 0.785398163, is_turned);
    let quadrant = select(octant, 1.57079633 - octant, is_steep);
    let angle = select(quadrant, 3.14159265 - quadrant, has_sign(x));
    return nan_if(is_nan(x) || is_nan(y), negated_if(has_sign(y), angle));
}

fn error_function(x: f32) -> f32 {
    let t = min(abs(x), 10.0);
    let u = t * t;
    let series = 1.0 - u * (1.0 / 3.0 - u * (0.1 - u * (1.0 / 42.0 - u * (1.0 / 216.0 - u / 1320.0))));
    let value = select(1.0 - 2.0 * normal_cdf(-1.41421356 * t), 1.12837917 * t * series, t < 0.5);
    return nan_if(is_nan(x), negated_if(has_sign(x), value));
}

// fmod, exactly: a long division of the mantissas, eight bits at a time.
fn remainder_of(x: f32, a: f32) -> f32 {
    let divisor = max(mantissa_of(a), 1u);
    let gap = exponent_of(x) - exponent_of(a);
    var rest = (mantissa_of(x) << u32(clamp(gap, 0, 8))) % divisor;
    for (var left = gap - 8; left > 0; left -= 8) {
        rest = (rest << u32(min(left, 8))) % divisor;
    }
    let n = exponent_of(a) - 150;
    let magnitude = rounded(f32(rest) * power_of_two(n >> 1u)) * power_of_two(n - (n >> 1u));
    let value = select_bits(negated_if(has_sign(x), magnitude), x, abs(rank_of(x)) < abs(rank_of(a)));
    return nan_if(!is_finite(x) || is_nan(a) || rank_of(a) == 0, value);
}

// The nearest value of float16, with ties to even, as a float32.
fn nearest_float16(x: f32) -> f32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
    let subnormal = round(min(magnitude_of(x), 1.0) * 16777216.0) * power_of_two(-24);
    let finite = select_bits(normal, subnormal, bits < 0x38800000u);
    return nan_if(is_nan(x), negated_if(has_sign(x), select_bits(finite, infinity(), bits >= 0x477ff000u)));
}
