// Convolution for few channels, where a matrix tile would be mostly padding.
//
// Layout:  see piece.wgsl. The weights are few enough for a uniform buffer.
// Threads: neighbours run along the width. Each computes every column of a strip of outputs down
//          the height, spaced so that their windows share input rows, and loads each row once.
// Needs:   kernel height × channels × columns small enough to unroll.

$$ from "conv/multiply.wgsl" import declare_sums, bank_sums, result with context
$$ include "conv/piece.wgsl"
$$ include "conv/epilogue.wgsl"

$$ set quads = (columns + 3) // 4
$$ set spacing = tile.spacing(stride, dilation)
$$ set input_rows = tile.input_rows(kernel, stride, dilation)
const SPACING = {{ spacing }}u;
const BAND_ROWS = SPACING * {{ tile.thread_rows }}u;

alias TapWeights = array<vec4f, {{ channels * quads }}>;
@group(0) @binding({{ slot() }}) var<uniform> weights: array<array<array<TapWeights, KERNEL.z>, KERNEL.y>, KERNEL.x>;

@compute @workgroup_size({{ tile.threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    // SPACING strips interleave to fill a band of rows.
    let size = params.dst_size;
    let strips_down = size.y / BAND_ROWS * SPACING + min(size.y % BAND_ROWS, SPACING);
    let index = workgroup_index(id, grid) * {{ tile.threads }}u + thread;
    let line = index / size.z;
    let plane = line / strips_down;
    let strip = line % strips_down;
    let at = vec3u(plane % size.x, strip / SPACING * BAND_ROWS + strip % SPACING, index % size.z);
    let first_position = (plane * size.y + at.y) * size.z + at.z;
    if first_position >= params.positions {
        return;
    }
    let corner = params.origin + at * STRIDE;
    let image = params.src_base + plane / size.x * params.src_image_stride;

{{ declare_sums(tile.thread_rows, quads) }}
    for (var tap_z = 0u; tap_z < KERNEL.x; tap_z++) {
        for (var tap_x = 0u; tap_x < KERNEL.z; tap_x++) {
            let top = corner + vec3u(tap_z, 0u, tap_x) * DILATION;
            let is_inside = all(top.xz < params.src_size.xz);
            let start = image + dot(top, params.src_strides);

            // Load the column of pixels that the strip's windows cover.
$$ for offset in input_rows
$$   for element in range(channels // src_width)
            var pixel_{{ offset }}_{{ element }} = SrcElement();
$$   endfor
            if is_inside && top.y + {{ offset }}u < params.src_size.y {
$$   for element in range(channels // src_width)
                pixel_{{ offset }}_{{ element }} = src[start + {{ offset }}u * params.src_strides.y + {{ element }}u];
$$   endfor
            }
$$ endfor

            // Use each weight for the whole strip.
$$ for tap_y in range(kernel[1])
$$   for channel in range(channels)
$$     set part = (channel // src_width) ~ ("[%d]" % (channel % 4) if src_width == 4 else "")
$$     for quad in range(quads)
            {
                let weight = weights[tap_z][{{ tap_y }}][tap_x][{{ channel * quads + quad }}];
$$       for output in range(tile.thread_rows)
                sum_{{ output }}_{{ quad }} += pixel_{{ tile.input_row(output, tap_y, stride, dilation) }}_{{ part }} * weight;
$$       endfor
            }
$$     endfor
$$   endfor
$$ endfor
{{ bank_sums(tile.thread_rows, quads, "tap_z * KERNEL.z + tap_x + 1u", kernel[1] * channels) }}
        }
    }

$$ for output in range(tile.thread_rows)
    if at.y + {{ output }}u * SPACING < size.y {
$$   for quad in range(quads)
        finish(first_position + {{ output }}u * SPACING * size.z, {{ quad }}u, {{ result(output, quad, quads) }});
$$   endfor
    }
$$ endfor
}
