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

fn output_in(block: Block, offset: vec3u, columns: Columns) -> Output {
    let size = params.dst_size;
    let at = block.corner + offset * DILATION;
    let position = ((block.image * size.x + at.x) * size.y + at.y) * size.z + at.z;
    return output_at(select(params.positions, position, all(at < size)), columns);
}

@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
$$ if team
    // A workgroup has a run of quads, in one part of one image.
    let workgroup = workgroup_index(id, grid);
    let blocks = params.dst_size.x * blocks_in_plane().x * blocks_in_plane().y;
    let parts = (blocks + TEAM - 1u) / TEAM;
    let part = workgroup / (QUADS / RUN) % parts;
    let image = workgroup / (QUADS / RUN) / parts;
    let wanted = part * TEAM + member_of(thread);
    let number = image * blocks + min(wanted, blocks - 1u);
    let quad = workgroup % (QUADS / RUN) * RUN + team_of(thread);
    if !exists(image) {
        return;
    }
    var block = block_at(number, params.dst_size.x);
    // A thread past the last block must still meet the barriers, but has no output.
    block.corner.x = select(params.dst_size.x, block.corner.x, wanted < blocks);
$$ else
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    let number = index / QUADS;
    let quad = index % QUADS;
    let block = block_at(number, params.dst_size.x);
    if !exists(block.image) {
        return;
    }
$$ endif
    let first = number * 36u * QUADS + quad;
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
    let output_{{ row }}_{{ column }} = output_in(block, vec3u(0, {{ row }}, {{ column }}), columns);
$$   endfor
$$   for column in range(4)
    finish(output_{{ row }}_{{ column }}, columns, row_{{ row }}[{{ column }}]);
$$   endfor
$$ endfor
$$ if team
    store_moments(thread, image, part, columns);
$$ endif
}
