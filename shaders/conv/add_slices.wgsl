// Finishes a convolution whose channels were summed in slices, by adding those in a fixed order.
//
// Layout:  the sums are [position][slice][column].
// Threads: each has one quad of one position.
// Needs:   whole quads of columns.

$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/epilogue.wgsl"

const QUADS = COLUMNS / 4u;

@group(0) @binding({{ slot() }}) var<storage, read> slices: array<vec4f>;

{{ entry_point(threads) }} {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let position = index / QUADS;
    let first = position * {{ slices }}u * QUADS + index % QUADS;
    if position < params.positions {
        var sums = vec4f();
$$ for slice in range(slices)
        sums += slices[first + {{ slice }}u * QUADS];
$$ endfor
        let columns = columns_at(0u, index % QUADS);
        finish(output_at(position, columns), columns, sums);
    }
}
