// matrices.wgsl for layers with several taps in a plane: a patch of src is staged once for them all.
//
// Layout:  as in matrices.wgsl.
// Threads: a workgroup computes a box of one plane, which is as wide as a matrix has rows, for one
//          tile of columns. A subgroup has some of the box's rows, each as matrices, so a row of src
//          that it has loaded serves all the taps down the kernel's height.
// Needs:   subgroups of the size that the adapter reports.

$$ set shape = tile.shape
$$ from "common/matrices.wgsl" import matrix_entry_point, load_matrix, add_product with context
$$ from "conv/parts/subgroup_sums.wgsl" import declare_sums, finish_sums with context
$$ set walked = (kernel[0], 1, 1)
$$ include "conv/parts/subgroup_tile.wgsl"
$$ include "conv/parts/box.wgsl"

$$ set blocks, patch = tile.blocks, tile.patch(kernel, stride, dilation)
const PATCH = vec2u({{ patch.height }}, {{ patch.width }});
const TAPS = KERNEL.y * KERNEL.z;
const TAP_CHANNELS = LANE_CHANNELS * LANES;
const CHANNEL_STRIDE = COLUMN_TILES * TILE_VECTORS;

// A stage of [pixel across][row and quad of terms] and then [channel][tap and column], and in the
// end each subgroup's sums. A spare vector after each line puts neighbours in different banks.
var<workgroup> shared_vectors: array<vec4u, {{ patch.workgroup_bytes // 16 }}>;
const SRC_STRIDE = {{ patch.src_stride }}u;
const WEIGHT_STRIDE = {{ patch.weight_stride }}u;
const WEIGHTS_START = {{ patch.lines }}u * SRC_STRIDE;

{#- The pixels that one tap reads lie side by side. It is a macro for the reason in common/matrices.wgsl. #}
$$ macro line_of(across)
({{ across }} % {{ stride[2] }}u * {{ patch.lines // stride[2] }}u + {{ across }} / {{ stride[2] }}u)
{%- endmacro %}

$$ macro fetch(stage)
        {
            let quad = quad_at({{ stage }} * STAGE_QUADS + thread % STAGE_QUADS);
$$   for load in range(patch.src_loads)
            next_src_{{ load }} = fetch_quad(window_{{ load }}, quad);
$$   endfor
            let channel = {{ stage }} * STAGE_CHANNELS + own_channel;
            let first = (channel + channel / TAP_CHANNELS * (TAPS - 1u) * TAP_CHANNELS) * CHANNEL_STRIDE + column_tile * TILE_VECTORS;
            let exists = WALKED_TERMS % (4u * STAGE_QUADS) == 0u || channel < LANE_CHANNELS * WALKED_TERMS;
$$   for load in range(patch.weight_loads)
            next_weights_{{ load }} = vec4u();
            if exists && item_{{ load }} < TAPS * TILE_VECTORS {
                next_weights_{{ load }} = weights[first + item_{{ load }} / TILE_VECTORS * TAP_CHANNELS * CHANNEL_STRIDE + item_{{ load }} % TILE_VECTORS];
            }
$$   endfor
        }
$$ endmacro

{{ matrix_entry_point(tile.subgroups) }} {
{{ own_workgroup() }}
    let column_tile = workgroup % COLUMN_TILES;
    let group = column_tile / GROUP_TILES;
    let box = box_at(workgroup / COLUMN_TILES, group);
    let thread = invocation % {{ tile.threads }}u;

    // What this thread loads: one quad of terms in some pixels, and some weights of one channel.
$$ for load in range(patch.src_loads)
    let pixel_{{ load }} = thread / STAGE_QUADS + {{ load * tile.rows_per_load }}u;
    let at_{{ load }} = vec2u(pixel_{{ load }} / PATCH.y, pixel_{{ load }} % PATCH.y);
    let window_{{ load }} = window_from(box.window + vec3u(0u, at_{{ load }}), box.image, box.plane / params.dst_size.x, pixel_{{ load }} < PATCH.x * PATCH.y);
    var next_src_{{ load }}: Fetched;
$$ endfor
    let own_channel = thread / {{ tile.threads_per_channel }}u;
$$ for load in range(patch.weight_loads)
    let item_{{ load }} = thread % {{ tile.threads_per_channel }}u + {{ load * tile.threads_per_channel }}u;
    var next_weights_{{ load }}: vec4u;
$$ endfor

{{ declare_sums() }}
{{ fetch("0u") }}
    // Given a constant count, NVIDIA's compiler unrolls the stages, which takes it seconds.
    for (var stage = 0u; stage < STAGES + params.zero; stage++) {
$$ for load in range(patch.src_loads)
        if pixel_{{ load }} < PATCH.x * PATCH.y {
            shared_vectors[{{ line_of("at_%d.y" % load) }} * SRC_STRIDE + at_{{ load }}.x * STAGE_QUADS + thread % STAGE_QUADS] = bitcast<vec4u>(lanes_of_quad(next_src_{{ load }}));
        }
$$ endfor
$$ for load in range(patch.weight_loads)
        if item_{{ load }} < TAPS * TILE_VECTORS {
            shared_vectors[WEIGHTS_START + own_channel * WEIGHT_STRIDE + item_{{ load }}] = next_weights_{{ load }};
        }
$$ endfor
        workgroupBarrier();

        // The last stage is fetched twice. Behind a test, the loads would be waited for at once.
{{ fetch("min(stage + 1u, STAGES - 1u)") }}
        let lefts = block_row * {{ stride[1] }}u * STAGE_QUADS;
        let rights = WEIGHTS_START + block_quad / LANE_CHANNELS;
$$ for step, across in product(range(blocks.steps), range(kernel[2]))
        {
$$   for tap, column in product(range(kernel[1]), range(blocks.matrices_across))
        let right_{{ tap }}_{{ column }} = {{ load_matrix("Right", "rights + %du * WEIGHT_STRIDE + %du" % (step * shape.depth, ((tap * kernel[2] + across) * tile.columns + column * shape.columns) // shape.per_vector), "WEIGHT_STRIDE") }};
$$   endfor
$$   for row, uses in patch.schedule()
        let left_{{ row }} = {{ load_matrix("Left", "lefts + %s * SRC_STRIDE + %du * STAGE_QUADS + %du" % (line_of(across * dilation[2] ~ "u"), row, step * shape.depth // shape.per_vector), "SRC_STRIDE") }};
$$     for output, tap in uses
$$       for column in range(blocks.matrices_across)
        {{ add_product("sum_%d_%d" % (output, column), "left_%d" % row, "right_%d_%d" % (tap, column)) }}
$$       endfor
$$     endfor
$$   endfor
        }
$$ endfor
        workgroupBarrier();
    }

$$ call(row, down) finish_sums(patch.workgroup_bytes, "params.dst_size.x * boxes_in_plane().x * boxes_in_plane().y")
    position_in(box, vec2u({{ row }}, {{ down }}))
$$ endcall
}
