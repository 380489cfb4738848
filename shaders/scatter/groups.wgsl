// Applies updates in their order, where groups of consecutive tuples never share a block.
//
// Threads: a workgroup for each span of whole groups, which takes one tuple a thread at a time.
//          The tuples list themselves in a hashed table. Each finds the next one with its key
//          there, and the first of a key applies them all.
// Needs:   blocks of one element.

$$ set extra_params = ["span: u32", "workgroups: u32"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/keys.wgsl"
$$ include "scatter/updates.wgsl"
$$ include "scatter/dst.wgsl"
$$ include "scatter/combine.wgsl"

// The end of a list, and a number above every thread's.
const NOBODY = THREADS;
const SLOT_BITS = {{ threads.bit_length() }}u;

var<workgroup> heads: array<atomic<u32>, 2u * THREADS>;
var<workgroup> links: array<vec2u, THREADS>;  // a tuple's key, and the thread listed before it
var<workgroup> chains: array<vec2u, THREADS>;  // its update, and the next thread with its key

{{ entry_point("THREADS") }} {
{{ own_workgroup() }}
    // The piece may begin and end within a span.
    let skipped = params.first_tuple % params.span;
    let begin = max(workgroup * params.span, skipped) - skipped;
    let end = min((workgroup + 1u) * params.span - skipped, params.tuples);
    for (var first = begin; first < end; first += THREADS) {
        let tuple = min(first + thread, end - 1u);
        let key = select(NO_KEY, key_of(tuple), first + thread < end);
        let update = load_update(tuple, 0u);
        atomicStore(&heads[thread], NOBODY);
        atomicStore(&heads[THREADS + thread], NOBODY);
        storageBarrier();
        workgroupBarrier();

        let slot = (key * 0x9e3779b1u) >> (32u - SLOT_BITS);
        var value = 0u;
        if key != NO_KEY {
            value = load_cell(key, 0u);
            links[thread] = vec2u(key, atomicExchange(&heads[slot], thread));
        }
        workgroupBarrier();

        var is_first = key != NO_KEY;
        var next = NOBODY;
        var other = select(NOBODY, atomicLoad(&heads[slot]), is_first);
        while other != NOBODY {
            let link = links[other];
            is_first = is_first && !(link.x == key && other < thread);
            next = select(next, min(next, other), link.x == key && other > thread);
            other = link.y;
        }
        chains[thread] = vec2u(update, next);
        workgroupBarrier();

        if is_first {
            value = combine(value, update);
            for (; next != NOBODY; next = chains[next].y) {
                value = combine(value, chains[next].x);
            }
            store_cell(key, 0u, value);
        }
    }
}
