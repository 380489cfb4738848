// Dot products take quantised values as they are stored, and
//     Σ (x - zx)(w - zw)  =  Σ x w  -  zw Σ x  -  zx Σ (w - zw).
// This works out the last term for each column of the packed weights.
//
// Threads: one a column.

struct Params {
    terms: u32,
    columns: u32,
    src_zero: u32,
    weights_zero: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> weights: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> offsets: array<u32>;

{{ entry_point(threads) }} {
    let step = grid.x * grid.y * grid.z * {{ threads }}u;
    for (var column = workgroup_index(id, grid) * {{ threads }}u + thread; column < params.columns; column += step) {
        var sum = 0u;
        for (var term = 0u; term < params.terms; term++) {
            sum += bitcast<u32>({{ dot }}(weights[term * params.columns + column], 0x01010101u));
        }
        offsets[column] = params.src_zero * (4u * params.terms * params.weights_zero - sum);
    }
}
