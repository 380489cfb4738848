// Copies the updates of the tuples that won in claim.wgsl.
//
// Threads: one for each tuple and column, or vector of columns.

$$ include "scatter/piece.wgsl"
$$ include "scatter/keys.wgsl"
$$ include "scatter/updates.wgsl"
$$ include "scatter/dst.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read> winners: array<u32>;

{{ entry_point("THREADS") }} {
    let at = row_and_column(workgroup_index(id, grid) * THREADS + thread);
    if at.x >= params.tuples {
        return;
    }
    let key = key_of(at.x);
    if key != NO_KEY && winners[key] == params.first_tuple + at.x + 1u {
        store_cell(key, at.y, load_update(at.x, at.y));
    }
}
