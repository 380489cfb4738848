// gemm.wgsl on matrix units: subgroups multiply whole matrices, with float32 sums.
//
// Layout:  see piece.wgsl. A lane is a word of the units' operands: two float16 or one float32.
//          Packed weights are a [channel of a tap][group][column] matrix, padded to whole tiles.
// Threads: a workgroup computes one tile of positions and columns, and each subgroup a block of its
//          matrices. All load, and all finish outputs, by way of workgroup memory.
// Needs:   subgroups of the size that the adapter reports, and threads for whole rows of a stage.

$$ set shape = tile.shape
$$ from "common/matrices.wgsl" import matrix_entry_point with context
$$ from "conv/parts/subgroup_sums.wgsl" import declare_stage, declare_sums, multiply_stage, finish_sums with context
$$ include "conv/parts/subgroup_tile.wgsl"

{{ declare_stage() }}

$$ macro fetch(stage)
            let quad = quad_at({{ stage }} * STAGE_QUADS + load_quad_index);
$$   for load in range(tile.src_loads)
            next_src_{{ load }} = fetch_quad(window_{{ load }}, quad);
$$   endfor
$$   for load in range(tile.weight_loads)
            if item_{{ load }} < STAGE_WEIGHTS {
                next_weights_{{ load }} = weights[own_weights + ({{ stage }} * STAGE_CHANNELS + {{ load * tile.threads }}u / TILE_VECTORS) * COLUMN_TILES * TILE_VECTORS];
            }
$$   endfor
$$ endmacro

{{ matrix_entry_point(tile.subgroups) }} {
{{ own_workgroup() }}
    let tile_position = workgroup / COLUMN_TILES * {{ tile.rows }}u;
    let column_tile = workgroup % COLUMN_TILES;
    let group = column_tile / GROUP_TILES;
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads.
    let load_quad_index = thread % STAGE_QUADS;
    let load_row = thread / STAGE_QUADS;
    let own_weights = (thread / TILE_VECTORS * COLUMN_TILES + column_tile) * TILE_VECTORS + thread % TILE_VECTORS;
$$ for load in range(tile.src_loads)
    let window_{{ load }} = window_at(tile_position + load_row + {{ load * tile.rows_per_load }}u, group);
    var next_src_{{ load }}: Fetched;
$$ endfor
$$ for load in range(tile.weight_loads)
    let item_{{ load }} = thread + {{ load * tile.threads }}u;
    var next_weights_{{ load }}: vec4u;
$$ endfor

{{ declare_sums() }}
    {
{{ fetch("0u") }}
    }
    // Given a constant count, NVIDIA's compiler takes the time to unroll the loop. Deep stages gain
    // up to a tenth by that, and shallow ones lose up to a fifth.
    for (var stage = 1u; stage <= STAGES{{ " + params.zero" if tile.blocks.steps < 4 }}; stage++) {
$$ for load in range(tile.src_loads)
        shared_vectors[(load_row + {{ load * tile.rows_per_load }}u) * SRC_STRIDE + load_quad_index] = bitcast<vec4u>(lanes_of_quad(next_src_{{ load }}));
$$ endfor
$$ for load in range(tile.weight_loads)
        stage_weights(item_{{ load }}, next_weights_{{ load }});
$$ endfor
        workgroupBarrier();

$$ if src_width == 4
        if stage < STAGES {
{{ fetch("stage") }}
        }
$$ else
        // With so many loads, fetching the last stage twice is faster than a test.
        {
{{ fetch("min(stage, STAGES - 1u)") }}
        }
$$ endif
{{ multiply_stage() }}
        workgroupBarrier();
    }

$$ call(row, down) finish_sums(tile.workgroup_bytes)
    tile_position + {{ row }} * {{ tile.shape.rows }}u + {{ down }}
$$ endcall
}
