// Convolution as a matrix product in registers alone, for software adapters.
//
// There a barrier is a switch between coroutines, and a load at addresses that differ between
// threads is a loop. So nothing is shared, and all threads of a workgroup read the same weights.
//
// Layout:  see piece.wgsl. Weights are padded to whole quads of terms and whole tiles of columns.
// Threads: each computes a few consecutive positions, for all the columns of its workgroup.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_products, in_short_sums, finish_sums with context
$$ include "conv/parts/im2col.wgsl"
$$ include "conv/parts/column_tiles.wgsl"

$$ set quads = tile.columns // 4
const TERM_QUADS = (TERMS + 3u) / 4u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

{{ entry_point(tile.threads) }} {
    let workgroup = workgroup_index(id, grid);
    let first_position = workgroup / COLUMN_TILES * {{ tile.rows }}u + thread * {{ tile.thread_rows }}u;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    let first_quad = workgroup % GROUP_TILES * TILE_QUADS;
$$ for row in range(tile.thread_rows)
    let window_{{ row }} = window_at(first_position + {{ row }}u, group);
$$ endfor
{{ declare_sums(tile.thread_rows, quads) }}
$$ call in_short_sums(tile.thread_rows, quads, "TERM_QUADS", 4)
        let quad = quad_at(step);
$$ for row in range(tile.thread_rows)
        let value_{{ row }} = lanes_of_quad(fetch_quad(window_{{ row }}, quad));
$$ endfor
$$ for lane in range(4)
        {
            let start = ((4u * step + {{ lane }}u) * GROUPS + group) * PACKED_QUADS + first_quad;
$$   for column in range(quads)
            let weight_{{ column }} = weights[start + {{ column }}u];
$$   endfor
{% call(row) add_products(tile.thread_rows, quads) %}value_{{ row }}[{{ lane }}]{% endcall %}
        }
$$ endfor
$$ endcall
{{ finish_sums(tile.thread_rows, quads, 1, "output_at(first_position + %du, columns)") }}
}
