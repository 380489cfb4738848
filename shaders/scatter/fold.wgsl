// Applies sorted updates in their order. See sort_input.wgsl for the pairs.
//
// Threads: one for each pair and column, or vector of columns. That of the first pair of a run of
//          equal keys walks the whole run, and the others have nothing to do.
// Needs:   few enough pairs that one run of them all keeps the limit on loops.

$$ include "scatter/piece.wgsl"
$$ include "scatter/updates.wgsl"
$$ include "scatter/dst.wgsl"
$$ include "scatter/combine.wgsl"

const BATCH = {{ batch }}u;

@group(0) @binding({{ slot() }}) var<storage, read> sorted: array<vec2u>;
@group(0) @binding({{ slot() }}) var<storage, read> kept: u32;

fn update_at(position: u32, column: u32) -> Value {
    return {{ "sorted[position].y" if has_one_column else "load_update(sorted[position].y, column)" }};
}

// Whether the run of a key goes on up to `end`.
fn reaches(end: u32, key: u32) -> bool {
    return (end <= kept) & (sorted[min(end, kept) - 1u].x == key);
}

{{ entry_point("THREADS") }} {
    let at = row_and_column(workgroup_index(id, grid) * THREADS + thread);
    let column = at.y;
    let end = kept;
    var position = at.x;
    if position >= end {
        return;
    }
    let key = sorted[position].x;
    if position > 0u && sorted[position - 1u].x == key {
        return;
    }

    var value = load_cell(key, column);
    // Whole batches first, so that their loads wait for memory together.
    for (var is_whole = reaches(position + BATCH, key); is_whole; position += BATCH) {
        is_whole = reaches(position + 2u * BATCH, key);
$$ for step in range(batch)
        let update_{{ step }} = update_at(position + {{ step }}u, column);
$$ endfor
$$ for step in range(batch)
        value = combine(value, update_{{ step }});
$$ endfor
    }
    for (; position < end && sorted[position].x == key; position++) {
        value = combine(value, update_at(position, column));
    }
    store_cell(key, column, value);
}
