// Finds the runs of the array, numbers them, and makes each the root of its own tree.
//
// Layout:  src is read as raw bits, `bits` to a voxel. `words` and `parents` are as in forest.wgsl.
// Threads: a workgroup takes a block, and a thread a word.
// Needs:   src is bound in whole vectors. Whatever follows its last voxel is ignored.

$$ include "label/forest.wgsl"
$$ include "common/scan.wgsl"

struct Params {
    row: vec2u,  // a period, as `leading_voxels` takes it
    voxels: u32,
    last_vector: u32,
    keeps_forest: u32,
    workgroups: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<vec4u>;
@group(0) @binding({{ slot() }}) var<storage, read_write> words: array<Word>;
@group(0) @binding({{ slot() }}) var<storage, read_write> parents: array<u32>;

const VECTORS = {{ bits // 4 }}u;  // in a word

// Returns a bit for each voxel of a vector that is not zero.
fn nonzero(vector: vec4u) -> u32 {
$$ if bits == 8
    let highest = (((vector & vec4u(0x7f7f7f7f)) + vec4u(0x7f7f7f7f)) | vector) & vec4u(0x80808080);
    // The product moves the highest bit of each byte into the top four bits.
    return dot((highest * 0x204081u) >> vec4u(28), vec4u(1, 0x10, 0x100, 0x1000));
$$ elif bits == 16
    let pairs = min(vector & vec4u(0xffff), vec4u(1)) + 2u * min(vector >> vec4u(16), vec4u(1));
    return dot(pairs, vec4u(1, 4, 16, 64));
$$ elif bits == 32
    return dot(min(vector, vec4u(1)), vec4u(1, 2, 4, 8));
$$ else
    return dot(min(vector.xz | vector.yw, vec2u(1)), vec2u(1, 2));
$$ endif
}

// Returns a vector that holds, in the place of each voxel, the voxel before it.
fn preceding(vector: vec4u, before: vec4u) -> vec4u {
$$ if bits == 64
    return vec4u(before.zw, vector.xy);
$$ elif bits == 32
    return vec4u(before.w, vector.xyz);
$$ else
    return (vector << vec4u({{ bits }})) | (vec4u(before.w, vector.xyz) >> vec4u({{ 32 - bits }}));
$$ endif
}

{{ entry_point("THREADS") }} {
{{ own_workgroup() }}
    let index = workgroup * THREADS + thread;
    let first = index * 32u;
    var vector = src[min(max(index * VECTORS, 1u) - 1u, params.last_vector)];
    let is_after_filled = nonzero(vector) >> {{ 128 // bits - 1 }}u;
    var filled = 0u;
    var changed = 0u;
$$ for number in range(bits // 4)
    {
        let before = vector;
        vector = src[min(index * VECTORS + {{ number }}u, params.last_vector)];
        filled |= nonzero(vector) << {{ number * 128 // bits }}u;
$$   if not is_mask
        changed |= nonzero(vector ^ preceding(vector, before)) << {{ number * 128 // bits }}u;
$$   endif
    }
$$ endfor
    let inside = low_bits(params.voxels - min(first, params.voxels));
    let after_filled = ((filled << 1u) | is_after_filled) & inside & ~leading_voxels(first, params.row, 1u);
    let continued = filled & after_filled & ~changed & ~u32(thread == 0u);
    let starts = filled & inside & ~continued;

    let count = countOneBits(starts);
    let end = workgroup * BLOCK + inclusive_sum(thread, count);
    if inside != 0u {
        words[index] = Word(filled & inside, starts, after_filled & ~continued, end - count);
    }
    if params.keeps_forest == 0u {
        for (var run = end - count; run < end; run++) {
            parents[run] = ROOT;
        }
    }
}
