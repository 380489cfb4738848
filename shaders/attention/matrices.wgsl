// The attention of plain.wgsl on matrix units, which compute both query · key and weights × value.
//
// Layout:  see operands.wgsl. Query, key and value are loaded four elements at a time.
// Threads: one for each row, all of one head. A subgroup keeps its rows' queries and sums as matrices.
//          Only workgroup memory leads into a matrix or out of it, so for each stage of keys a thread
//          reads its row of scores from there, and writes their weights over them.
//
// A weight is exp(score − base). Moving a row's `base` means scaling its sums, which takes the same
// detour through workgroup memory. So `base` only stays near the row's largest score, and moves when
// a weight would leave the range of float16.

$$ set shape = tile.shape
$$ from "common/matrices.wgsl" import enable_matrices, declare_matrices, matrix_entry_point, own_subgroup, load_matrix, store_product, declare_block, multiply_block, staged_vector, keep_rolled with context
$$ from "common/strided.wgsl" import coordinates, offset
$$ from "attention/rows.wgsl" import begin_row, score_of, end_row with context
{{ enable_matrices() }}
$$ include "attention/operands.wgsl"
{{ declare_matrices() }}
$$ set down, across = shape.threads // shape.rows, tile.keys // shape.columns
$$ set step_vectors = shape.depth // shape.per_vector
$$ set steps, sums_across = tile.key_vectors // step_vectors, tile.value_vectors * shape.per_vector // shape.columns
$$ set sides = ("key", "KEY", tile.key_vectors, depth), ("value", "VALUE", tile.value_vectors, columns)

