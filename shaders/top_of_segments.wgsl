// Finds the few largest ranks of each segment of a row, as a run that merge.wgsl can go on from.
//
// Layout:  the box is (rows, segments). Each segment gives `wanted` ranks and their positions.
// Threads: one for each segment, which inserts its elements in turn into a sorted list.

$$ from "common/strided.wgsl" import strided_params, coordinates, offset

struct Params {
    count: u32,
    first_segment: u32,
    length: u32,  // of a row
{{ strided_params(["ranks", "dst_ranks"], 2) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> ranks: array<i32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_ranks: array<i32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_positions: array<i32>;

// A rank and a position, for a place in the list that is still empty.
const NOTHING = vec2i(-2147483647i - 1i, -1);

{{ entry_point(threads) }} {
{{ own_index(threads) }}
{{ coordinates("index", 0, 2) }}
    let start = (params.first_segment + at_1) * {{ segment }}u;
    let source = params.ranks_base + {{ offset("ranks", 0, 2) }};
$$ for place in range(wanted)
    var best_{{ place }} = NOTHING;
$$ endfor
    for (var n = 0u; n < min({{ segment }}u, params.length - start); n++) {
        let own = vec2i(ranks[source + n], i32(start + n));
$$ for place in range(wanted)
        let beats_{{ place }} = own.x > best_{{ place }}.x || best_{{ place }}.y < 0;
$$ endfor
$$ for place in range(wanted - 1, 0, -1)
        best_{{ place }} = select(select(best_{{ place }}, own, beats_{{ place }}), best_{{ place - 1 }}, beats_{{ place - 1 }});
$$ endfor
        best_0 = select(best_0, own, beats_0);
    }
    let destination = params.dst_ranks_base + {{ offset("dst_ranks", 0, 2) }};
$$ for place in range(wanted)
    dst_ranks[destination + {{ place }}u] = best_{{ place }}.x;
    dst_positions[destination + {{ place }}u] = best_{{ place }}.y;
$$ endfor
}
