// Counts the digits of each tile. See sort_input.wgsl.
//
// Layout:  counts is [digit][tile].

$$ set extra_params = ["tiles: u32", "digit: vec2u"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/sort_input.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read_write> counts: array<u32>;

var<workgroup> histogram: array<atomic<u32>, THREADS>;

{{ entry_point("THREADS") }} {
    let tile = workgroup_index(id, grid);
    if tile >= params.tiles {
        return;
    }
    // WebGPU promises zeros here, but wgpu leaves what the last workgroup wrote.
    atomicStore(&histogram[thread], 0u);
    workgroupBarrier();
$$ for turn in range(turns)
    let key_{{ turn }} = load_pair((tile * TURNS + {{ turn }}u) * THREADS + thread).x;
$$ endfor
$$ for turn in range(turns)
    if key_{{ turn }} != NO_KEY {
        atomicAdd(&histogram[digit_of(key_{{ turn }})], 1u);
    }
$$ endfor
    workgroupBarrier();
    counts[thread * params.tiles + tile] = atomicLoad(&histogram[thread]);
}