// [row][score], [key][depth] and [key][column]. A spare vector after each line puts neighbours in
// different banks.
var<workgroup> shared_vectors: array<vec4u, {{ tile.workgroup_vectors }}>;
const ROW_STRIDE = {{ tile.keys // 4 + 1 }}u;
const KEY_STRIDE = {{ tile.key_vectors + 1 }}u;
const VALUE_STRIDE = {{ tile.value_vectors + 1 }}u;
const KEY_START = {{ threads }}u * ROW_STRIDE;
const VALUE_START = KEY_START + {{ tile.keys }}u * KEY_STRIDE;
// The end of the last stage of keys in which a row's sums had to be scaled.
var<workgroup> scaled_until: atomic<u32>;

// A row's largest weight lies between e to these powers, so that float16 keeps far smaller ones too.
const LEAST_POWER = 4.0;
const MOST_POWER = 10.5;
// Scores are scaled by this, which leaves room for a masked one below them, and for their differences.
const QUARTER = 0.25;
const MASKED = 2.0 * QUARTER * LOWEST;

fn weights_of(scores: vec4f, base: f32) -> vec4f {
    return exp(max(scores - base, vec4f(-50.0)) / QUARTER);
}

$$ for name, length in (("query", depth), ("key", depth), ("value", columns))
// Returns one vector of a {{ name }} as the units' operands, with zeros past its end.
fn {{ name }}_vector(base: u32, vector: u32) -> vec4u {
{{ staged_vector(name, "base", "vector", "%du" % (length // 4)) }}
}

$$ endfor
{#- Goes through the vectors of a stage that this thread loads. The caller gets the operand's name, the
    variable that holds the vector, and its place in workgroup memory. #}
$$ macro each_load(sides)
$$   for name, upper, vectors, _ in sides
$$     for first_item in range(0, tile.keys * vectors, threads)
        if {{ "true" if first_item + threads <= tile.keys * vectors else "thread < %du" % (tile.keys * vectors - first_item) }} {
            let line = (thread + {{ first_item }}u) / {{ vectors }}u;
            let vector = (thread + {{ first_item }}u) % {{ vectors }}u;
{{ caller(name, "%s_next_%d" % (name, first_item), "%s_START + line * %s_STRIDE + vector" % (upper, upper)) }}
        }
$$     endfor
$$   endfor
$$ endmacro

{#- Loads the stage that starts at the key `first` into variables. Past the last key, it repeats
    that key, with a value of zeros, since an infinity would make NaN of a weight of 0. #}
$$ macro fetch(sides, first)
$$   call(name, next, _) each_load(sides)
{{ coordinates("min(%s + line, params.keys - 1u)" % first, row_rank, rank, "key") }}
            {{ next }} = {{ name }}_vector({{ name }}_base + {{ offset(name, row_rank, rank, "key") }}, vector);
$$     if name == "value"
            {{ next }} = select(vec4u(0), {{ next }}, {{ first }} + line < params.keys);
$$     endif
$$   endcall
$$ endmacro

{#- Stores the fetched vectors in workgroup memory. #}
$$ macro stage(sides)
$$   call(_, next, place) each_load(sides)
            shared_vectors[{{ place }}] = {{ next }};
$$   endcall
$$ endmacro

{#- Where one of the subgroup's matrices lies among the rows. #}
$$ macro among_rows(row, vector)
own_rows + {{ row * shape.rows }}u * ROW_STRIDE + {{ vector }}u
{%- endmacro %}

{#- Brings the sums to their rows' threads, some columns at a time. The caller gets each quad's number
    and place. #}
$$ macro each_quad_of_sums(are_changed)
$$   for some in range(sums_across) | batch(across)
        workgroupBarrier();
$$     for row, column in product(range(down), some)
        {{ store_product("sum_%d_%d" % (row, column), among_rows(row, (column - some[0]) * shape.columns // 4), "ROW_STRIDE") }}
$$     endfor
        workgroupBarrier();
$$     for quad in range(some | length * shape.columns // 4)
{{ caller(some[0] * shape.columns // 4 + quad, "shared_vectors[own_row + %du]" % quad) }}
$$     endfor
$$     if are_changed
        workgroupBarrier();
$$       for row, column in product(range(down), some)
        sum_{{ row }}_{{ column }} = {{ load_matrix("Product", among_rows(row, (column - some[0]) * shape.columns // 4), "ROW_STRIDE") }};
$$       endfor
$$     endif
$$   endfor
$$ endmacro

{{ matrix_entry_point(tile.subgroups) }} {
{{ own_subgroup(tile.subgroups) }}
    let thread = subgroup * {{ shape.threads }}u + member;
{{ begin_row() }}
    let own_row = thread * ROW_STRIDE;
    let own_rows = subgroup * {{ shape.threads }}u * ROW_STRIDE;
    atomicStore(&scaled_until, 0u);
$$ for name, _, vectors, _ in sides
$$   for first_item in range(0, tile.keys * vectors, threads)
    var {{ name }}_next_{{ first_item }}: vec4u;
$$   endfor
$$ endfor
{{ fetch(sides, "0u") }}
$$ for vector in range(tile.key_vectors)
    let own_query_{{ vector }} = query_vector(query_base, {{ vector }}u);
$$ endfor
{{ stage(sides[:1]) }}
{{ fetch(sides[:1], "%du" % tile.keys) }}
$$ for some in range(steps) | batch(tile.keys // 4 // step_vectors)
$$   if not loop.first
    workgroupBarrier();
$$   endif
$$   for vector in range(some | length * step_vectors)
    shared_vectors[own_row + {{ vector }}u] = own_query_{{ some[0] * step_vectors + vector }};
$$   endfor
    workgroupBarrier();
$$   for row, step in product(range(down), some)
    let queries_{{ row }}_{{ step }} = {{ load_matrix("Left", among_rows(row, (step - some[0]) * step_vectors), "ROW_STRIDE") }};
$$   endfor
$$ endfor
{{ declare_block(down, sums_across) }}
    var base = QUARTER * LOWEST;

    for (var first = 0u; first < params.keys; first += {{ tile.keys }}u) {
{{ keep_rolled() }}
{{ declare_block(down, across, "products") }}
$$ for step in range(steps)
$$   call(kind, number) multiply_block(down, across, "products")
$$     if kind == "Left"
queries_{{ number }}_{{ step }}
$$     else
{{ load_matrix(kind, "KEY_START + %du * KEY_STRIDE + %du" % (number * shape.columns, step * step_vectors), "KEY_STRIDE", is_transposed=true) }}
$$     endif
$$   endcall
$$ endfor
        workgroupBarrier();
$$ for row, column in product(range(down), range(across))
        {{ store_product("products_%d_%d" % (row, column), among_rows(row, column * shape.columns // 4), "ROW_STRIDE") }}
$$ endfor
        // The keys are one stage ahead of the values.
{{ stage(sides) }}
        workgroupBarrier();
{{ fetch(sides[:1], "first + %du" % (2 * tile.keys)) }}
{{ fetch(sides[1:], "first + %du" % tile.keys) }}

$$ for key in range(tile.keys)
$$   if key % 4 == 0
        let products_{{ key // 4 }} = bitcast<vec4f>(shared_vectors[own_row + {{ key // 4 }}u]);
$$   endif
$$   if operands
{{ coordinates("min(first + %du, params.keys - 1u)" % key, row_rank, rank, "key_%d" % key) }}
$$   endif
$$   for name in operands
        let {{ name }}_at_{{ key }} = {{ name }}_base + {{ offset(name, row_rank, rank, "key_%d" % key) }};
$$   endfor
        var score_{{ key }} = QUARTER * {{ score_of(key, "products_%d[%d]" % (key // 4, key % 4)) }};
$$ endfor
        // Most stages have only ordinary scores, which one test shows.
        if !is_finite({% for key in range(tile.keys) %}{{ " + " if key }}abs(score_{{ key }}){% endfor %}) || first + {{ tile.keys }}u > params.keys {
$$ for key in range(tile.keys)
            is_defined &= is_score(score_{{ key }});
            score_{{ key }} = select_bits(MASKED, score_{{ key }}, is_finite(score_{{ key }}) && first + {{ key }}u < params.keys);
$$ endfor
        }
        var top = score_0;
$$ for key in range(1, tile.keys)
        top = max(top, score_{{ key }});
$$ endfor
        var kept = 1.0;
        if rounded(top - base) > QUARTER * MOST_POWER {
            let raised = rounded(top - QUARTER * LEAST_POWER);
            kept = weights_of(vec4f(base), raised).x;
            base = raised;
            if total > 0.0 {
                atomicStore(&scaled_until, first + {{ tile.keys }}u);
            }
            total *= kept;
        }
$$ for keys in range(tile.keys) | batch(shape.per_vector)
        {
$$   for quad in keys | batch(4)
            let weights_{{ loop.index0 }} = weights_of(vec4f({% for key in quad %}score_{{ key }}, {% endfor %}), base);
$$   endfor
$$   if shape.operands == "f16"
            // The total is that of the rounded weights, so that they still add up to one.
            let weights = vec4u(pack2x16float(weights_0.xy), pack2x16float(weights_0.zw), pack2x16float(weights_1.xy), pack2x16float(weights_1.zw));
            total += dot({% for lane in "xyzw" %}{{ " + " if not loop.first }}unpack2x16float(weights.{{ lane }}){% endfor %}, vec2f(1));
$$   else
            let weights = bitcast<vec4u>(weights_0);
            total += dot(weights_0, vec4f(1));
$$   endif
            shared_vectors[own_row + {{ loop.index0 }}u] = weights;
        }
$$ endfor
        let must_scale = workgroupUniformLoad(&scaled_until) > first;

$$ for row, step in product(range(down), range(tile.keys // shape.depth))
        let weights_{{ row }}_{{ step }} = {{ load_matrix("Left", among_rows(row, step * step_vectors), "ROW_STRIDE") }};
$$ endfor
        if must_scale {
$$ call(_, place) each_quad_of_sums(are_changed=true)
        {{ place }} = bitcast<vec4u>(kept * bitcast<vec4f>({{ place }}));
$$ endcall
        }
$$ for step in range(tile.keys // shape.depth)
$$   call(kind, number) multiply_block(down, sums_across)
$$     if kind == "Left"
weights_{{ number }}_{{ step }}
$$     else
{{ load_matrix(kind, "VALUE_START + %du * VALUE_STRIDE + %du" % (step * shape.depth, number * shape.columns // shape.per_vector), "VALUE_STRIDE") }}
$$     endif
$$   endcall
$$ endfor
    }

$$ call(quad, place) each_quad_of_sums(are_changed=false)
    var sum_{{ quad }} = bitcast<vec4f>({{ place }});
$$ endcall
    var largest = base / QUARTER;
{{ end_row() }}
}
