// Convolution as a tiled matrix product that loads an input row once for all the taps down the
// kernel's height, for GPUs. A stage may have any number of terms.
//
// Layout:  see piece.wgsl. Weights are padded to whole tiles of columns.
// Threads: a workgroup computes a few strips (see strip.wgsl) for one tile of columns, and a thread
//          a few quads of one strip. A stage is a chunk of the terms in one row of the kernel,
//          and those below them. As in gemm.wgsl, the next is fetched while this one is multiplied.
// Needs:   the strips are even in number.
//
// With Winograd's F(4, 3) down the strips, the weights have six points in place of three taps, and
// `tap` counts those. A thread transforms the rows that it has read, and holds six sums for every
// four outputs.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_products, through_stage, in_short_sums, finish_sums with context
$$ set walked = (kernel[0], 1, kernel[2])
$$ include "conv/parts/im2col.wgsl"
$$ include "conv/parts/column_tiles.wgsl"
$$ include "conv/parts/strip.wgsl"

$$ set patch = tile.patch(kernel, stride, dilation, lanes, workgroup_room)
$$ set sum_rows = patch.sum_rows
$$ if patch.is_winograd
$$   from "conv/winograd/points.wgsl" import declare_points, declare_at_points, declare_from_points
{{ declare_points() }}
{{ declare_at_points("f32") }}
{{ declare_from_points(4) }}
$$ endif
$$ set quad_terms = [patch.terms, 4] | min
$$ set stages = terms // (patch.weight_rows * patch.terms)
const STRIPS = {{ tile.strips }}u;
const THREADS_ACROSS = {{ tile.threads_across }}u;
const CHUNK = {{ patch.terms }}u;
const CHUNK_QUADS = {{ patch.quads }}u;
const LOADERS = {{ patch.loaders }}u;
const STAGES = {{ stages }}u;
const ROW_TERMS = KERNEL.z * LANES;
const STAGE_WEIGHTS = {{ patch.weight_vectors }}u;
const ROWS = {{ patch.rows }}u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

// [term][quad of terms][bundle and strip]. As in gemm.wgsl, a bundle is one term of four rows.
var<workgroup> src_stage: array<array<array<Lanes, {{ patch.padded_bundles }}>, CHUNK_QUADS>, {{ quad_terms }}>;
// [tap, term and quad of a thread][thread across]
var<workgroup> weight_stage: array<array<Lanes, THREADS_ACROSS>, STAGE_WEIGHTS / THREADS_ACROSS>;

// Moves a window from the first row of src down to another.
fn lowered(window: Window, row: u32, exists: bool) -> Window {
    return Window(window.start + row * params.src_strides.y, select(0u, window.inside, exists && row < params.src_size.y));
}

$$ macro fetch(stage)
            let quad = terms_from({{ stage }} * CHUNK + 4u * load_quad);
$$   for load in range(patch.src_loads)
            next_src_{{ load }} = fetch_quad(window_{{ load }}, quad);
$$   endfor
$$   for load in range(patch.weight_loads)
            if item_{{ load }} < STAGE_WEIGHTS {
                let term = {{ stage }} * CHUNK + item_{{ load }} / TILE_QUADS % CHUNK;
                let plane = {{ stage ~ " * CHUNK" if kernel[2] * lanes % patch.terms == 0 else "term" }} / ROW_TERMS;
                let row = plane * {{ patch.weight_rows - 1 }}u + item_{{ load }} / TILE_QUADS / CHUNK;
                next_weights_{{ load }} = weights[(row * ROW_TERMS + term) * TERM_STRIDE + tile_quad + item_{{ load }} % TILE_QUADS];
            }
$$   endfor
$$ endmacro

