// matrices.wgsl for few channels, which would leave its lanes half empty and its loads unaligned.
//
// Layout:  as in matrices.wgsl, except that a lane is one channel.
// Threads: each loads every term of its positions. The stages are unrolled, so that the compiler
//          knows each term's tap.
// Needs:   subgroups of the size that the adapter reports, and rows in a multiple of the threads.

$$ set shape = tile.shape
$$ from "common/matrices.wgsl" import matrix_entry_point with context
$$ from "conv/parts/subgroup_sums.wgsl" import declare_stage, declare_sums, multiply_stage, finish_sums with context
$$ include "conv/parts/subgroup_tile.wgsl"

{{ declare_stage() }}
$$ set own_rows = range(0, tile.rows, tile.threads)
$$ set stages = range(0, terms, 2 * tile.depth) | length

fn words_of(quad: Fetched) -> vec2u {
$$ if src_width == 4
    return quad.raw[0];
$$ elif shape.is_emulated
    // naga has no bitcast from vec2h.
    return vec2u(pack2x16float(vec2f(vec2h(quad.raw[0], quad.raw[1]))), pack2x16float(vec2f(vec2h(quad.raw[2], quad.raw[3]))));
$$ else
    return vec2u(bitcast<u32>(vec2h(quad.raw[0], quad.raw[1])), bitcast<u32>(vec2h(quad.raw[2], quad.raw[3])));
$$ endif
}

$$ macro fetch(stage)
$$   for row, quad in product(own_rows, range(tile.depth // 2))
    let src_{{ stage }}_{{ row }}_{{ quad }} = fetch_quad(window_{{ row }}, quad_at({{ stage * tile.depth // 2 + quad }}u));
$$   endfor
$$   for load in range(tile.weight_loads)
    let weights_{{ stage }}_{{ load }} = weights[(({{ stage }}u * STAGE_CHANNELS + item_{{ load }} / TILE_VECTORS) * COLUMN_TILES + column_tile) * TILE_VECTORS + item_{{ load }} % TILE_VECTORS];
$$   endfor
$$ endmacro

{{ matrix_entry_point(tile.subgroups) }} {
{{ own_workgroup() }}
    let tile_position = workgroup / COLUMN_TILES * {{ tile.rows }}u;
    let column_tile = workgroup % COLUMN_TILES;
    let group = column_tile / GROUP_TILES;
    let thread = invocation % {{ tile.threads }}u;
$$ for row in own_rows
    let window_{{ row }} = window_at(tile_position + thread + {{ row }}u, group);
$$ endfor
$$ for load in range(tile.weight_loads)
    let item_{{ load }} = thread + {{ load * tile.threads }}u;
$$ endfor

{{ declare_sums() }}
{{ fetch(0) }}
$$ for stage in range(stages)
$$   for row, vector in product(own_rows, range(tile.depth // 4))
    shared_vectors[(thread + {{ row }}u) * SRC_STRIDE + {{ vector }}u] = vec4u(words_of(src_{{ stage }}_{{ row }}_{{ 2 * vector }}), words_of(src_{{ stage }}_{{ row }}_{{ 2 * vector + 1 }}));
$$   endfor
$$   for load in range(tile.weight_loads)
    stage_weights(item_{{ load }}, weights_{{ stage }}_{{ load }});
$$   endfor
    workgroupBarrier();
{{ fetch(stage + 1) if not loop.last }}
{{ multiply_stage() }}
    workgroupBarrier();
$$ endfor

$$ call(row, down) finish_sums(tile.workgroup_bytes)
    tile_position + {{ row }} * {{ tile.shape.rows }}u + {{ down }}
$$ endcall
}
