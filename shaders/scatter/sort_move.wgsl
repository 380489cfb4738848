// Moves each pair to its place in the order of one digit. See sort_input.wgsl.
//
// A squad of 16 threads takes a part of the tile, 16 pairs in each turn, and has a word for each
// digit. Its upper half counts the pairs of earlier turns, and its lower half has a bit for each
// thread whose pair has that digit now. So each pair learns its rank, which keeps the sort stable.
// The tile is then sorted in workgroup memory, so that neighbouring threads write neighbouring pairs.

$$ set extra_params = ["tiles: u32", "digit: vec2u"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/sort_input.wgsl"
$$ include "common/scan.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read> counts: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read> totals: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> sorted: array<vec2u>;
$$ if is_first_pass
@group(0) @binding({{ slot() }}) var<storage, read_write> kept: u32;
$$ endif

// [squad][digit], and in the end the tile's keys or values.
var<workgroup> words: array<atomic<u32>, THREADS * TURNS>;
// From each digit's places in the tile to those in `sorted`.
var<workgroup> distances: array<u32, THREADS>;
var<workgroup> tile_pairs: u32;

{{ entry_point("THREADS") }} {
    let tile = workgroup_index(id, grid);
    if tile >= params.tiles {
        return;
    }
    let first = (tile * THREADS + thread / 16u * 16u) * TURNS + thread % 16u;
    let squad = thread / 16u * THREADS;
$$ for turn in range(turns)
    let pair_{{ turn }} = load_pair(first + {{ 16 * turn }}u);
$$ endfor
    let in_earlier_tiles = counts[thread * params.tiles + tile];
    let total = totals[thread];
$$ for squad in range(threads // 16)
    atomicStore(&words[{{ squad }}u * THREADS + thread], 0u);
$$ endfor
    let up_to_digit = inclusive_sum(thread, total);
$$ if is_first_pass
    if tile == 0u && thread == THREADS - 1u {
        kept = up_to_digit;
    }
$$ endif

    let bit = 1u << (thread % 16u);
$$ for turn in range(turns)
    var place_{{ turn }}: u32;
    {
        let word = squad + digit_of(pair_{{ turn }}.x);
        let exists = u32(pair_{{ turn }}.x != NO_KEY);
        atomicAdd(&words[word], exists * bit);
        workgroupBarrier();
        let seen = atomicLoad(&words[word]);
        place_{{ turn }} = (seen >> 16u) + countOneBits(seen & (bit - 1u));
        workgroupBarrier();
        atomicAdd(&words[word], exists * (0x10000u - bit));
    }
$$ endfor
    workgroupBarrier();

    // Each thread turns one digit's counts into the places where the squads' pairs start.
    let before_0 = 0u;
$$ for squad in range(threads // 16)
    let before_{{ squad + 1 }} = before_{{ squad }} + (atomicLoad(&words[{{ squad }}u * THREADS + thread]) >> 16u);
$$ endfor
    let end = inclusive_sum(thread, before_{{ threads // 16 }});
    let start = end - before_{{ threads // 16 }};
$$ for squad in range(threads // 16)
    atomicStore(&words[{{ squad }}u * THREADS + thread], start + before_{{ squad }});
$$ endfor
    distances[thread] = up_to_digit - total + in_earlier_tiles - start;
    if thread == THREADS - 1u {
        tile_pairs = end;
    }
    workgroupBarrier();
$$ for turn in range(turns)
    place_{{ turn }} += atomicLoad(&words[squad + digit_of(pair_{{ turn }}.x)]);
$$ endfor

$$ for part in "xy"
    workgroupBarrier();
$$   for turn in range(turns)
    if pair_{{ turn }}.x != NO_KEY {
        atomicStore(&words[place_{{ turn }}], pair_{{ turn }}.{{ part }});
    }
$$   endfor
    workgroupBarrier();
$$   for turn in range(turns)
    let {{ part }}_{{ turn }} = atomicLoad(&words[{{ turn }}u * THREADS + thread]);
$$   endfor
$$ endfor
$$ for turn in range(turns)
    if {{ turn }}u * THREADS + thread < tile_pairs {
        sorted[distances[digit_of(x_{{ turn }})] + {{ turn }}u * THREADS + thread] = vec2u(x_{{ turn }}, y_{{ turn }});
    }
$$ endfor
}
