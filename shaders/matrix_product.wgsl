// product.wgsl on matrix units.
//
// Layout:  as in product.wgsl. A stage has an operand in lines, along its terms if it is dense along
//          those, and else along its own axis. `widths` is 4 for a tensor whose lines are whole vectors.
// Threads: a workgroup computes one tile of one product, and each of its 2 × 2 subgroups a block of
//          matrices. All load, and all finish outputs, by way of workgroup memory.

$$ set shape = tile.shape
$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/matrices.wgsl" import enable_matrices, declare_matrices, matrix_entry_point, own_subgroup, load_matrix, store_product, declare_block, multiply_block, staged_vector, keep_rolled with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
{{ enable_matrices() }}
$$ include "common/expression.wgsl"
$$ set row_axis, column_axis, term_axis = rank - 3, rank - 2, rank - 1
$$ set down, across = tile.side // 2 // shape.rows, tile.side // 2 // shape.columns
$$ set loads = tile.side * tile.depth // shape.per_vector // tile.threads
$$ set sides = ("src", row_axis, has_dense_terms[0]), ("other", column_axis, has_dense_terms[1])

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    workgroups: u32,
    zero: u32,  // hides a loop's count from the compiler
    tiles: vec2u,
{{ strided_params(["src", "other", "dst"], rank) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("src", dtypes[0], widths[0]) }}
{{ declare_input("other", dtypes[1], widths[1]) }}
{{ declare_output("dst", dtypes[2], widths[2]) }}
{{ declare_matrices() }}

