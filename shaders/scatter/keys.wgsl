// Reads index tuples of any integer type.

@group(0) @binding({{ slot() }}) var<storage, read> indices: array<{{ "vec2u" if index_bits == 64 else "u32" }}>;

// Returns the low and high words of the index, extended to 64 bits.
fn load_index(position: u32) -> vec2u {
$$ if index_bits == 64
    return indices[position];
$$ else
    let word = indices[position / {{ 32 // index_bits }}u];
    let first_bit = position % {{ 32 // index_bits }}u * {{ index_bits }}u;
$$   if index_is_signed
    let index = extractBits(bitcast<i32>(word), first_bit, {{ index_bits }}u);
    return bitcast<vec2u>(vec2i(index, index >> 31u));
$$   else
    return vec2u(extractBits(word, first_bit, {{ index_bits }}u), 0u);
$$   endif
$$ endif
}

fn key_of(tuple: u32) -> u32 {
    var block = 0u;
    var is_valid = true;
$$ for axis in range(tuple_length)
    {
        let size = params.indexed_shape[{{ axis // 4 }}][{{ axis % 4 }}];
        var index = load_index(params.indices_base + tuple * {{ tuple_length }}u + {{ axis }}u);
$$   if wraps_negative and index_is_signed
        if index.y == 0xffffffffu {
            // Adding the size reaches zero only if it carries.
            index = vec2u(index.x + size, u32(index.x + size >= index.x));
        }
$$   endif
        is_valid = is_valid && index.y == 0u && index.x < size;
        block = block * size + index.x;
    }
$$ endfor
    let key = block - params.first_block;
    return select(NO_KEY, key, is_valid && key < params.blocks);
}
