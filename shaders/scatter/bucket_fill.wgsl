// Lists the tuples of each block in its bucket, and adds those that find no room to dst at once.
//
// Layout:  a bucket is a count, and then tuples. The count starts at zero and may pass the size.
// Threads: one a tuple. The workgroup then shares out the columns of those that were left over.
// Needs:   float atomics, and fewer columns than the limit on loops.

$$ set extra_params = ["bucket_size: u32"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/keys.wgsl"
$$ include "scatter/updates.wgsl"

$$ from "scatter/banks.wgsl" import declare_banks, in_bank with context
{{ declare_banks("dst", dst_banks, "read_write", "atomic<f32>") }}
@group(0) @binding({{ slot() }}) var<storage, read_write> buckets: array<atomic<u32>>;

// Each is a tuple and its key.
var<workgroup> left_over: array<vec2u, THREADS>;
var<workgroup> left_over_count: atomic<u32>;

{{ entry_point("THREADS") }} {
    atomicStore(&left_over_count, 0u);
    workgroupBarrier();

    let tuple = workgroup_index(id, grid) * THREADS + thread;
    let key = key_of(min(tuple, params.tuples - 1u));
    if tuple < params.tuples && key != NO_KEY {
        let place = atomicAdd(&buckets[key * params.bucket_size], 1u) + 1u;
        if place < params.bucket_size {
            atomicStore(&buckets[key * params.bucket_size + place], tuple);
        } else {
            left_over[atomicAdd(&left_over_count, 1u)] = vec2u(tuple, key);
        }
    }
    workgroupBarrier();

    let items = atomicLoad(&left_over_count) * params.columns;
    for (var item = thread; item < items; item += THREADS) {
        let at = row_and_column(item);
        let pair = left_over[at.x];
        let update = bitcast<f32>(load_update(pair.x, at.y));
        let element = params.dst_base + pair.y * params.row_stride + at.y;
$$ call(cell) in_bank("dst", dst_banks, 4, "element")
        atomicAdd(&{{ cell }}, {{ "-" if function == "sub" }}update);
$$ endcall
    }
}