$$ macro row_of(term, row)
values_{{ term }}_{{ row // 4 }}[{{ row % 4 }}]
{%- endmacro %}

$$ macro read(turn)
$$   set term, tap = turn // patch.weight_rows, turn % patch.weight_rows
$$   for bundle in range(patch.bundles) if tap == 0
        let values_{{ term }}_{{ bundle }} = src_stage[{{ term % 4 }}][{{ term // 4 }}][down + {{ bundle * tile.strips }}u];
$$   endfor
$$   for column in range(tile.thread_quads)
        let weight_{{ turn }}_{{ column }} = weight_stage[{{ (tap * patch.terms + term) * tile.thread_quads + column }}][across];
$$   endfor
$$ endmacro

{{ entry_point(tile.threads, "invocation") }} {
{{ own_workgroup() }}
    let first_strip = workgroup / COLUMN_TILES * STRIPS;
    let tile_quad = workgroup % COLUMN_TILES * TILE_QUADS;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads: one quad of terms, in every few bundles of one strip.
    let load_quad = thread % LOADERS;
    let load_pixel = thread / LOADERS;
    let loaded = strip_at(first_strip + load_pixel % STRIPS);
    let loads_src = loaded.position < params.positions && load_quad < CHUNK_QUADS;
    let top = window_from(loaded.corner * vec3u(1, 0, 1), loaded.image + group * params.src_group_stride, 0u, loads_src);
$$ for load in range(patch.src_loads)
    let row_{{ load }} = (load_pixel / STRIPS + {{ load // 4 * patch.bundles_per_load }}u) * 4u + {{ load % 4 }}u;
    let window_{{ load }} = lowered(top, loaded.corner.y + row_{{ load }} * DILATION.y, row_{{ load }} < ROWS);
    var next_src_{{ load }}: Fetched;
$$ endfor
$$ for load in range(patch.weight_loads)
    let item_{{ load }} = thread + {{ load * tile.threads }}u;
    var next_weights_{{ load }}: Lanes;
$$ endfor

    // What it multiplies, paired as in gemm.wgsl.
    let across = thread / 2u % THREADS_ACROSS;
    let down = thread / (2u * THREADS_ACROSS) * 2u + thread % 2u;
{{ declare_sums(sum_rows, tile.thread_quads) }}
    {
{{ fetch("0u") }}
    }
$$ call in_short_sums(sum_rows, tile.thread_quads, "STAGES", kernel[1] * patch.terms)
$$ for load in range(patch.src_loads)
        let loaded_{{ load }} = lanes_of_quad(next_src_{{ load }});
$$ endfor
$$ for loads in range(patch.src_loads) | batch(4)
$$   set bundle = "load_pixel + %du * STRIPS" % (loop.index0 * patch.bundles_per_load)
        if row_{{ loads[0] }} < ROWS && load_quad < CHUNK_QUADS {
$$   for lane in range(quad_terms)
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

$$   call(turn) through_stage(stages, fetch, patch.terms * patch.weight_rows, read)
$$     set term, tap = turn // patch.weight_rows, turn % patch.weight_rows
$$     if patch.is_winograd
$$       for block in range(sum_rows // 6)
$$         if tap == 0
        let points_{{ term }}_{{ block }} = at_points({% for row in range(6) %}{{ row_of(term, 4 * block + row) }}, {% endfor %});
$$         endif
$$         for quad in range(tile.thread_quads)
        sum_{{ 6 * block + tap }}_{{ quad }} += points_{{ term }}_{{ block }}[{{ tap }}] * weight_{{ turn }}_{{ quad }};
$$         endfor
$$       endfor
$$     else
{% call(output) add_products(sum_rows, tile.thread_quads, "weight_%d_" % turn) %}{{ row_of(term, output * patch.step + tap) }}{% endcall %}
$$     endif
$$   endcall
$$ endcall

$$ for block, quad in product(range(sum_rows // 6), range(tile.thread_quads)) if patch.is_winograd
    let outputs_{{ block }}_{{ quad }} = from_points({% for point in range(6) %}sum_{{ 6 * block + point }}_{{ quad }}, {% endfor %});
$$   for row in range(4)
    sum_{{ 4 * block + row }}_{{ quad }} = outputs_{{ block }}_{{ quad }}[{{ row }}];
$$   endfor
$$ endfor
    let strip = strip_at(first_strip + down);
    let first_quad = tile_quad - group * PACKED_QUADS + across;
{{ finish_sums(tile.thread_rows, tile.thread_quads, tile.threads_across, "output_of(strip, %du, columns)") }}
}
