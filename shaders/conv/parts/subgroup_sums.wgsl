{#- A subgroup's block of matrices: sum_R_C is that of its row R and its column C. #}

$$ set shape, blocks = tile.shape, tile.blocks

$$ macro declare_sums()
    // What its subgroup multiplies. The remainder tells the compiler which range checks it can drop.
    let subgroup = subgroup_id % {{ tile.subgroups }}u;
    let block_row = subgroup / {{ blocks.subgroups_across }}u * {{ blocks.matrices_down }}u;
    let block_quad = subgroup % {{ blocks.subgroups_across }}u * BLOCK_QUADS;
$$   for row, column in product(range(blocks.matrices_down), range(blocks.matrices_across))
    var sum_{{ row }}_{{ column }} = Product();
$$   endfor
$$ endmacro

$$ macro declare_stage()
const STAGE_WEIGHTS = 8u * STAGE_QUADS * TILE_VECTORS;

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
        {
        let lefts = block_row * {{ shape.rows }}u * SRC_STRIDE + {{ step * shape.depth // 8 }}u;
        let rights = WEIGHTS_START + block_quad / 2u + {{ step * shape.depth }}u * WEIGHT_STRIDE;
$$     for column in range(blocks.matrices_across)
        let right_{{ column }} = subgroupMatrixLoad<Right, row_major>(&shared_vectors, rights + {{ column * shape.columns // 8 }}u, WEIGHT_STRIDE);
$$     endfor
$$     for row in range(blocks.matrices_down)
        let left_{{ row }} = subgroupMatrixLoad<Left, row_major>(&shared_vectors, lefts + {{ row * shape.rows }}u * SRC_STRIDE, SRC_STRIDE);
$$       for column in range(blocks.matrices_across)
        sum_{{ row }}_{{ column }} = subgroupMatrixMultiplyAccumulate(left_{{ row }}, right_{{ column }}, sum_{{ row }}_{{ column }});
$$       endfor
$$     endfor
        }
$$   endfor
$$ endmacro

{#- The caller gives the position of an output, from its row of matrices and its row in that. #}
$$ macro finish_sums(workgroup_bytes)
$$   set at_once = (8, 4, 2, 1) | select('le', [workgroup_bytes // tile.sums_bytes, blocks.matrices_down] | min) | first
$$   set step = shape.threads // tile.block_quads
    // No thread knows which sums of a matrix it holds, so they are stored first.
    let sums = subgroup * {{ at_once * shape.rows }}u * SUM_STRIDE;
    let own = member % {{ shape.threads }}u;
    let columns = columns_at(group, column_tile % GROUP_TILES * 2u * TILE_VECTORS + block_quad + own % BLOCK_QUADS);
$$   for rows in range(blocks.matrices_down) | batch(at_once)
$$     set batch = [shape.rows // step * (rows | length if rows | length == at_once else 1), 8] | min
$$     if not loop.first
    workgroupBarrier();
$$     endif
$$     for row, column in product(rows, range(blocks.matrices_across))
    subgroupMatrixStore<row_major>(&shared_vectors, sums + {{ (row - rows[0]) * shape.rows }}u * SUM_STRIDE + {{ column * shape.columns // 4 }}u, sum_{{ row }}_{{ column }}, SUM_STRIDE);
$$     endfor
    workgroupBarrier();
    for (var first = 0u; first < {{ rows | length * shape.rows }}u + params.zero; first += {{ batch * step }}u) {
$$     for turn in range(batch)
        let down_{{ turn }} = first + {{ turn * step }}u + own / BLOCK_QUADS;
        let output_{{ turn }} = output_at({{ caller("(block_row + %du + (first + %du) / %du)" % (rows[0], turn * step, shape.rows), "down_%d %% %du" % (turn, shape.rows)) | trim }}, columns);
$$     endfor
$$     for turn in range(batch)
        finish(output_{{ turn }}, columns, bitcast<vec4f>(shared_vectors[sums + down_{{ turn }} * SUM_STRIDE + own % BLOCK_QUADS]));
$$     endfor
    }
$$   endfor
$$ endmacro
