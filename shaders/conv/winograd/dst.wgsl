// Turns the products at the points into a piece's outputs. See blocks.wgsl.

$$ include "conv/piece.wgsl"
$$ include "conv/epilogue.wgsl"
$$ include "conv/winograd/blocks.wgsl"

const QUADS = (COLUMNS + 3u) / 4u;

@group(0) @binding({{ slot() }}) var<storage, read> products: array<vec4f>;

fn from_points(a: vec4f, b: vec4f, c: vec4f, d: vec4f, e: vec4f, f: vec4f) -> array<vec4f, 4> {
    let even = array(b + c, d + e);
    let odd = array(b - c, d - e);
    return array(
        a + even[0] + even[1],
        odd[0] + 2.0 * odd[1],
        even[0] + 4.0 * even[1],
        odd[0] + 8.0 * odd[1] + f,
    );
}

fn finish_at(at: vec3u, image: u32, columns: Columns, sums: vec4f) {
    let size = params.dst_size;
    if all(at < size) {
        finish(((image * size.x + at.x) * size.y + at.y) * size.z + at.z, columns, sums);
    }
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let quad = index % QUADS;
    let block = block_at(index / QUADS, params.dst_size.x);
    if !exists(block) {
        return;
    }
    let first = index / QUADS * 36u * QUADS + quad;
$$ for column in range(6)
    let column_{{ column }} = from_points(
$$   for row in range(6)
        products[first + {{ 6 * row + column }}u * QUADS],
$$   endfor
    );
$$ endfor
    let columns = columns_at(0u, quad);
$$ for row in range(4)
    let row_{{ row }} = from_points({% for column in range(6) %}column_{{ column }}[{{ row }}], {% endfor %});
$$   for column in range(4)
    finish_at(block.corner + vec3u(0, {{ row }}, {{ column }}) * DILATION, block.image, columns, row_{{ row }}[{{ column }}]);
$$   endfor
$$ endfor
}
