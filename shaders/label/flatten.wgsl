// Points every run at its root, and numbers the roots of each block from 0.
//
// Layout:  as in forest.wgsl. A root's number goes beside its ROOT bit, and `totals` gets the count
//          of each block's roots.
// Threads: a workgroup takes a block, and a thread the runs that start in one word.

$$ include "label/forest.wgsl"
$$ include "common/scan.wgsl"

struct Params {
    words: u32,
    most_steps: u32,
    two: u32,
    workgroups: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> words: array<Word>;
@group(0) @binding({{ slot() }}) var<storage, read_write> parents: array<atomic<u32>>;
@group(0) @binding({{ slot() }}) var<storage, read_write> totals: array<u32>;
$$ include "label/status.wgsl"

{{ entry_point("THREADS") }} {
{{ own_workgroup() }}
    let index = workgroup * THREADS + thread;
    let word = words[min(index, params.words - 1u)];
    let count = select(0u, countOneBits(word.starts), index < params.words);

    var roots = 0u;
    var steps = 0u;
    for (var offset = 0u; offset < count; offset++) {
        let run = word.first_run + offset;
        var above = atomicLoad(&parents[run]);
        if above >= ROOT {
            roots |= 1u << offset;
            continue;
        }
        // Each step is stored at once, so that threads lower on the same path can skip it.
        for (above = atomicLoad(&parents[above]); above < ROOT && steps < params.most_steps; steps++) {
            atomicStore(&parents[run], above);
            above = atomicLoad(&parents[above]);
        }
    }

    let total = inclusive_sum(thread, countOneBits(roots));
    if thread == THREADS - 1u {
        totals[workgroup] = total;
    }
    for (; roots != 0u; roots &= roots - 1u) {
        atomicStore(&parents[word.first_run + firstTrailingBit(roots)], ROOT | (total - countOneBits(roots)));
    }
    report(steps < params.most_steps);
}
