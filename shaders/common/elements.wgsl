{#- Bindings of tensors of any element type, `width` elements at an index: 1, 4 or, of 32 bits, 2.
    Floats are handed over as f32, and integers and booleans as i32. WGSL has no 8-bit type, and f16 only as a
    feature, so narrow elements are cut out of words. An int64 that is loaded and does not fit sets `has_overflowed`,
    which its kernel declares. #}

$$ from "common/float16.wgsl" import declare_float16_bits
$$ set has_f16 = has_f16 | default(false)
$$ set bits_of = {"int64": 64, "float64": 64, "float32": 32, "int32": 32, "float16": 16, "int16": 16, "uint16": 16, "int8": 8, "uint8": 8, "bool": 8}

$$ macro wide_type(dtype, width)
$$   set scalar = "f32" if "float" in dtype else "i32"
{{ scalar if width == 1 else "vec%d<%s>" % (width, scalar) }}
{%- endmacro %}

{#- fetch_NAME only loads, so that a kernel can do other work before it needs widen_NAME. #}
$$ macro declare_input(name, dtype, width)
$$   set bits = bits_of[dtype]
$$   set wide = wide_type(dtype, width)
$$   set is_whole = bits == 32 or (has_f16 and dtype == "float16" and width == 1)
$$   if is_whole
alias {{ name }}_raw = {{ wide if bits == 32 else "f16" }};
$$   else
alias {{ name }}_raw = {{ "vec2u" if bits * width == 64 else "u32" }};
$$   endif

@group(0) @binding({{ slot() }}) var<storage, read> {{ name }}: array<{{ name }}_raw>;

fn fetch_{{ name }}(index: u32) -> {{ name }}_raw {
    return {{ name }}[index / {{ 1 if is_whole or width == 4 or bits == 64 else 32 // bits }}u];
}

fn widen_{{ name }}(raw: {{ name }}_raw, index: u32) -> {{ wide }} {
$$   set word = "u32" if dtype.startswith("u") else "i32"
$$   if is_whole
    return {{ wide }}(raw);
$$   elif dtype == "float64"
    // To the nearest float32, or to zero below the normal ones.
    let exponent = (raw.y >> 20u) & 0x7ffu;
    let cut = ((exponent - 896u) << 23u) | ((raw.y & 0xfffffu) << 3u) | (raw.x >> 29u);
    let nearest = select(cut + u32((raw.x & 0x1fffffffu) + (cut & 1u) > 0x10000000u), 0u, exponent <= 896u);
    let is_nan = exponent == 0x7ffu && ((raw.y & 0xfffffu) | raw.x) != 0u;
    let beyond = select(0x7f800000u, 0x7fc00000u, is_nan);
    return bitcast<f32>(select(nearest, beyond, exponent > 1150u) | (raw.y & 0x80000000u));
$$   elif dtype == "int64"
    let low = bitcast<i32>(raw.x);
    has_overflowed = has_overflowed || bitcast<i32>(raw.y) != low >> 31u;
    return low;
$$   elif dtype == "float16" and width == 4
    return vec4f(unpack2x16float(raw.x), unpack2x16float(raw.y));
$$   elif dtype == "float16"
    return unpack2x16float(raw >> (index % 2u * 16u)).x;
$$   elif width == 4
    let words = bitcast<vec4<{{ word }}>>({{ "raw.xxyy" if bits == 16 else "vec4u(raw)" }});
    return vec4i((words << vec4u{{ (16, 0, 16, 0) if bits == 16 else (24, 16, 8, 0) }}) >> vec4u({{ 32 - bits }}));
$$   else
    return i32(extractBits(bitcast<{{ word }}>(raw), index % {{ 32 // bits }}u * {{ bits }}u, {{ bits }}u));
$$   endif
}

fn load_{{ name }}(index: u32) -> {{ wide }} {
    return widen_{{ name }}(fetch_{{ name }}(index), index);
}
$$ endmacro

$$ macro declare_output(name, dtype, width)
$$   set bits = bits_of[dtype]
$$   set wide = wide_type(dtype, width)
$$   set is_whole = bits == 32 or (has_f16 and dtype == "float16" and width == 1)
$$   if is_whole
alias {{ name }}_raw = {{ wide if bits == 32 else "f16" }};
$$   else
alias {{ name }}_raw = {{ {64: "vec2u", 32: "u32"}.get(bits * width, "atomic<u32>") }};
$$   endif

@group(0) @binding({{ slot() }}) var<storage, read_write> {{ name }}: array<{{ name }}_raw>;

$$   set rounds_by_bits = dtype == "float16" and not converts_to_nearest
$$   set to_bits = name ~ "_float16_bits"
$$   if rounds_by_bits
{{ declare_float16_bits(to_bits) }}
$$   endif
$$   if width == 4 and "float" in dtype
// What a load will find. NVIDIA's compiler would skip the rounding if it knew that `zero` is 0.
fn stored_{{ name }}(wide: vec4f, zero: u32) -> vec4f {
$$     if rounds_by_bits
    return vec4f({% for lane in "xyzw" %}unpack2x16float({{ to_bits }}(wide.{{ lane }})).x, {% endfor %});
$$     elif dtype == "float16"
    return vec4f(unpack2x16float(pack2x16float(wide.xy) | zero), unpack2x16float(pack2x16float(wide.zw) | zero));
$$     else
    return wide;
$$     endif
}

$$   endif
fn store_{{ name }}(index: u32, wide: {{ wide }}) {
$$   if dtype == "float16" and not rounds_by_bits
    // WGSL leaves a conversion that overflows undefined, so make the infinity first.
    let value = select(wide, wide * 0x1p127f, abs(wide) >= {{ wide }}(65520.0));
$$   else
    let value = wide;
$$   endif
$$   if is_whole and rounds_by_bits
    {{ name }}[index] = f16(unpack2x16float({{ to_bits }}(value)).x);
$$   elif is_whole
    {{ name }}[index] = {{ name }}_raw(value);
$$   elif rounds_by_bits and width == 4
    let low = vec2u({{ to_bits }}(value.x), {{ to_bits }}(value.z));
    let high = vec2u({{ to_bits }}(value.y), {{ to_bits }}(value.w));
    {{ name }}[index] = low | (high << vec2u(16));
$$   elif dtype == "int64"
    {{ name }}[index] = bitcast<vec2u>(vec2i(value, value >> 31u));
$$   elif dtype == "float16" and width == 4
    {{ name }}[index] = vec2u(pack2x16float(value.xy), pack2x16float(value.zw));
$$   elif width == 4
    // The values are in range, so from 0 to 255 once raised, and need no masks.
$$     set sign = 128 if dtype == "int8" else 0
    {{ name }}[index] = dot(vec4u(value + {{ sign }}), vec4u(1, 0x100, 0x10000, 0x1000000)) ^ {{ sign * 0x01010101 }}u;
$$   else
    // Other threads own the rest of the word.
    let first_bit = index % {{ 32 // bits }}u * {{ bits }}u;
    let mask = {{ 2 ** bits - 1 }}u << first_bit;
$$     if rounds_by_bits
    let bits = {{ to_bits }}(value);
$$     else
    let bits = {{ "pack2x16float(vec2f(value, 0.0))" if dtype == "float16" else "bitcast<u32>(value)" }};
$$     endif
    atomicAnd(&{{ name }}[index / {{ 32 // bits }}u], ~mask);
    atomicOr(&{{ name }}[index / {{ 32 // bits }}u], (bits << first_bit) & mask);
$$   endif
}
$$ endmacro
