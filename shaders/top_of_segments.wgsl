// Keeps the few largest ranks of each segment of a row, with their positions, largest first.
//
// Layout:  the box is (rows, groups, lanes). A group's elements are dealt to its lanes in turn, so
//          that their loads are consecutive. Each lane's segment gives `wanted` ranks and positions.
// Threads: one for each segment, which inserts its elements in turn into a sorted list.

$$ from "common/strided.wgsl" import strided_params, coordinates, offset

struct Params {
    count: u32,
    first_group: u32,
    first_lane: u32,
    lanes: u32,
    segment: u32,  // the most elements of one
    length: u32,  // of a row
{{ strided_params(["ranks", "dst_ranks"], 3) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> ranks: array<i32>;
$$ if not is_first
@group(0) @binding({{ slot() }}) var<storage, read> positions: array<i32>;
$$ endif
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_ranks: array<i32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_positions: array<i32>;

// A rank and a position that lose to every element.
const NOTHING = vec2i(-2147483647i - 1i, 2147483647i);

{{ entry_point(threads) }} {
{{ own_index(threads) }}
{{ coordinates("index", 0, 3) }}
    let lane = params.first_lane + at_2;
    let start = (params.first_group + at_1) * params.lanes * params.segment + lane;
    let end = min(params.lanes * params.segment, params.length - min(start, params.length));
    let source = params.ranks_base + {{ offset("ranks", 0, 2) }} + lane;
$$ for place in range(wanted)
    var best_{{ place }} = NOTHING;
$$ endfor
    for (var first = 0u; first < end; first += {{ batch }}u * params.lanes) {
$$ for turn in range(batch)
        let step_{{ turn }} = first + {{ turn }}u * params.lanes;
        var own_{{ turn }} = NOTHING;
        if step_{{ turn }} < end {
            own_{{ turn }} = vec2i(ranks[source + step_{{ turn }}], {{ ("i32(start + step_%d)" if is_first else "positions[source + step_%d]") % turn }});
        }
$$ endfor
$$ for turn in range(batch)
        {
            let own = own_{{ turn }};
$$   for place in range(wanted)
            let beats_{{ place }} = own.x > best_{{ place }}.x || (own.x == best_{{ place }}.x && own.y < best_{{ place }}.y);
$$   endfor
$$   for place in range(wanted - 1, 0, -1)
            best_{{ place }} = select(select(best_{{ place }}, own, beats_{{ place }}), best_{{ place - 1 }}, beats_{{ place - 1 }});
$$   endfor
            best_0 = select(best_0, own, beats_0);
        }
$$ endfor
    }
    let destination = params.dst_ranks_base + {{ offset("dst_ranks", 0, 3) }};
$$ for place in range(wanted)
    dst_ranks[destination + {{ place }}u] = best_{{ place }}.x;
    dst_positions[destination + {{ place }}u] = best_{{ place }}.y;
$$ endfor
}
