// Access to cells of dst that no other thread touches, though others may share their words.

$$ from "scatter/banks.wgsl" import declare_banks, in_bank with context
{{ declare_banks("dst", dst_banks, "read_write", "Value" if bits == 32 else "atomic<u32>") }}

fn load_cell(key: u32, column: u32) -> Value {
    let element = params.dst_base + key * params.row_stride + column;
$$ call(item) in_bank("dst", dst_banks, 4 * width, "element / (PER_WORD * WIDTH)")
$$   if bits == 32
    return {{ item }};
$$   else
    return extractBits(atomicLoad(&{{ item }}), element % PER_WORD * BITS, BITS);
$$   endif
$$ endcall
}

fn store_cell(key: u32, column: u32, value: Value) {
    let element = params.dst_base + key * params.row_stride + column;
$$ if bits < 32
    // Flipping the bits that differ leaves the neighbours alone.
    let difference = (value ^ load_cell(key, column)) << (element % PER_WORD * BITS);
$$ endif
$$ call(item) in_bank("dst", dst_banks, 4 * width, "element / (PER_WORD * WIDTH)")
$$   if bits == 32
    {{ item }} = value;
$$   else
    atomicXor(&{{ item }}, difference);
$$   endif
$$ endcall
}
