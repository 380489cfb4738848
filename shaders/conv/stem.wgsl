// Convolution from few channels to many, as in a network's first layer, for GPUs. All the src that
// a workgroup needs is staged at once, so no tap has an address or padding to work out.
//
// Layout:  see piece.wgsl. Weights are padded to whole tiles of columns.
// Threads: a workgroup computes a box of one plane for one tile of columns, and a thread one quad
//          of some outputs down the height.
// Needs:   the box is even in width, and a thread's rows are whole bundles.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_products, in_short_sums, finish_sums with context
$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/src.wgsl"
$$ include "conv/parts/epilogue.wgsl"
$$ include "conv/parts/column_tiles.wgsl"
$$ include "conv/parts/box.wgsl"

$$ set stem = tile.stem(kernel, stride, dilation, lanes)
const ROW_TERMS = KERNEL.z * LANES;
const BUNDLES_DOWN = {{ stem.bundles_down }}u;
const LINE = {{ stem.width }}u * LANES;
const BUNDLES = {{ stem.bundles }}u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

// [plane][bundle down][pixel across][lane]. As in gemm.wgsl, a bundle is one lane of four rows.
var<workgroup> src_stage: array<Lanes, BUNDLES>;
$$ if stem.stages_weights
var<workgroup> weight_stage: array<Lanes, TERMS * TILE_QUADS>;
$$ endif

fn output_below(box: Box, top: vec2u, row: u32, columns: Columns) -> Output {
    return output_at(position_in(box, top + vec2u(row, 0u)), columns);
}

{{ entry_point(tile.threads, "invocation") }} {
{{ own_workgroup() }}
    let tile_quad = workgroup % COLUMN_TILES * TILE_QUADS;
    let group = workgroup % COLUMN_TILES / GROUP_TILES;
    let box = box_at(workgroup / COLUMN_TILES, group);
    let thread = invocation % {{ tile.threads }}u;

    // All loads come before any store, so that they wait for memory together.
$$ set loads = range(0, stem.bundles, tile.threads * src_width)
$$ for load in loads
    let item_{{ load }} = {{ load }}u + thread * {{ src_width }}u;
    let at_{{ load }} = box.window + vec3u(item_{{ load }} / LINE / BUNDLES_DOWN * DILATION.x, item_{{ load }} / LINE % BUNDLES_DOWN * 4u, item_{{ load }} % LINE / LANES);
    let index_{{ load }} = box.image + dot(at_{{ load }}, params.src_strides) + item_{{ load }} % LANES / {{ src_width }}u * load_stride();
$$   for row in range(4)
    var raw_{{ load }}_{{ row }} = src_padding();
    if item_{{ load }} < BUNDLES && all(at_{{ load }} + vec3u(0, {{ row }}, 0) < params.src_size) {
        raw_{{ load }}_{{ row }} = fetch_src(index_{{ load }} + {{ row }}u * params.src_strides.y);
    }
$$   endfor
$$ endfor
$$ for load in range(0, terms * tile.columns // 4, tile.threads) if stem.stages_weights
    if thread + {{ load }}u < TERMS * TILE_QUADS {
        weight_stage[thread + {{ load }}u] = weights[(thread + {{ load }}u) / TILE_QUADS * TERM_STRIDE + tile_quad + thread % TILE_QUADS];
    }
$$ endfor
$$ for load in loads
    if item_{{ load }} < BUNDLES {
$$   for row in range(4)
        let row_{{ row }} = lanes_of(raw_{{ load }}_{{ row }}, index_{{ load }} + {{ row }}u * params.src_strides.y);
$$   endfor
$$   for lane in range(src_width)
        src_stage[item_{{ load }} + {{ lane }}u] = Lanes({% for row in range(4) %}row_{{ row }}{{ "[%d]" % lane if src_width == 4 }}, {% endfor %});
$$   endfor
    }
$$ endfor
    workgroupBarrier();

    // What this thread multiplies, paired as in gemm.wgsl.
    let across = thread / 2u % TILE_QUADS;
    let strip = thread / (2u * TILE_QUADS) * 2u + thread % 2u;
    let top = vec2u(strip / BOX.y * {{ tile.thread_rows }}u, strip % BOX.y);
{{ declare_sums(tile.thread_rows, 1) }}
$$ call in_short_sums(tile.thread_rows, 1, "%du" % (terms // kernel[1] // stem.unrolled), kernel[1] * stem.unrolled)
$$   for turn in range(stem.unrolled)
        {
            let plane = (step * {{ stem.unrolled }}u + {{ turn }}u) / ROW_TERMS;
            let term = (step * {{ stem.unrolled }}u + {{ turn }}u) % ROW_TERMS;
            let own_src = (plane * BUNDLES_DOWN + top.x / 4u * STRIDE.y) * LINE + (top.y * STRIDE.z + term / LANES * DILATION.z) * LANES + term % LANES;
            let first_term = plane * KERNEL.y * ROW_TERMS + term;
$$     for bundle in range(stem.thread_bundles)
            let values_{{ bundle }} = src_stage[own_src + {{ bundle }}u * LINE];
$$     endfor
$$     for tap in range(kernel[1])
$$       if stem.stages_weights
            let weight_{{ tap }}_0 = weight_stage[(first_term + {{ tap }}u * ROW_TERMS) * TILE_QUADS + across];
$$       else
            let weight_{{ tap }}_0 = weights[first_term * TERM_STRIDE + tile_quad + across + {{ tap }}u * ROW_TERMS * TERM_STRIDE];
$$       endif
{% call(output) add_products(tile.thread_rows, 1, "weight_%d_" % tap) %}values_{{ (output * stride[1] + tap * dilation[1]) // 4 }}[{{ (output * stride[1] + tap * dilation[1]) % 4 }}]{% endcall %}
$$     endfor
        }
$$   endfor
$$ endcall

    let first_quad = tile_quad - group * PACKED_QUADS + across;
{{ finish_sums(tile.thread_rows, 1, 1, "output_below(box, top, %du, columns)") }}
}
