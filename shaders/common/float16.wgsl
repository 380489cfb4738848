$$ macro declare_float16_bits(name)
// Rounds to the nearest float16, ties to even, and returns its bits. pack2x16float may round
// towards zero instead, and leaves overflow undefined.
fn {{ name }}(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    let magnitude = bits & 0x7fffffffu;
    let normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u;
    let subnormal = u32(round(min(abs(value), 1.0) * 0x1p24f));
    let rounded = select(min(normal, 0x7c00u), subnormal, magnitude < 0x38800000u);
    return select(rounded, 0x7e00u, magnitude > 0x7f800000u) | ((bits >> 16u) & 0x8000u);
}
$$ endmacro
