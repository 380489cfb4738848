// Convolution for many narrow groups, which is bound by memory.
//
// Layout:  see piece.wgsl, but that the columns of all groups count as those of one.
// Threads: each computes one quad of columns for a strip (see strip.wgsl). Neighbours take
//          neighbouring quads, so that their loads and stores are consecutive.
// Needs:   vector loads only where each column has a channel of its own, or a quad has one group.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_product, packed_dot, is_long, in_short_sums, finish_sums with context
$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/src.wgsl"
$$ include "conv/parts/epilogue.wgsl"
$$ include "conv/parts/strip.wgsl"

// A vector of src holds four channels of one group, or one channel for each column.
$$ set lanes_per_load = 4 if src_width == 4 and lanes > 1 else 1
$$ set sources = range(4 if src_width == 1 and group_columns % 4 else 1)
// A word of four bytes need not be unpacked: its dot product with one weight, moved to the byte
// of its column, picks the channel out. What the zero point adds is taken off at the end.
$$ set picks_bytes = arithmetic == "integer" and src_width == 4 and lanes == 1 and not has_weights_zero
const LOADS = LANES / {{ lanes_per_load }}u;

@group(0) @binding({{ slot() }}) var<storage, read> weights: array<Lanes>;

$$ if picks_bytes
fn picked_products(word: u32, weight: vec4i) -> vec4i {
    let moved = (bitcast<vec4u>(weight) & vec4u(0xff)) << vec4u(0, 8, 16, 24);
    return vec4i({% for lane in "xyzw" %}i32({{ packed_dot }}(word, moved.{{ lane }})), {% endfor %});
}
$$ endif

{{ entry_point(tile.threads) }} {
$$ if src_is_planar
    let quad = workgroup_index(id, grid) % PACKED_QUADS;
    let strip = strip_at(workgroup_index(id, grid) / PACKED_QUADS * {{ tile.threads }}u + thread);
$$ else
    let index = workgroup_index(id, grid) * {{ tile.threads }}u + thread;
    let quad = index % PACKED_QUADS;
    let strip = strip_at(index / PACKED_QUADS);
$$ endif
    if strip.position >= params.positions {
        return;
    }
    // Where in a pixel each column's group starts.
$$ if src_width == 4 and lanes == 1
    let groups = vec4u(quad);
$$ else
    let columns = min(4u * quad + vec4u(0, 1, 2, 3), vec4u(COLUMNS - 1u));
    let groups = columns / {{ group_columns }}u * params.src_group_stride;
$$ endif

{{ declare_sums(tile.thread_rows, 1) }}
$$ if picks_bytes
    var weight_sum = vec4i();
$$ endif
$$ set steps = kernel[0] * kernel[2] * lanes // lanes_per_load
$$ macro add_step()
        let load = step % LOADS;
        let tap = vec3u(step / LOADS / KERNEL.z, 0u, step / LOADS % KERNEL.z);
        let top = strip.corner + tap * DILATION;
        let is_inside = all(top.xz < params.src_size.xz);
        let starts = strip.image + dot(top, params.src_strides) + groups + load * load_stride();

$$ for row in tile.input_rows(kernel, stride, dilation)
        let at_{{ row }} = starts + {{ row }}u * params.src_strides.y;
$$   for source in sources
        var raw_{{ row }}_{{ source }} = src_padding();
$$   endfor
        if is_inside && top.y + {{ row }}u < params.src_size.y {
$$   for source in sources
            raw_{{ row }}_{{ source }} = fetch_src(at_{{ row }}[{{ source }}]);
$$   endfor
        }
$$ endfor
$$ for row in tile.input_rows(kernel, stride, dilation) if not picks_bytes
        let pixel_{{ row }} = Lanes({% for source in sources %}lanes_of(raw_{{ row }}_{{ source }}, at_{{ row }}[{{ source }}]), {% endfor %});
$$ endfor

$$ for tap_y, lane in product(range(kernel[1]), range(lanes_per_load))
        {
            let term = ((tap.x * KERNEL.y + {{ tap_y }}u) * KERNEL.z + tap.z) * LANES + load * {{ lanes_per_load }}u + {{ lane }}u;
            let weight = weights[term * PACKED_QUADS + quad]{{ " - bitcast<i32>(params.weights_zero)" if has_weights_zero }};
$$   for output in range(tile.thread_rows)
$$     set row = tile.input_row(output, tap_y, stride, dilation)
$$     if picks_bytes
            sum_{{ output }}_0 += picked_products(raw_{{ row }}_0, weight);
$$     else
{{ add_product(output, 0, "pixel_%d" % row ~ ("[%d]" % lane if lanes_per_load == 4 else ""), "weight") -}}
$$     endif
$$   endfor
$$   if picks_bytes
            weight_sum += weight;
$$   endif
        }
$$ endfor
$$ endmacro
$$ if steps <= 3 and not is_long
$$   for step in range(steps)
    {
        let step = {{ step }}u;
{{ add_step() }}
    }
$$   endfor
$$ else
{% call in_short_sums(tile.thread_rows, 1, "%du" % steps, kernel[1] * lanes_per_load) %}{{ add_step() }}{% endcall %}
$$ endif

    let group = 0u;
    let first_quad = quad;
{{ finish_sums(tile.thread_rows, 1, 1, "output_of(strip, %du, columns)", " - weight_sum * bitcast<i32>(params.src_zero)" if picks_bytes else "") }}
}
