// Turns a piece's src into values at the points. See blocks.wgsl.

$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/src.wgsl"
$$ include "conv/winograd/blocks.wgsl"
$$ from "conv/winograd/points.wgsl" import declare_at_points
{{ declare_at_points("vec4f") }}

const QUADS = (LANES + 3u) / 4u;

@group(0) @binding({{ slot() }}) var<storage, read_write> values: array<vec4f>;

// Lanes past the last are zero.
fn pixel_at(image: u32, at: vec3u, quad: u32) -> vec4f {
    let index = params.src_base + image * params.src_image_stride + dot(at, params.src_strides);
    let is_inside = all(at < params.src_size);
    var pixel = vec4f();
    if is_inside {
$$ if src_width == 4
        pixel = lanes_of(fetch_src(index + quad), 0u);
$$ else
        let lanes = 4u * quad + vec4u(0, 1, 2, 3);
        let own = index + min(lanes, vec4u(LANES - 1u)) / {{ src_width }}u * load_stride();
        let loaded = vec4f({% for lane in "xyzw"[::src_width] %}lanes_of(fetch_src(own.{{ lane }}), own.{{ lane }}), {% endfor %});
        pixel = select(pixel, loaded, lanes < vec4u(LANES));
$$ endif
    }
$$ if prologue is not none
    // Apart from the load, so that all of a block's wait for memory together.
    pixel = bitcast<vec4f>(select(vec4u(), bitcast<vec4u>(prepared(pixel, image, quad)), is_inside));
$$ endif
    return pixel;
}

$$ if is_deep
// The six threads of a block's quad trade their planes of a column for its rows.
const RUN = {{ threads // 6 }}u;
var<workgroup> traded: array<array<array<vec4f, RUN>, 6>, 6>;

$$ endif
{{ entry_point(threads) }} {
$$ if is_deep
    let index = workgroup_index(id, grid) * RUN + thread % RUN;
    let plane = thread / RUN % 6u;
    let block = block_at(index / QUADS, params.dst_size);
    // A thread past the last block must still meet the barriers.
    let is_needed = exists(block.image);
    let image = select(0u, block.image, is_needed);
    let corner = block.corner + params.origin + vec3u(plane * DILATION.x, 0u, 0u);
$$ else
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let block = block_at(index / QUADS, vec3u(params.src_size.x, params.dst_size.yz));
    if !exists(block.image) {
        return;
    }
    let image = block.image;
    let corner = block.corner + vec3u(0u, params.origin.yz);
$$ endif
    let quad = index % QUADS;
$$ for row in range(6)
    let row_{{ row }} = at_points(
$$   for column in range(6)
        pixel_at(image, corner + vec3u(0, {{ row }}, {{ column }}) * DILATION, quad),
$$   endfor
    );
$$ endfor
    let first = index / QUADS * POINTS * QUADS + quad;
$$ for column in range(6)
    let column_{{ column }} = at_points({% for row in range(6) %}row_{{ row }}[{{ column }}], {% endfor %});
$$   if is_deep
$$     for row in range(6)
    traded[plane][{{ row }}][thread % RUN] = column_{{ column }}[{{ row }}];
$$     endfor
    workgroupBarrier();
    let deep_{{ column }} = at_points({% for other in range(6) %}traded[{{ other }}][plane][thread % RUN], {% endfor %});
    workgroupBarrier();
    if is_needed {
$$     for point in range(6)
        values[first + ({{ 36 * point + 6 * column }}u + plane) * QUADS] = deep_{{ column }}[{{ point }}];
$$     endfor
    }
$$   else
$$     for row in range(6)
    values[first + {{ 6 * column + row }}u * QUADS] = column_{{ column }}[{{ row }}];
$$     endfor
$$   endif
$$ endfor
}
