// Finds the last tuple that addresses each block.
//
// Layout:  winners holds 1 + that tuple's number among all chunks, or 0.
// Threads: one a tuple, the last first, so that most find a later one there and need no atomic.

$$ include "scatter/piece.wgsl"
$$ include "scatter/keys.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read_write> winners: array<atomic<u32>>;

{{ entry_point("THREADS") }} {
    let item = workgroup_index(id, grid) * THREADS + thread;
    if item >= params.tuples {
        return;
    }
    let tuple = params.tuples - 1u - item;
    let key = key_of(tuple);
    let claim = params.first_tuple + tuple + 1u;
    if key != NO_KEY && atomicLoad(&winners[key]) < claim {
        atomicMax(&winners[key], claim);
    }
}
