// Convolution as a tiled matrix product, [position][term] × [term][column], for GPUs.
//
// Layout:  see piece.wgsl. Weights are padded to whole tiles both ways.
// Threads: a workgroup computes one tile of positions and columns. It stages a few terms at a time
//          in workgroup memory, and fetches the next stage into registers while it multiplies.
//          A thread's positions and quads interleave with those of its neighbours.
// Needs:   threads across is a multiple of the quads in a stage; threads down is even.
//
// Workgroup arrays are nested so that most indices are constants: naga clamps all the others.

$$ from "conv/multiply.wgsl" import declare_sums, add_products, bank_sums, finish_sums with context
$$ include "conv/piece.wgsl"
$$ include "conv/src.wgsl"
$$ include "conv/load.wgsl"
$$ include "conv/epilogue.wgsl"

const THREADS_DOWN = {{ tile.threads_down }}u;
const THREADS_ACROSS = {{ tile.threads_across }}u;
const TILE_QUADS = {{ tile.columns // 4 }}u;
const GROUP_TILES = PACKED_QUADS / TILE_QUADS;
const COLUMN_TILES = GROUPS * GROUP_TILES;
const DEPTH = {{ tile.depth }}u;
const STAGE_QUADS = DEPTH / 4u;
const STAGES = (TERMS + DEPTH - 1u) / DEPTH;
const STAGE_WEIGHTS = DEPTH * TILE_QUADS;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

// [load][quad of terms][position]. Spare positions put neighbouring quads in different banks.
var<workgroup> src_stage: array<array<array<Lanes, {{ tile.padded_rows_per_load }}>, STAGE_QUADS>, {{ tile.src_loads }}>;
// [term and quad of a thread][thread across]
var<workgroup> weight_stage: array<array<Lanes, THREADS_ACROSS>, STAGE_WEIGHTS / THREADS_ACROSS>;

$$ macro fetch(stage)
            let quad = quad_at({{ stage }} * STAGE_QUADS + load_quad_index);
$$   for load in range(tile.src_loads)
            next_src_{{ load }} = fetch_quad(window_{{ load }}, quad);
$$   endfor
$$   for load in range(tile.weight_loads)
            if item_{{ load }} < STAGE_WEIGHTS {
                let term = {{ stage }} * DEPTH + item_{{ load }} / TILE_QUADS;
                next_weights_{{ load }} = weights[term * COLUMN_TILES * TILE_QUADS + tile_quad + item_{{ load }} % TILE_QUADS];
            }
$$   endfor
$$ endmacro

@compute @workgroup_size({{ tile.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) invocation: u32,
) {
    let workgroup = workgroup_index(id, grid);
    if workgroup >= params.workgroups {
        return;
    }
    let tile_position = workgroup / COLUMN_TILES * {{ tile.rows }}u;
    let tile_quad = workgroup % COLUMN_TILES * TILE_QUADS;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    // The remainder changes nothing, but tells the compiler which range checks it can drop.
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads.
    let load_quad_index = thread % STAGE_QUADS;
    let load_row = thread / STAGE_QUADS;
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
    for (var stage = 1u; stage <= STAGES; stage++) {
$$ for load in range(tile.src_loads)
        src_stage[{{ load }}][load_quad_index][load_row] = lanes_of_quad(next_src_{{ load }});
$$ endfor
$$ for load in range(tile.weight_loads)
        if item_{{ load }} < STAGE_WEIGHTS {
            weight_stage[item_{{ load }} / THREADS_ACROSS][item_{{ load }} % THREADS_ACROSS] = next_weights_{{ load }};
        }
$$ endfor
        workgroupBarrier();

        if stage < STAGES {
{{ fetch("stage") }}
        }
$$ for quad in range(tile.depth // 4)
        {
$$   for row in range(tile.thread_rows)
$$     set first = row * tile.threads_down
        let value_{{ row }} = src_stage[{{ first // tile.rows_per_load }}][{{ quad }}][down + {{ first % tile.rows_per_load }}u];
$$   endfor
$$   for lane in range(4)
        {
$$     for column in range(tile.thread_quads)
            let weight_{{ column }} = weight_stage[{{ (4 * quad + lane) * tile.thread_quads + column }}][across];
$$     endfor
{{ add_products(tile.thread_rows, tile.thread_quads, lane) }}
        }
$$   endfor
        }
$$ endfor
{{ bank_sums(tile.thread_rows, tile.thread_quads, "stage", tile.depth) }}
        workgroupBarrier();
    }

    let first_position = tile_position + down;
    let first_quad = tile_quad - group * PACKED_QUADS + across;
{{ finish_sums(tile.thread_rows, tile.threads_down, tile.thread_quads, tile.threads_across) }}
}
