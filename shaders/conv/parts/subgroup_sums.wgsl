{#- How a convolution on matrix units stages its operands, and finishes a subgroup's block of sums. #}

$$ from "common/matrices.wgsl" import own_subgroup, declare_block, multiply_block, load_matrix, store_product with context
$$ set blocks = tile.blocks

$$ macro declare_sums()
{{ own_subgroup(tile.subgroups) }}
    let block_row = subgroup / {{ blocks.subgroups_across }}u * {{ blocks.matrices_down }}u;
    let block_quad = subgroup % {{ blocks.subgroups_across }}u * BLOCK_QUADS;
{{ declare_block(blocks.matrices_down, blocks.matrices_across) }}
$$ endmacro

$$ macro declare_stage()
const STAGE_WEIGHTS = STAGE_CHANNELS * TILE_VECTORS;

// A stage of [position][term] and then [term][column], and in the end each subgroup's sums. A spare
// vector after each row puts neighbouring rows in different banks.
var<workgroup> shared_vectors: array<vec4u, {{ tile.workgroup_bytes // 16 }}>;
const SRC_STRIDE = STAGE_QUADS + 1u;
const WEIGHT_STRIDE = TILE_VECTORS + 1u;
const WEIGHTS_START = {{ tile.rows }}u * SRC_STRIDE;

fn stage_weights(item: u32, vector: vec4u) {
    if item < STAGE_WEIGHTS {
        shared_vectors[WEIGHTS_START + item / TILE_VECTORS * WEIGHT_STRIDE + item % TILE_VECTORS] = vector;
    }
}
$$ endmacro

$$ macro multiply_stage()
$$   for step in range(blocks.steps)
$$     call(kind, number) multiply_block(blocks.matrices_down, blocks.matrices_across)
$$       if kind == "Left"
{{ load_matrix(kind, "(block_row + %du) * %du * SRC_STRIDE + %du" % (number, shape.rows, step * shape.depth // shape.per_vector), "SRC_STRIDE") }}
$$       else
{{ load_matrix(kind, "WEIGHTS_START + %du * WEIGHT_STRIDE + block_quad / LANE_CHANNELS + %du" % (step * shape.depth, number * shape.columns // shape.per_vector), "WEIGHT_STRIDE") }}
$$       endif
$$     endcall
$$   endfor
$$ endmacro

{#- The caller gives the position of an output, from its row of matrices and its row in that.
    `parts` is the number of workgroups that one image has for each tile of columns. #}
$$ macro finish_sums(workgroup_bytes, parts)
$$   set at_once = (8, 4, 2, 1) | select('le', [workgroup_bytes // tile.sums_bytes, blocks.matrices_down] | min) | first
$$   set step = shape.threads // tile.block_quads
    // No thread knows which sums of a matrix it holds, so they are stored first.
    let sums = subgroup * {{ at_once * shape.rows }}u * SUM_STRIDE;
    let first_quad = column_tile % GROUP_TILES * LANE_CHANNELS * TILE_VECTORS + block_quad;
    let columns = columns_at(group, first_quad + member % BLOCK_QUADS);
$$   for rows in range(blocks.matrices_down) | batch(at_once)
$$     set height = rows | length * shape.rows
$$     set batch = [shape.rows // step * (rows | length if rows | length == at_once else 1), 8] | min
$$     if not loop.first
    workgroupBarrier();
$$     endif
$$     for row, column in product(rows, range(blocks.matrices_across))
    {{ store_product("sum_%d_%d" % (row, column), "sums + %du * SUM_STRIDE + %du" % ((row - rows[0]) * shape.rows, column * shape.columns // 4), "SUM_STRIDE") }}
$$     endfor
    workgroupBarrier();
$$     if dst_is_planar
    // Neighbouring threads take neighbouring positions, which is how a plane lies in memory.
$$       set run = shape.threads if height % shape.threads == 0 else shape.rows
    for (var down = member % {{ run }}u; down < {{ height }}u; down += {{ run }}u) {
        let position = {{ caller("(block_row + %du + down / %du)" % (rows[0], shape.rows), "down %% %du" % shape.rows) | trim }};
$$       for first in range(0, tile.block_quads, shape.threads // run)
        {
            let quad = {{ first }}u + member / {{ run }}u;
            let own = columns_at(group, first_quad + quad);
            finish(output_at(position, own), own, bitcast<vec4f>(shared_vectors[sums + down * SUM_STRIDE + quad]));
        }
$$       endfor
    }
$$     else
    for (var first = 0u; first < {{ height }}u + params.zero; first += {{ batch * step }}u) {
$$       for turn in range(batch)
        let down_{{ turn }} = first + {{ turn * step }}u + member / BLOCK_QUADS;
        let output_{{ turn }} = output_at({{ caller("(block_row + %du + (first + %du) / %du)" % (rows[0], turn * step, shape.rows), "down_%d %% %du" % (turn, shape.rows)) | trim }}, columns);
$$       endfor
$$       for turn in range(batch)
        finish(output_{{ turn }}, columns, bitcast<vec4f>(shared_vectors[sums + down_{{ turn }} * SUM_STRIDE + member % BLOCK_QUADS]));
$$       endfor
    }
$$     endif
$$   endfor
$$   if team
    workgroupBarrier();
    let parts = {{ parts | default("(params.dst_size.x * params.dst_size.y * params.dst_size.z + %du) / %du" % (tile.rows - 1, tile.rows)) }};
    let in_team = (subgroup / {{ blocks.subgroups_across }}u * {{ shape.threads }}u + member) / BLOCK_QUADS;
    store_moments(in_team * RUN + block_quad + member % BLOCK_QUADS, workgroup / COLUMN_TILES / parts, workgroup / COLUMN_TILES % parts, columns);
$$   endif
$$ endmacro
