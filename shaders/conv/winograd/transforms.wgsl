{#- Winograd's method along one axis, at the points 0, 1, -1, 2, -2 and infinity. Six inputs and
    7 - `outputs` taps become values at the points, where convolving is multiplying. #}

$$ macro declare_transforms(outputs, weight="vec4f")
$$   set taps = 7 - outputs
fn src_at_points(a: vec4f, b: vec4f, c: vec4f, d: vec4f, e: vec4f, f: vec4f) -> array<vec4f, 6> {
    let even = array(e - 4.0 * c, e - c);
    let odd = array(d - 4.0 * b, d - b);
    return array(
        4.0 * (a - c) + even[1],
        even[0] + odd[0],
        even[0] - odd[0],
        even[1] + 2.0 * odd[1],
        even[1] - 2.0 * odd[1],
        4.0 * (b - d) + (f - d),
    );
}

fn weights_at_points({% for tap in range(taps) %}tap_{{ tap }}: {{ weight }}, {% endfor %}) -> array<{{ weight }}, 6> {
$$   for name, first in (("even", 0), ("odd", 1))
    let {{ name }} = array(
$$     for point, divisor in ((1, -6), (2, 24))
        {% for tap in range(first, taps, 2) %}{{ " + " if not loop.first }}{{ point ** tap / divisor }} * tap_{{ tap }}{% endfor %},
$$     endfor
    );
$$   endfor
    return array(0.25 * tap_0, even[0] + odd[0], even[0] - odd[0], even[1] + odd[1], even[1] - odd[1], tap_{{ taps - 1 }});
}

fn from_points(a: vec4f, b: vec4f, c: vec4f, d: vec4f, e: vec4f, f: vec4f) -> array<vec4f, {{ outputs }}> {
    let even = array(b + c, d + e);
    let odd = array(b - c, d - e);
    return array(
$$   for output in range(outputs)
$$     set name = ("even", "odd")[output % 2]
        {{ "a + " if loop.first }}{{ name }}[0] + {{ 2.0 ** output }} * {{ name }}[1]{{ " + f" if loop.last }},
$$   endfor
    );
}
$$ endmacro
