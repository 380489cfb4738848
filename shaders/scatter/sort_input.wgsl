// One pass of a stable radix sort is sort_count, sort_scan and sort_move. This is what they sort.
//
// A pair is a key and its tuple's number or, where a block is one element, the update itself.
// The first pass makes the pairs, and drops those without a key. A workgroup takes a tile of
// them, a thread's share in each of its turns, and has a thread for each value of a digit.

const TURNS = {{ turns }}u;

$$ if is_first_pass
$$   include "scatter/keys.wgsl"
$$   if has_one_column
$$     include "scatter/updates.wgsl"
$$   endif

fn load_pair(position: u32) -> vec2u {
    // Without a branch, the loads of several calls wait for memory together.
    let tuple = min(position, params.tuples - 1u);
    return vec2u(select(NO_KEY, key_of(tuple), tuple == position), {{ "load_update(tuple, 0u)" if has_one_column else "tuple" }});
}
$$ else
@group(0) @binding({{ slot() }}) var<storage, read> unsorted: array<vec2u>;
@group(0) @binding({{ slot() }}) var<storage, read> kept: u32;

fn load_pair(position: u32) -> vec2u {
    return select(vec2u(NO_KEY), unsorted[min(position, params.tuples - 1u)], position < kept);
}
$$ endif

// params.digit is the first bit of the digit, and how many it has.
fn digit_of(key: u32) -> u32 {
    return extractBits(key, params.digit.x, params.digit.y);
}
