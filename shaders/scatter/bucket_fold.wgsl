// Applies the updates that bucket_fill.wgsl has listed.
//
// Threads: one for each block and vector of columns.
// Needs:   buckets of whole vectors.

$$ set extra_params = ["bucket_size: u32"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/updates.wgsl"
$$ include "scatter/dst.wgsl"
$$ include "scatter/combine.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read> buckets: array<vec4u>;

{{ entry_point("THREADS") }} {
    let at = row_and_column(workgroup_index(id, grid) * THREADS + thread);
    let key = at.x;
    let bucket = key * params.bucket_size / 4u;
    if key >= params.blocks || buckets[bucket].x == 0u {
        return;
    }
    let last = min(buckets[bucket].x, params.bucket_size - 1u);
    let first_tuple = buckets[bucket].y;
    var value = load_cell(key, at.y);
    for (var place = 0u; place <= last; place += 4u) {
        // Four loads wait for memory together, so a place without a tuple loads the first again.
        let exists = place + vec4u(0, 1, 2, 3) - 1u < vec4u(last);
        let tuples = select(vec4u(first_tuple), buckets[bucket + place / 4u], exists);
$$ for lane in "xyzw"
        let update_{{ lane }} = load_update(tuples.{{ lane }}, at.y);
$$ endfor
$$ for lane in "xyzw"
        value = select(value, combine(value, update_{{ lane }}), exists.{{ lane }});
$$ endfor
    }
    store_cell(key, at.y, value);
}
