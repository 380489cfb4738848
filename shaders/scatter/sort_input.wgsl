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
    if position >= params.tuples {
        return vec2u(NO_KEY);
    }
    return vec2u(key_of(position), {{ "load_update(position, 0u)" if has_one_column else "position" }});
}
$$ else
@group(0) @binding({{ slot() }}) var<storage, read> unsorted: array<vec2u>;
@group(0) @binding({{ slot() }}) var<storage, read> kept: u32;

fn load_pair(position: u32) -> vec2u {
    if position >= kept {
        return vec2u(NO_KEY);
    }
    return unsorted[position];
}
$$ endif

// params.digit is the first bit of the digit, and how many it has.
fn digit_of(key: u32) -> u32 {
    return extractBits(key, params.digit.x, params.digit.y);
}
