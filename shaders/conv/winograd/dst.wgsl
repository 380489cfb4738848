// Turns the products at the points into a piece's outputs. See blocks.wgsl.

$$ include "conv/parts/piece.wgsl"
$$ include "conv/parts/epilogue.wgsl"
$$ include "conv/winograd/blocks.wgsl"
$$ from "conv/winograd/points.wgsl" import declare_from_points
{{ declare_from_points(block[1]) }}

const QUADS = (COLUMNS + 3u) / 4u;

@group(0) @binding({{ slot() }}) var<storage, read> products: array<vec4f>;

fn output_in(block: Block, offset: vec3u, columns: Columns) -> Output {
    let size = params.dst_size;
    let at = block.corner + offset * DILATION;
    let position = ((block.image * size.x + at.x) * size.y + at.y) * size.z + at.z;
    return output_at(select(params.positions, position, all(at < size)), columns);
}

$$ if not team
const RUN = {{ 8 if is_deep else threads }}u;
$$ endif
$$ if is_deep
// The four threads of a block's quad take its points in turn, and trade them for a plane each.
var<workgroup> traded: array<array<vec4f, {{ threads }}>, 4>;
$$ endif

$$ macro fetch(turn)
$$   for point in range(6)
    let fetched_{{ turn }}_{{ point }} = products[first + {{ 36 * point + 4 * turn }}u * QUADS];
$$   endfor
$$ endmacro

{{ entry_point(threads, "invocation") }} {
{{ own_workgroup() }}
    let thread = invocation % {{ threads }}u;
    let plane = thread / RUN % BLOCK.x;
$$ if team
    // A workgroup has a run of quads, in one part of one image.
    let count = blocks_in(params.dst_size);
    let blocks = count.x * count.y * count.z;
    let parts = (blocks * BLOCK.x + TEAM - 1u) / TEAM;
    let part = workgroup / (QUADS / RUN) % parts;
    let image = workgroup / (QUADS / RUN) / parts;
    let wanted = (part * TEAM + member_of(thread)) / BLOCK.x;
    let number = image * blocks + wanted;
    let quad = workgroup % (QUADS / RUN) * RUN + team_of(thread);
    var block = block_at(number, params.dst_size);
    let is_needed = wanted < blocks;
$$ else
    let index = (workgroup * {{ threads }}u + thread) / (RUN * BLOCK.x) * RUN + thread % RUN;
    let number = index / QUADS;
    let quad = index % QUADS;
    var block = block_at(number, params.dst_size);
    let is_needed = exists(block.image);
$$ endif
    // A thread past the last block must still meet the barriers, but has no output.
    block.corner.x = select(params.dst_size.x, block.corner.x + plane * SPACING.x, is_needed);
    let first = (select(0u, number, is_needed) * POINTS + plane) * QUADS + quad;
$$ if is_deep
{{ fetch(0) }}
$$ endif
$$ for point in range(36)
$$   if not is_deep
    let point_{{ point }} = products[first + {{ point }}u * QUADS];
$$   elif point % 4 == 0
$$     set turn = point // 4
    let planes_{{ turn }} = from_points({% for each in range(6) %}fetched_{{ turn }}_{{ each }}, {% endfor %});
{{ fetch(turn + 1) if turn < 8 }}
$$     for each in range(4)
    traded[{{ each }}][thread] = planes_{{ turn }}[{{ each }}];
$$     endfor
    workgroupBarrier();
$$     for each in range(4)
    let point_{{ point + each }} = traded[plane][thread - plane * RUN + {{ each }}u * RUN];
$$     endfor
    workgroupBarrier();
$$   endif
$$   if point % 6 == 5
    let column_{{ point // 6 }} = from_points({% for each in range(point - 5, point + 1) %}point_{{ each }}, {% endfor %});
$$   endif
$$ endfor
    let columns = columns_at(0u, quad);
$$ for row in range(block[1])
    let row_{{ row }} = from_points({% for column in range(6) %}column_{{ column }}[{{ row }}], {% endfor %});
$$   for column in range(block[2])
    let output_{{ row }}_{{ column }} = output_in(block, vec3u(0, {{ row }}, {{ column }}), columns);
$$   endfor
$$   for column in range(block[2])
    finish(output_{{ row }}_{{ column }}, columns, row_{{ row }}[{{ column }}]);
$$   endfor
$$ endfor
$$ if team
    store_moments(thread, image, part, columns);
$$ endif
}
