// The activation functions, on four values at once. Each lets NaN through.

fn activate(x: vec4f) -> vec4f {
$$ if activation == "identity"
    return x;
$$ elif activation == "relu"
    // max() would swallow NaN. As integers, the floats from -0 to -infinity are the lowest.
    let is_negative = bitcast<vec4i>(x) <= vec4i(-0x800000);
    return select(x, vec4f(), is_negative);
$$ endif
}
