{#- The transforms of Winograd's method along one axis. A kernel declares those that it needs. #}

$$ macro declare_points()
// The points are 0, ±NEAR, ±FAR and infinity. The usual ±1 and ±2 would double the rounding error
// in two dimensions, and triple it in three.
const NEAR = 0.75;
const FAR = 1.5;
const NEAR_2 = NEAR * NEAR;
const FAR_2 = FAR * FAR;
$$ endmacro

{#- From six inputs, which are scalars or vectors, to their values at the points. #}
$$ macro declare_at_points(type)
fn at_points(a: {{ type }}, b: {{ type }}, c: {{ type }}, d: {{ type }}, e: {{ type }}, f: {{ type }}) -> array<{{ type }}, 6> {
    let even = array(e - FAR_2 * c, e - NEAR_2 * c);
    let odd = array(d - FAR_2 * b, d - NEAR_2 * b);
    return array(
        even[0] - NEAR_2 * (c - FAR_2 * a),
        even[0] + NEAR * odd[0],
        even[0] - NEAR * odd[0],
        even[1] + FAR * odd[1],
        even[1] - FAR * odd[1],
        f - FAR_2 * d - NEAR_2 * odd[0],
    );
}
$$ endmacro

{#- From a filter's taps, as the coefficients of a polynomial, to its scaled values at the points. #}
$$ macro declare_taps_at_points(taps)
fn taps_at_points(weights: array<f32, {{ taps }}>) -> array<f32, 6> {
    // x is for NEAR, and y for FAR.
    const SQUARES = vec2f(NEAR_2, FAR_2);
$$ if taps == 3
    let even = weights[0] + SQUARES * weights[2];
    let odd = vec2f(NEAR, FAR) * weights[1];
$$ else
    let even = weights[0] + SQUARES * (weights[2] + SQUARES * weights[4]);
    let odd = vec2f(NEAR, FAR) * (weights[1] + SQUARES * weights[3]);
$$ endif
    const DIVISORS = 2.0 * SQUARES * (SQUARES - SQUARES.yx);
    let above = (even + odd) / DIVISORS;
    let below = (even - odd) / DIVISORS;
    return array(weights[0] / (NEAR_2 * FAR_2), above.x, below.x, above.y, below.y, weights[{{ taps - 1 }}]);
}
$$ endmacro

{#- From the products at the points to four outputs, or two. #}
$$ macro declare_from_points(outputs)
fn from_points(a: vec4f, b: vec4f, c: vec4f, d: vec4f, e: vec4f, f: vec4f) -> array<vec4f, {{ outputs }}> {
    let even = array(b + c, d + e);
    let odd = array(b - c, d - e);
    return array(
        a + even[0] + even[1],
$$ if outputs == 4
        NEAR * odd[0] + FAR * odd[1],
        NEAR_2 * even[0] + FAR_2 * even[1],
        NEAR_2 * NEAR * odd[0] + (FAR_2 * FAR * odd[1] + f),
$$ else
        NEAR * odd[0] + (FAR * odd[1] + f),
$$ endif
    );
}
$$ endmacro
