// What the activation functions are built on, accurate over the whole range of float32.
//
// Drivers' own tanh and log are rough near zero, and what overflows is undefined. So all is built
// on exp of arguments that are not positive. Functions that are not called compile to nothing.

$$ include "common/floats.wgsl"

// exp(x) - 1, by its series where the subtraction would cancel.
fn expm1_of_negative(x: f32) -> f32 {
    let t = max(x, -0.5);
    let tail = 1.0 + t / 5.0 * (1.0 + t / 6.0 * (1.0 + t / 7.0 * (1.0 + t / 8.0)));
    let series = t * (1.0 + t / 2.0 * (1.0 + t / 3.0 * (1.0 + t / 4.0 * tail)));
    return select(exp_of_negative(x) - 1.0, series, x > -0.5);
}

// log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x)).
fn log1p_of_fraction(x: f32) -> f32 {
    let z = x / (2.0 + x);
    var series = 0.0;
$$ for denominator in range(15, 0, -2)
    series = series * z * z + 1.0 / {{ denominator }}.0;
$$ endfor
    return 2.0 * z * series;
}

// Fast math may take a root as x * inverseSqrt(x), which is NaN at infinity.
fn square_root(x: f32) -> f32 {
    let root = select_bits(x, sqrt(max(x, 0.0)), is_finite(x));
    return bitcast<f32>(select(bitcast<u32>(root), 0x7fc00000u | bitcast<u32>(x), rank_of(x) < 0));
}

fn logistic(x: f32) -> f32 {
    let small = exp_of_negative(-abs(x));
    return select(1.0, small, x < 0.0) / (1.0 + small);
}

// The normal distribution function. The polynomial is a least-squares fit to its tail.
fn normal_cdf(x: f32) -> f32 {
    let distance = min(abs(x), 14.0);
    let t = 1.0 / (1.0 + 0.25 * distance);
    var fit = 0.0;
$$ for coefficient in [
    0.0238534005, -0.144319524, 0.279807244, -0.188495075, 0.190737245,
    0.0372458883, 0.102733265, 0.0986469452, 0.0997904896,
]
    fit = fit * t + {{ coefficient }};
$$ endfor
    let tail = fit * t * exp_of_negative(-0.5 * distance * distance);
    return select(1.0 - tail, tail, x < 0.0);
}

fn scaled_tanh(x: f32, scale: f32) -> f32 {
    let t = expm1_of_negative(-2.0 * abs(x));
    return select(-scale, scale, x < 0.0) * (t / (2.0 + t));
}
