// Convolution for few channels, where a matrix tile would be mostly padding.
//
// Layout:  see piece.wgsl. The weights are few enough for a uniform buffer.
// Threads: each computes every column of a strip (see strip.wgsl), and loads each of its rows once.
// Needs:   one group, and kernel height × lanes × columns small enough to unroll.

$$ from "conv/parts/multiply.wgsl" import declare_sums, add_product, in_short_sums, result with context
$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/src.wgsl"
$$ include "conv/parts/epilogue.wgsl"
$$ include "conv/parts/strip.wgsl"

$$ set quads = packed_columns // 4
$$ set loads = range(lanes // src_width)
$$ set rows = tile.input_rows(kernel, stride, dilation)
alias TapWeights = array<Lanes, LANES * PACKED_QUADS>;
@group(0) @binding({{ slot() }}) var<uniform> weights: array<array<array<TapWeights, KERNEL.z>, KERNEL.y>, KERNEL.x>;

$$ macro fetch_row(row)
$$   for load in loads
            raw_{{ row }}_{{ load }} = fetch_src(start_{{ row }} + {{ load }}u * load_stride());
$$   endfor
$$ endmacro

{{ entry_point(tile.threads) }} {
    let strip = strip_at(workgroup_index(id, grid) * {{ tile.threads }}u + thread);
    if strip.position >= params.positions {
        return;
    }
{{ declare_sums(tile.thread_rows, quads) }}
$$ call in_short_sums(tile.thread_rows, quads, "KERNEL.x * KERNEL.z", kernel[1] * lanes)
        let tap_z = step / KERNEL.z;
        let tap_x = step % KERNEL.z;
        let top = strip.corner + vec3u(tap_z, 0u, tap_x) * DILATION;
        let start = strip.image + dot(top, params.src_strides);

        // Load the column of pixels that the strip's windows cover.
$$ for row in rows
        let start_{{ row }} = start + {{ row }}u * params.src_strides.y;
$$   for load in loads
        var raw_{{ row }}_{{ load }} = src_padding();
$$   endfor
$$ endfor
        // Most columns meet no padding, and a test for each row would cost them an eighth more.
        if all(top < params.src_size) && params.src_size.y - top.y > {{ rows[-1] }}u {
$$ for row in rows
{{ fetch_row(row) -}}
$$ endfor
        } else if all(top.xz < params.src_size.xz) {
$$ for row in rows
            if top.y + {{ row }}u < params.src_size.y {
{{ fetch_row(row) -}}
            }
$$ endfor
        }
$$ for row, load in product(rows, loads)
        let pixel_{{ row }}_{{ load }} = lanes_of(raw_{{ row }}_{{ load }}, start_{{ row }} + {{ load }}u * load_stride());
$$ endfor

        // Use each weight for the whole strip.
$$ for tap_y, lane in product(range(kernel[1]), range(lanes))
$$   set part = "%d[%d]" % (lane // 4, lane % 4) if src_width == 4 else lane
$$   for quad in range(quads)
        {
            let weight = weights[tap_z][{{ tap_y }}][tap_x][{{ lane * quads + quad }}];
$$     for output in range(tile.thread_rows)
{{ add_product(output, quad, "pixel_%d_%s" % (tile.input_row(output, tap_y, stride, dilation), part), "weight") -}}
$$     endfor
        }
$$   endfor
$$ endfor
$$ endcall

$$ for quad in range(quads)
    let columns_{{ quad }} = columns_at(0u, {{ quad }}u);
$$ endfor
$$ for output, quad in product(range(tile.thread_rows), range(quads))
    finish(output_of(strip, {{ output }}u, columns_{{ quad }}), columns_{{ quad }}, {{ result(output, quad, quads) }});
$$ endfor
}
