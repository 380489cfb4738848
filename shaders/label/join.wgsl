// Joins the trees of all runs that touch and have equal values.
//
// Layout:  as in forest.wgsl. src is read only to compare values, so a mask does without it.
// Threads: one for each word. It looks at the earlier rows beside its own, and joins a pair of runs
//          at the first voxel where they meet.
//
// No thread waits for another: a parent only ever falls, and a thread that displaces one goes on to
// join it. A thread that runs out of steps leaves the round unfinished.

$$ include "label/forest.wgsl"

struct Params {
    // For each neighbouring row: its distance in voxels, whether it needs a row above or below the
    // thread's own within the plane, and whether voxels touch it diagonally.
    neighbours: array<vec4u, 4>,
    plane: vec2u,  // a period, as `leading_voxels` takes it
    width: u32,
    neighbour_count: u32,
    most_steps: u32,
    two: u32,
    count: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> words: array<Word>;
@group(0) @binding({{ slot() }}) var<storage, read_write> parents: array<atomic<u32>>;
$$ include "label/status.wgsl"

$$ if not is_mask
@group(0) @binding({{ slot() }}) var<storage, read> src: array<{{ "vec2u" if bits == 64 else "u32" }}>;

fn are_equal(one: u32, other: u32) -> bool {
$$   if bits == 64
    return all(src[one] == src[other]);
$$   elif bits == 32
    return src[one] == src[other];
$$   else
    let at = vec2u(one, other) / {{ 32 // bits }}u;
    let values = vec2u(src[at.x], src[at.y]) >> (vec2u(one, other) % {{ 32 // bits }}u * {{ bits }}u);
    return ((values.x ^ values.y) & {{ 2 ** bits - 1 }}u) == 0u;
$$   endif
}
$$ endif

var<private> steps: u32 = 0u;

// Returns a run's parent, or the run itself if it is a root.
fn parent_of(run: u32) -> u32 {
    return min(atomicLoad(&parents[run]), run);
}

// Joins the trees of two filled voxels.
fn join(one: u32, other: u32) {
$$ if not is_mask
    if !are_equal(one, other) {
        return;
    }
$$ endif
    var runs = vec2u(run_in(words[one / 32u], one % 32u), run_in(words[other / 32u], other % 32u));
    var above = vec2u(parent_of(runs.x), parent_of(runs.y));
    // Climb from the later of the two, and shorten its path, until the paths meet or it is a root.
    for (; above.x != above.y && steps < params.most_steps; steps++) {
        if above.x < above.y {
            runs = runs.yx;
            above = above.yx;
        }
        var next = parent_of(above.x);
        if next == above.x {
            let displaced = atomicMin(&parents[above.x], above.y);
            next = select(displaced, above.y, displaced >= ROOT);
        } else {
            atomicMin(&parents[runs.x], next);
        }
        runs.x = above.x;
        above.x = next;
    }
}

fn masks_of(index: u32) -> vec3u {
    let word = words[index];
    return vec3u(word.filled, word.starts, word.stops);
}

// Returns the three masks of the 32 voxels that lie `distance` before those of a word.
fn masks_before(index: u32, distance: u32) -> vec3u {
    let whole = distance / 32u;
    let shift = distance % 32u;
    var masks = vec3u(0);
    if index >= whole {
        masks = masks_of(index - whole) << vec3u(shift);
    }
    if index > whole && shift != 0u {
        masks |= masks_of(index - whole - 1u) >> vec3u(32u - shift);
    }
    return masks;
}

{{ entry_point("THREADS") }} {
{{ own_index(threads) }}
    let own = words[index];
    if (own.filled | own.stops) == 0u {
        return;
    }
    let first = index * 32u;
    if thread == 0u && (own.starts & own.stops & 1u) != 0u {
        join(first, first - 1u);  // The start of the block may have cut a run in two.
    }
    let in_first_row = leading_voxels(first, params.plane, params.width);
    let in_last_row = leading_voxels(first + params.width, params.plane, params.width);
    for (var number = 0u; number < params.neighbour_count; number++) {
        let neighbour = params.neighbours[number];
        let outside = (in_first_row * neighbour.y) | (in_last_row * neighbour.z);
        let other = masks_before(index, neighbour.x) & vec3u(~outside);
        var overlaps = own.filled & other.x & (own.starts | other.y);
        // Runs that do not overlap touch diagonally if one starts where the other stops.
        var after_other = (own.starts & other.z) * neighbour.w;
        var before_other = (own.stops & other.y) * neighbour.w;
        while (overlaps | after_other | before_other) != 0u {
            var pair = vec2u(first, first - neighbour.x);
            if overlaps != 0u {
                pair += firstTrailingBit(overlaps);
                overlaps &= overlaps - 1u;
            } else if after_other != 0u {
                pair += firstTrailingBit(after_other) - vec2u(0, 1);
                after_other &= after_other - 1u;
            } else {
                pair += firstTrailingBit(before_other) - vec2u(1, 0);
                before_other &= before_other - 1u;
            }
            join(pair.x, pair.y);
        }
    }
    report(steps < params.most_steps);
}
