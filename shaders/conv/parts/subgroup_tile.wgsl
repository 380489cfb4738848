// What the kernels on matrix units start with.

enable subgroups;
enable chromium_experimental_subgroup_matrix;
// Offsets differ between subgroups, but not within one.
diagnostic(off, chromium.subgroup_matrix_uniformity);
$$ include "conv/parts/im2col.wgsl"

alias Left = subgroup_matrix_left<f16, {{ tile.shape.depth }}, {{ tile.shape.rows }}>;
alias Right = subgroup_matrix_right<f16, {{ tile.shape.columns }}, {{ tile.shape.depth }}>;
alias Product = subgroup_matrix_result<f32, {{ tile.shape.columns }}, {{ tile.shape.rows }}>;

const TILE_VECTORS = {{ tile.columns // 8 }}u;
const GROUP_TILES = PACKED_QUADS / 2u / TILE_VECTORS;
const COLUMN_TILES = GROUPS * GROUP_TILES;
const STAGE_QUADS = {{ tile.depth // 4 }}u;
const STAGES = (WALKED_TERMS + 4u * STAGE_QUADS - 1u) / (4u * STAGE_QUADS);
// The quads of columns in a subgroup's block.
const BLOCK_QUADS = {{ tile.block_quads }}u;
const SUM_STRIDE = BLOCK_QUADS + 1u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<vec4u>;
