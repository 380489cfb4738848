// Turns each plane of a piece's src into values at the points. See blocks.wgsl.

$$ include "conv/piece.wgsl"
$$ include "conv/src.wgsl"
$$ include "conv/winograd/blocks.wgsl"

const QUADS = (LANES + 3u) / 4u;

@group(0) @binding({{ slot() }}) var<storage, read_write> values: array<vec4f>;

// Lanes past the last are zero.
fn pixel_at(image: u32, at: vec3u, quad: u32) -> vec4f {
    let index = params.src_base + image * params.src_image_stride + dot(at, params.src_strides);
    var pixel = vec4f();
    if all(at.yz < params.src_size.yz) {
$$ if src_width == 4
        pixel = lanes_of(fetch_src(index + quad), 0u);
$$ else
        let lanes = 4u * quad + vec4u(0, 1, 2, 3);
        let own = index + min(lanes, vec4u(LANES - 1u)) * load_stride();
        let loaded = vec4f({% for lane in "xyzw" %}lanes_of(fetch_src(own.{{ lane }}), own.{{ lane }}), {% endfor %});
        pixel = select(pixel, loaded, lanes < vec4u(LANES));
$$ endif
    }
$$ if prologue
    // Apart from the load, so that all of a block's wait for memory together.
    pixel = bitcast<vec4f>(select(vec4u(), bitcast<vec4u>(prepared(pixel, image, quad)), all(at.yz < params.src_size.yz)));
$$ endif
    return pixel;
}

fn at_points(a: vec4f, b: vec4f, c: vec4f, d: vec4f, e: vec4f, f: vec4f) -> array<vec4f, 6> {
    let even = array(e - 4.0 * c, e - c);
    let odd = array(d - 4.0 * b, 2.0 * (d - b));
    return array(
        4.0 * (a - c) + even[1],
        even[0] + odd[0],
        even[0] - odd[0],
        even[1] + odd[1],
        even[1] - odd[1],
        4.0 * (b - d) + (f - d),
    );
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let quad = index % QUADS;
    let block = block_at(index / QUADS, params.src_size.x);
    if !exists(block.image) {
        return;
    }
    let corner = block.corner + vec3u(0u, params.origin.yz);
$$ for row in range(6)
    let row_{{ row }} = at_points(
$$   for column in range(6)
        pixel_at(block.image, corner + vec3u(0, {{ row }}, {{ column }}) * DILATION, quad),
$$   endfor
    );
$$ endfor
    let first = index / QUADS * 36u * QUADS + quad;
$$ for column in range(6)
    let column_{{ column }} = at_points({% for row in range(6) %}row_{{ row }}[{{ column }}], {% endfor %});
$$   for row in range(6)
    values[first + {{ 6 * row + column }}u * QUADS] = column_{{ column }}[{{ row }}];
$$   endfor
$$ endfor
}
