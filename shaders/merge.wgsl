// One pass of a merge sort, which keeps only the front of each run: pairs of runs become one.
//
// Layout:  the box is (rows, pairs, places in the merged run). Each run has its ranks falling, and
//          beside them the positions that they came from. Of equal ranks, the earlier comes first.
// Threads: one for each place, which finds by bisection how many before it come from the first run.

$$ from "common/strided.wgsl" import strided_params, coordinates, offset

struct Params {
    count: u32,
    first_pair: u32,
    first_place: u32,
    runs: u32,  // in a row
    run_length: u32,
{{ strided_params(["ranks", "dst_ranks"], 3) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> ranks: array<i32>;
$$ if not is_first
@group(0) @binding({{ slot() }}) var<storage, read> positions: array<i32>;
$$ endif
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_ranks: array<i32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst_positions: array<i32>;

// It fills the runs at the end of a row, and so loses every tie.
const NOTHING = -2147483647i - 1i;

{{ entry_point(threads) }} {
{{ own_index(threads) }}
{{ coordinates("index", 0, 3) }}
    let first = params.ranks_base + {{ offset("ranks", 0, 2) }};
    let second = first + params.run_length;
    let run = 2u * (params.first_pair + at_1);
    let second_length = select(0u, params.run_length, run + 1u < params.runs);
    let place = params.first_place + at_2;
    let destination = params.dst_ranks_base + {{ offset("dst_ranks", 0, 3) }};
    if place >= params.run_length + second_length {
        dst_ranks[destination] = NOTHING;
        dst_positions[destination] = 0;
        return;
    }

    var low = place - min(place, second_length);
    var high = min(place, params.run_length);
    while low < high {
        let middle = (low + high) / 2u;
        if ranks[first + middle] >= ranks[second + place - middle - 1u] {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let other = place - low;
    let takes_first = other >= second_length || (low < params.run_length && ranks[first + low] >= ranks[second + other]);
    let source = select(second + other, first + low, takes_first);
    dst_ranks[destination] = ranks[source];
    dst_positions[destination] = {{ "i32(run + source - first)" if is_first else "positions[source]" }};
}
