// Access to cells of dst that no other thread touches, though others may share their words.

$$ if bits == 32
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<Value>;

fn load_cell(key: u32, column: u32) -> Value {
    return dst[(params.dst_base + key * params.row_stride + column) / WIDTH];
}

fn store_cell(key: u32, column: u32, value: Value) {
    dst[(params.dst_base + key * params.row_stride + column) / WIDTH] = value;
}
$$ else
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<atomic<u32>>;

fn load_cell(key: u32, column: u32) -> u32 {
    let element = params.dst_base + key * params.row_stride + column;
    return extractBits(atomicLoad(&dst[element / PER_WORD]), element % PER_WORD * BITS, BITS);
}

// Flips the bits that differ, which leaves the neighbours alone.
fn store_cell(key: u32, column: u32, value: u32) {
    let element = params.dst_base + key * params.row_stride + column;
    let difference = value ^ load_cell(key, column);
    atomicXor(&dst[element / PER_WORD], difference << (element % PER_WORD * BITS));
}
$$ endif
