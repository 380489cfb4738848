// Replaces each block's count of roots by the count in all earlier blocks, and reports the sum.
//
// Layout:  `totals` has a number for each block, in whole vectors.
// Threads: one workgroup, whose threads each take `share` consecutive vectors.

const THREADS = {{ threads }}u;
$$ include "common/scan.wgsl"

struct Params {
    blocks: u32,
    share: u32,
    two: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read_write> totals: array<vec4u>;
$$ include "label/status.wgsl"

fn counts_at(index: u32) -> vec4u {
    return select(vec4u(0), totals[index], 4u * index + vec4u(0, 1, 2, 3) < vec4u(params.blocks));
}

{{ entry_point("THREADS") }} {
    let start = thread * params.share;
    let end = min(start + params.share, (params.blocks + 3u) / 4u);
    var own = 0u;
    for (var index = start; index < end; index++) {
        own += dot(counts_at(index), vec4u(1));
    }
    var sum = inclusive_sum(thread, own) - own;
    for (var index = start; index < end; index++) {
        let counts = counts_at(index);
        totals[index] = sum + vec4u(0u, counts.x, counts.x + counts.y, counts.x + counts.y + counts.z);
        sum += dot(counts, vec4u(1));
    }
    if thread == THREADS - 1u {
        atomicStore(&status.components, sum);
    }
    report(true);
}
