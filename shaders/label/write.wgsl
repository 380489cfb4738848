// Writes each voxel's label: one more than the number of roots before its own.
//
// Layout:  as flatten.wgsl and count.wgsl leave it. dst is dense, and bound in whole vectors.
// Threads: one for every four voxels.

$$ include "label/forest.wgsl"

struct Params {
    count: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> words: array<Word>;
@group(0) @binding({{ slot() }}) var<storage, read> parents: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read> totals: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<vec4u>;

fn label_of(run: u32) -> u32 {
    let root = min(parents[run], run);
    return totals[root / BLOCK] + (parents[root] & ~ROOT) + 1u;
}

{{ entry_point("THREADS") }} {
{{ own_index(threads) }}
    let word = words[index / 8u];
    let bit = index % 8u * 4u;
    let filled = word.filled >> bit;
    // Only the first voxel of a run needs to look its label up.
    let unknown = (word.starts >> bit) | (filled & 1u);
    var label = 0u;
    var labels = vec4u(0);
$$ for lane in "xyzw"
    if (unknown & {{ 2 ** loop.index0 }}u) != 0u {
        label = label_of(run_in(word, bit + {{ loop.index0 }}u));
    }
    labels.{{ lane }} = select(0u, label, (filled & {{ 2 ** loop.index0 }}u) != 0u);
$$ endfor
    dst[index] = labels;
}
