// What the kernels on matrix units start with.

$$ from "common/matrices.wgsl" import enable_matrices, declare_matrices with context
{{ enable_matrices() }}
$$ set lends_memory = true
$$ include "conv/parts/im2col.wgsl"

{{ declare_matrices() }}

const LANE_CHANNELS = {{ shape.per_word }}u;
const TILE_VECTORS = {{ tile.columns // shape.per_vector }}u;
const GROUP_TILES = PACKED_QUADS / LANE_CHANNELS / TILE_VECTORS;
const COLUMN_TILES = GROUPS * GROUP_TILES;
const STAGE_QUADS = {{ tile.depth // 4 }}u;
const STAGE_CHANNELS = 4u * LANE_CHANNELS * STAGE_QUADS;
const STAGES = (WALKED_TERMS + 4u * STAGE_QUADS - 1u) / (4u * STAGE_QUADS);
// The quads of columns in a subgroup's block.
const BLOCK_QUADS = {{ tile.block_quads }}u;
const SUM_STRIDE = BLOCK_QUADS + 1u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<vec4u>;
$$ if team

fn share_states(thread: u32, states: States) {
$$   for field in ("mean", "variance", "count")
    shared_vectors[3u * thread + {{ loop.index0 }}u] = bitcast<vec4u>(vec4f({% for lane in range(4) %}states[{{ lane }}].{{ field }}, {% endfor %}));
$$   endfor
}

fn shared_states(thread: u32) -> States {
$$   for field in ("mean", "variance", "count")
    let {{ field }} = bitcast<vec4f>(shared_vectors[3u * thread + {{ loop.index0 }}u]);
$$   endfor
    return States({% for lane in "xyzw" %}State(mean.{{ lane }}, variance.{{ lane }}, count.{{ lane }}), {% endfor %});
}
$$ endif
