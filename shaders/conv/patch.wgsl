// Convolution as a tiled matrix product that loads an input row once for all the taps down the
// kernel's height, for GPUs. A stage may have any number of channels, so it suits stems too.
//
// Layout:  see piece.wgsl. Weights are padded to whole tiles of columns.
// Threads: a workgroup computes a few strips (see strip.wgsl) for one tile of columns, and a thread
//          a few quads of one strip. A stage is one column of taps and a chunk of lanes. As in
//          gemm.wgsl, the next one is fetched into registers while this one is multiplied.
// Needs:   threads across is a multiple of the quads in a chunk; the strips are even in number.

$$ from "conv/multiply.wgsl" import declare_sums, add_products, in_short_sums, finish_sums with context
$$ include "conv/piece.wgsl"
$$ include "conv/src.wgsl"
$$ include "conv/epilogue.wgsl"
$$ include "conv/strip.wgsl"

$$ set patch = tile.patch(kernel, stride, dilation, lanes)
$$ set quad_lanes = [patch.lanes, 4] | min
const STRIPS = {{ tile.strips }}u;
const THREADS_ACROSS = {{ tile.threads_across }}u;
const TILE_QUADS = {{ tile.columns // 4 }}u;
const GROUP_TILES = PACKED_QUADS / TILE_QUADS;
const COLUMN_TILES = GROUPS * GROUP_TILES;
const TERM_STRIDE = GROUPS * PACKED_QUADS;
const CHUNK = {{ patch.lanes }}u;
const CHUNK_QUADS = {{ patch.quads }}u;
const CHUNKS = LANES / CHUNK;
const STAGES = KERNEL.x * KERNEL.z * CHUNKS;
const STAGE_WEIGHTS = {{ patch.weight_vectors }}u;
const ROWS = {{ patch.rows }}u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

// [lane][quad of lanes][bundle and strip]. As in gemm.wgsl, a bundle is one lane of four rows.
var<workgroup> src_stage: array<array<array<Lanes, {{ patch.padded_bundles }}>, CHUNK_QUADS>, {{ quad_lanes }}>;
// [tap, lane and quad of a thread][thread across]
var<workgroup> weight_stage: array<array<Lanes, THREADS_ACROSS>, STAGE_WEIGHTS / THREADS_ACROSS>;

$$ set parts = range(quad_lanes // src_width)
$$ macro fetch(stage)
            let tap = vec3u({{ stage }} / CHUNKS / KERNEL.z, 0u, {{ stage }} / CHUNKS % KERNEL.z);
            let first_lane = {{ stage }} % CHUNKS * CHUNK;
            let is_inside = all((loaded.corner + tap * DILATION).xz < params.src_size.xz);
            src_index = src_start + dot(tap * DILATION, params.src_strides) + first_lane / {{ src_width }}u * load_stride();
$$   for load in range(patch.src_loads)
$$     for part in parts
            next_src_{{ load }}_{{ part }} = src_padding();
$$     endfor
            if is_inside && has_row_{{ load }} {
$$     for part in parts
                next_src_{{ load }}_{{ part }} = fetch_src(src_index + offset_{{ load }}_{{ part }});
$$     endfor
            }
$$   endfor
            let first_weight = ((tap.x * KERNEL.y * KERNEL.z + tap.z) * LANES + first_lane) * TERM_STRIDE + tile_quad;
$$   for load in range(patch.weight_loads)
            if item_{{ load }} < STAGE_WEIGHTS {
                let term = item_{{ load }} / TILE_QUADS / CHUNK * KERNEL.z * LANES + item_{{ load }} / TILE_QUADS % CHUNK;
                next_weights_{{ load }} = weights[first_weight + term * TERM_STRIDE + item_{{ load }} % TILE_QUADS];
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
    let first_strip = workgroup / COLUMN_TILES * STRIPS;
    let tile_quad = workgroup % COLUMN_TILES * TILE_QUADS;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads: one quad of lanes, in every few bundles of one strip.
    let load_quad = thread % CHUNK_QUADS;
    let load_pixel = thread / CHUNK_QUADS;
    let loaded = strip_at(first_strip + load_pixel % STRIPS);
    let src_start = loaded.image + group * params.src_group_stride + dot(loaded.corner, params.src_strides);
    var src_index: u32;
$$ for load in range(patch.src_loads)
    let row_{{ load }} = (load_pixel / STRIPS + {{ load // 4 * patch.bundles_per_load }}u) * 4u + {{ load % 4 }}u;
    let has_row_{{ load }} = row_{{ load }} < ROWS && loaded.position < params.positions
        && loaded.corner.y + row_{{ load }} * DILATION.y < params.src_size.y;
$$   for part in parts
    let offset_{{ load }}_{{ part }} = row_{{ load }} * DILATION.y * params.src_strides.y
        + min(4u * load_quad + {{ part }}u, CHUNK - 1u) / {{ src_width }}u * load_stride();
    var next_src_{{ load }}_{{ part }}: src_raw;
$$   endfor
$$ endfor
$$ for load in range(patch.weight_loads)
    let item_{{ load }} = thread + {{ load * tile.threads }}u;
    var next_weights_{{ load }}: Lanes;
$$ endfor

    // What it multiplies, paired as in gemm.wgsl.
    let across = thread / 2u % THREADS_ACROSS;
    let down = thread / (2u * THREADS_ACROSS) * 2u + thread % 2u;
{{ declare_sums(tile.thread_rows, tile.thread_quads) }}
    {
        let first = 0u;
{{ fetch("first") }}
    }
$$ call in_short_sums(tile.thread_rows, tile.thread_quads, "STAGES", kernel[1] * patch.lanes)
$$ for load in range(patch.src_loads)
        let loaded_{{ load }} = Lanes(
$$   for part in parts
            lanes_of(next_src_{{ load }}_{{ part }}, src_index + offset_{{ load }}_{{ part }}),
$$   endfor
            {{ "Lane(0), " * (4 - parts | length * src_width) }}
        );
$$ endfor
$$ for loads in range(patch.src_loads) | batch(4)
$$   set bundle = "load_pixel + %du * STRIPS" % (loop.index0 * patch.bundles_per_load)
        if row_{{ loads[0] }} < ROWS {
$$   for lane in range(quad_lanes)
            src_stage[{{ lane }}][load_quad][{{ bundle }}] = Lanes({% for load in loads %}loaded_{{ load }}[{{ lane }}], {% endfor %});
$$   endfor
        }
$$ endfor
$$ for load in range(patch.weight_loads)
        if item_{{ load }} < STAGE_WEIGHTS {
            weight_stage[item_{{ load }} / THREADS_ACROSS][item_{{ load }} % THREADS_ACROSS] = next_weights_{{ load }};
        }
$$ endfor
        workgroupBarrier();

        if step + 1u < STAGES {
{{ fetch("(step + 1u)") }}
        }
$$ for lane in range(patch.lanes)
        {
$$   for bundle in range(patch.bundles)
        let values_{{ bundle }} = src_stage[{{ lane % 4 }}][{{ lane // 4 }}][down + {{ bundle * tile.strips }}u];
$$   endfor
$$   for tap in range(kernel[1])
        {
$$     for column in range(tile.thread_quads)
            let weight_{{ column }} = weight_stage[{{ (tap * patch.lanes + lane) * tile.thread_quads + column }}][across];
$$     endfor
{% call(output) add_products(tile.thread_rows, tile.thread_quads) %}values_{{ (output * patch.step + tap) // 4 }}[{{ (output * patch.step + tap) % 4 }}]{% endcall %}
        }
$$   endfor
        }
$$ endfor
        workgroupBarrier();
$$ endcall

    let strip = strip_at(first_strip + down);
    let first_quad = tile_quad - group * PACKED_QUADS + across;
{{ finish_sums(tile.thread_rows, tile.thread_quads, tile.threads_across, "output_of(strip, %du, columns)") }}
}