// A stage of each operand, and in the end a row of matrices of each subgroup. A spare vector after each
// line puts neighbours in different banks.
var<workgroup> shared_vectors: array<vec4u, {{ tile.workgroup_vectors }}>;
const BLOCK_QUADS = {{ tile.side // 8 }}u;
$$ for name, axis, has_terms in sides

const {{ name }}_start = {{ loop.index0 * tile.stage_vectors }}u;
const {{ name }}_vectors = {{ (tile.depth if has_terms else tile.side) // shape.per_vector }}u;
const {{ name }}_stride = {{ name }}_vectors + 1u;

// Returns vector number `item` of the stage that starts at the row or column `first`, and at `term`. Past
// the operand's edges, the vector has zeros.
fn {{ name }}_vector(base: u32, first: u32, term: u32, item: u32) -> vec4u {
$$   set between, along = (axis, term_axis) if has_terms else (term_axis, axis)
    let line = {{ "first" if has_terms else "term" }} + item / {{ name }}_vectors;
    let vector = {{ "term" if has_terms else "first" }} / {{ shape.per_vector }}u + item % {{ name }}_vectors;
$$   if widths[loop.index0] == 4
    let quads = select(0u, params.size_{{ along }} / 4u, line < params.size_{{ between }});
    let start = (base + line * params.{{ name }}_stride_{{ between }}) / 4u;
{{ staged_vector(name, "start", "vector", "quads") }}
$$   else
    let length = select(0u, params.size_{{ along }}, line < params.size_{{ between }});
    let start = base + line * params.{{ name }}_stride_{{ between }};
$$     for element in range(shape.per_vector)
    let place_{{ element }} = {{ shape.per_vector }}u * vector + {{ element }}u;
    var element_{{ element }} = 0.0;
    if place_{{ element }} < length {
        element_{{ element }} = load_{{ name }}(start + place_{{ element }} * params.{{ name }}_stride_{{ along }});
    }
$$     endfor
    return vec4u(
$$     for word in range(shape.per_vector) | batch(shape.per_word)
        {{ "pack2x16float(vec2f(element_%d, element_%d))" % (word[0], word[1]) if word[1:] else "bitcast<u32>(element_%d)" % word[0] }},
$$     endfor
    );
$$   endif
}
$$ endfor

$$ macro fetch(term)
$$   for (name, _, _), load in product(sides, range(loads))
        {{ name }}_next_{{ load }} = {{ name }}_vector({{ name }}_base, corner[{{ loop.index0 // loads }}], {{ term }}, thread + {{ load * tile.threads }}u);
$$   endfor
$$ endmacro

{{ matrix_entry_point(4) }} {
{{ own_workgroup() }}
{{ own_subgroup(4) }}
    let thread = invocation % {{ tile.threads }}u;
    let product = workgroup / (params.tiles.x * params.tiles.y);
    let corner = vec2u(workgroup / params.tiles.y, workgroup) % params.tiles * {{ tile.side }}u;
    let block_row = subgroup / 2u;
    let block_column = subgroup % 2u;
{{ coordinates("product", 0, row_axis) }}
$$ for name in ("src", "other", "dst")
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, row_axis) }};
$$ endfor
$$ for (name, _, _), load in product(sides, range(loads))
    var {{ name }}_next_{{ load }}: vec4u;
$$ endfor
{{ declare_block(down, across) }}
{{ fetch("0u") }}
    for (var done = 0u; done < params.size_{{ term_axis }}; done += {{ tile.depth }}u) {
{{ keep_rolled() }}
$$ for (name, _, _), load in product(sides, range(loads))
$$   set item = "(thread + %du)" % (load * tile.threads)
        shared_vectors[{{ name }}_start + {{ item }} / {{ name }}_vectors * {{ name }}_stride + {{ item }} % {{ name }}_vectors] = {{ name }}_next_{{ load }};
$$ endfor
        workgroupBarrier();
{{ fetch("done + %du" % tile.depth) }}
$$ for term in range(0, tile.depth, shape.depth)
$$   call(kind, number) multiply_block(down, across)
$$     set is_left = kind == "Left"
$$     set name, _, has_terms = sides[0 if is_left else 1]
$$     set block, own = ("block_row", number * shape.rows) if is_left else ("block_column", number * shape.columns)
$$     set stride = (tile.depth if has_terms else tile.side) // shape.per_vector + 1
$$     set line, along = (own, term) if has_terms else (term, own)
$$     set block_stride = tile.side // 2 * stride if has_terms else tile.side // 2 // shape.per_vector
{{ load_matrix(kind, "%s * %du + %s_start + %du" % (block, block_stride, name, line * stride + along // shape.per_vector), name ~ "_stride", is_transposed=has_terms != is_left) }}
$$   endcall
$$ endfor
        workgroupBarrier();
    }

    let sums = subgroup * {{ shape.rows }}u * (BLOCK_QUADS + 1u);
$$ for row in range(down)
$$   for column in range(across)
    {{ store_product("sum_%d_%d" % (row, column), "sums + %du" % (column * shape.columns // 4), "BLOCK_QUADS + 1u") }}
$$   endfor
    workgroupBarrier();
    for (var item = member; item < {{ shape.rows }}u * BLOCK_QUADS; item += {{ shape.threads }}u) {
        let at = corner + vec2u(block_row, block_column) * {{ tile.side // 2 }}u + vec2u({{ row * shape.rows }}u + item / BLOCK_QUADS, item % BLOCK_QUADS * 4u);
        let sum = bitcast<vec4f>(shared_vectors[sums + item + item / BLOCK_QUADS]);
        let place = dst_base + at.x * params.dst_stride_{{ row_axis }} + at.y * params.dst_stride_{{ column_axis }};
$$   for lane in range(0, 4, widths[2])
        if all(at + vec2u(0, {{ lane }}) < vec2u(params.size_{{ row_axis }}, params.size_{{ column_axis }})) {
$$     if widths[2] == 4
            store_dst(place / 4u, vec4f({% for lane in "xyzw" %}evaluate(sum.{{ lane }}), {% endfor %}));
$$     else
            store_dst(place + {{ lane }}u * params.dst_stride_{{ column_axis }}, evaluate(sum[{{ lane }}]));
$$     endif
        }
$$   endfor
    }
$$   if not loop.last
    workgroupBarrier();
$$   endif
$$ endfor
}
