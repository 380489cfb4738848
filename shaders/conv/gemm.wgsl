// Convolution as a tiled matrix product, [position][term] × [term][column], for GPUs.
//
// Layout:  see piece.wgsl. Weights are padded to whole tiles both ways.
// Threads: a workgroup computes one tile of positions and columns. It stages a few terms at a time
//          in workgroup memory, and fetches the next stage into registers while it multiplies.
//          A thread's bundles and quads interleave with those of its neighbours.
// Needs:   threads for whole rows of a stage's weights; threads down is even.
//
// A thread reads src in bundles: one term of four positions. Given four terms of one position,
// NVIDIA's compiler has a third of the products wait for a register bank, and not an eighth.
// Workgroup arrays are nested so that most indices are constants: naga clamps all the others.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_products, through_stage, in_short_sums, finish_sums with context
$$ include "conv/parts/im2col.wgsl"
$$ include "conv/parts/column_tiles.wgsl"

$$ set stages = range(0, terms, tile.depth) | length
const THREADS_DOWN = {{ tile.threads_down }}u;
const THREADS_ACROSS = {{ tile.threads_across }}u;
const DEPTH = {{ tile.depth }}u;
const STAGE_QUADS = DEPTH / 4u;
const STAGES = {{ stages }}u;
const STAGE_WEIGHTS = DEPTH * TILE_QUADS;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

// [lane][quad of terms][bundle]. Spare bundles put neighbouring quads in different banks. Each
// thread writes single values, which it could not do to a vector.
var<workgroup> src_stage: array<array<array<array<Lane, 4>, {{ tile.padded_bundles }}>, STAGE_QUADS>, 4>;
// [load][term and quad of a thread][thread across]
var<workgroup> weight_stage: array<array<array<Lanes, THREADS_ACROSS>, THREADS_DOWN>, {{ tile.weight_loads }}>;

$$ macro fetch(stage)
            let quad = quad_at({{ stage }} * STAGE_QUADS + load_quad_index);
$$   for load in range(tile.src_loads)
            next_src_{{ load }} = fetch_quad(window_{{ load }}, quad);
$$   endfor
$$   for load in range(tile.weight_loads)
            if item_{{ load }} < STAGE_WEIGHTS {
                next_weights_{{ load }} = weights[own_weights + ({{ stage }} * DEPTH + {{ load * tile.threads // (tile.columns // 4) }}u) * TERM_STRIDE];
            }
$$   endfor
$$ endmacro

$$ macro read(term)
$$   for bundle in range(tile.thread_rows // 4)
        let values_{{ term }}_{{ bundle }} = src_stage[{{ term % 4 }}][{{ term // 4 }}][down + {{ bundle * tile.threads_down }}u];
$$   endfor
$$   for column in range(tile.thread_quads)
        let weight_{{ term }}_{{ column }} = weight_stage[{{ (term * tile.thread_quads + column) // tile.threads_down }}][{{ (term * tile.thread_quads + column) % tile.threads_down }}][across];
$$   endfor
$$ endmacro

// Where in the tile a thread has one of its rows.
fn row_of(down: u32, row: u32) -> u32 {
    return (down + row / 4u * THREADS_DOWN) * 4u + row % 4u;
}

{{ entry_point(tile.threads, "invocation") }} {
{{ own_workgroup() }}
    let tile_position = workgroup / COLUMN_TILES * {{ tile.rows }}u;
    let tile_quad = workgroup % COLUMN_TILES * TILE_QUADS;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    // The remainder changes nothing, but tells the compiler which range checks it can drop.
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads.
    let load_quad_index = thread % STAGE_QUADS;
    let load_row = thread / STAGE_QUADS;
    let own_weights = thread / TILE_QUADS * TERM_STRIDE + tile_quad + thread % TILE_QUADS;
$$ for load in range(tile.src_loads)
    let window_{{ load }} = window_at(tile_position + load_row + {{ load * tile.rows_per_load }}u, group);
    var next_src_{{ load }}: Fetched;
$$ endfor
$$ for load in range(tile.weight_loads)
    let item_{{ load }} = thread + {{ load * tile.threads }}u;
    var next_weights_{{ load }}: Lanes;
$$ endfor

    // What it multiplies. Threads 0 and 1 share their weights, and 0 and 2 their positions:
    // NVIDIA's GPUs merge such reads of workgroup memory.
    let across = thread / 2u % THREADS_ACROSS;
    let down = thread / (2u * THREADS_ACROSS) * 2u + thread % 2u;
{{ declare_sums(tile.thread_rows, tile.thread_quads) }}
    {
{{ fetch("0u") }}
    }
$$ call in_short_sums(tile.thread_rows, tile.thread_quads, "STAGES", tile.depth)
$$ for load in range(tile.src_loads)
        let loaded_{{ load }} = lanes_of_quad(next_src_{{ load }});
$$   for lane in range(4)
        src_stage[{{ lane }}][load_quad_index][load_row / 4u + {{ load * tile.rows_per_load // 4 }}u][load_row % 4u] = loaded_{{ load }}[{{ lane }}];
$$   endfor
$$ endfor
$$ for load in range(tile.weight_loads)
        if item_{{ load }} < STAGE_WEIGHTS {
            weight_stage[{{ load }}][thread / THREADS_ACROSS][thread % THREADS_ACROSS] = next_weights_{{ load }};
        }
$$ endfor
        workgroupBarrier();

$$   call(term) through_stage(stages, fetch, tile.depth, read)
{% call(row) add_products(tile.thread_rows, tile.thread_quads, "weight_%d_" % term) %}values_{{ term }}_{{ row // 4 }}[{{ row % 4 }}]{% endcall %}
$$   endcall
$$ endcall

    let first_quad = tile_quad - group * PACKED_QUADS + across;
{{ finish_sums(tile.thread_rows, tile.thread_quads, tile.threads_across, "output_at(tile_position + row_of(down, %du), columns)") }}
}
