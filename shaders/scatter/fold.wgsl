// Applies sorted updates in their order. See sort_input.wgsl for the pairs.
//
// Threads: one for each pair and a vector of columns, or `turns` single columns that lie apart.
//          Those of the first pair of a run of equal keys walk the whole run, and the others have
//          nothing to do.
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
    let item = workgroup_index(id, grid) * THREADS + thread;
$$ if turns == 1
    let at = row_and_column(item);
    let column_0 = at.y;
$$ else
    let per_row = (params.columns + {{ turns - 1 }}u) / {{ turns }}u;
    let at = vec2u(item / per_row, item % per_row);
$$   for turn in range(turns)
    let column_{{ turn }} = min(at.y + {{ turn }}u * per_row, params.columns - 1u);
$$   endfor
$$ endif
    let end = kept;
    var position = at.x;
    if position >= end {
        return;
    }
    let key = sorted[position].x;
    if position > 0u && sorted[position - 1u].x == key {
        return;
    }

$$ for turn in range(turns)
    var value_{{ turn }} = load_cell(key, column_{{ turn }});
$$ endfor
    // Whole batches first, so that their loads wait for memory together.
    for (var is_whole = reaches(position + BATCH, key); is_whole; position += BATCH) {
        is_whole = reaches(position + 2u * BATCH, key);
$$ for step, turn in product(range(batch), range(turns))
        let update_{{ step }}_{{ turn }} = update_at(position + {{ step }}u, column_{{ turn }});
$$ endfor
$$ for step, turn in product(range(batch), range(turns))
        value_{{ turn }} = combine(value_{{ turn }}, update_{{ step }}_{{ turn }});
$$ endfor
    }
    for (; position < end && sorted[position].x == key; position++) {
$$ for turn in range(turns)
        value_{{ turn }} = combine(value_{{ turn }}, update_at(position, column_{{ turn }}));
$$ endfor
    }
    store_cell(key, column_0, value_0);
$$ for turn in range(1, turns)
    if at.y + {{ turn }}u * per_row < params.columns {
        store_cell(key, column_{{ turn }}, value_{{ turn }});
    }
$$ endfor
}
