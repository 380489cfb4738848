// softmax(score(query · key)) × value, with a running softmax, so that no score is ever stored.
//
// Layout:  the box is (row axes, key axes), and each operand has a stride for each. Query and key
//          then run along their depth, and value and dst along their columns, by a `step`. Those four
//          count loads, of one element or four.
// Threads: one for each row, which takes its keys four at a time. Neighbours are queries of one head.
//          With `staged_keys`, all of a workgroup are, and it brings so many keys and values at a time
//          into workgroup memory.
//
// Keys that are too many for one dispatch take several, which carry their states over.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"
$$ set dtypes, widths = dict(dtypes), dict(widths)
$$ set depth_quads, column_quads = (depth + 3) // 4, (columns + 3) // 4
$$ set keyed = ("key", "value") + operands

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    rows: u32,
    queries: u32,  // the rows of which a workgroup may have any
    keys: u32,
    // As bits: the result of a row whose keys are all masked, and of one that has a NaN.
    if_empty: u32,
    if_undefined: u32,
$$ for name in widths
    {{ name }}_step: u32,
$$ endfor
{{ strided_params(dtypes, rank) }}
}

const LOWEST = -0x1.fffffep127f;

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
$$ for name, dtype in dtypes.items() if name != "dst"
{{ declare_input(name, dtype, widths.get(name, 1)) }}
$$ endfor
$$ if resumes or suspends
// [quad of sums, and then the largest score, the total and whether all is defined][row]
@group(0) @binding({{ slot() }}) var<storage, read_write> carried: array<vec4f>;
$$ endif
$$ if not suspends
{{ declare_output("dst", dtypes.dst, widths.dst) }}
$$ endif

$$ for name, length in (("query", depth), ("key", depth), ("value", columns))
// Past the end, it has zeros.
fn {{ name }}_quad(base: u32, quad: u32) -> vec4f {
$$   if widths[name] == 4
    return load_{{ name }}(base + quad);
$$   else
    let own = 4u * quad + vec4u(0, 1, 2, 3);
    let at = base + min(own, vec4u({{ length - 1 }})) * params.{{ name }}_step;
    let values = vec4f(load_{{ name }}(at.x), load_{{ name }}(at.y), load_{{ name }}(at.z), load_{{ name }}(at.w));
    return bitcast<vec4f>(select(vec4u(0), bitcast<vec4u>(values), own < vec4u({{ length }})));
$$   endif
}

$$ endfor
$$ if staged_keys
// [key][quad]
var<workgroup> key_stage: array<array<vec4f, {{ depth_quads }}>, {{ staged_keys }}>;
var<workgroup> value_stage: array<array<vec4f, {{ column_quads }}>, {{ staged_keys }}>;

$$ endif
$$ macro quad_of(name, lane, quad)
$$   if staged_keys
{{ name }}_stage[first % {{ staged_keys }}u + {{ lane }}u][{{ quad }}]
{%-  else %}
{{- name }}_quad({{ name }}_at_{{ lane }}, {{ quad }})
{%-  endif %}
{%- endmacro %}

// What a score weighs beside the largest. The difference of two may overflow.
fn weight_of(score: f32, largest: f32) -> f32 {
    return exp_of_negative(2.0 * max(rounded(0.5 * score - rounded(0.5 * largest)), -50.0));
}

{{ entry_point(threads) }} {
    // Threads past the last row repeat it, since they must still load and meet the barriers.
    let per_head = (params.queries + {{ threads - 1 }}u) / {{ threads }}u;
    let head = workgroup_index(id, grid) / per_head;
    let wanted = workgroup_index(id, grid) % per_head * {{ threads }}u + thread;
    if head * params.queries >= params.rows {
        return;
    }
    let row = head * params.queries + min(wanted, params.queries - 1u);
{{ coordinates("row", 0, row_rank) }}
$$ for name in dtypes
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, row_rank) }};
$$ endfor
$$ for quad in range(depth_quads) if holds_query
    let query_{{ quad }} = query_quad(query_base, {{ quad }}u);
$$ endfor
$$ for quad in range(column_quads)
    var sum_{{ quad }} = vec4f(0);
$$ endfor
    var largest = LOWEST;
    var total = 0.0;
    var is_defined = true;

    for (var first = 0u; first < params.keys; first += 4u) {
$$ if staged_keys
        if first % {{ staged_keys }}u == 0u {
            workgroupBarrier();
$$   for name, quads in (("key", depth_quads), ("value", column_quads))
$$     for first_item in range(0, staged_keys * quads, threads)
            if {{ "true" if first_item + threads <= staged_keys * quads else "thread < %du" % (staged_keys * quads - first_item) }} {
                let item = thread + {{ first_item }}u;
{{ coordinates("min(first + item / %du, params.keys - 1u)" % quads, row_rank, rank, "key") }}
                {{ name }}_stage[item / {{ quads }}u][item % {{ quads }}u] = {{ name }}_quad({{ name }}_base + {{ offset(name, row_rank, rank, "key") }}, item % {{ quads }}u);
            }
$$     endfor
$$   endfor
            workgroupBarrier();
        }
$$ endif
$$ for lane in range(4)
$$   set at = "key_%d" % lane
{{ coordinates("min(first + %du, params.keys - 1u)" % lane, row_rank, rank, at) }}
$$   for name in keyed
        let {{ name }}_at_{{ lane }} = {{ name }}_base + {{ offset(name, row_rank, rank, at) }};
$$   endfor
        var products_{{ lane }} = vec4f(0);
$$ endfor
$$ if holds_query
$$   for quad, lane in product(range(depth_quads), range(4))
        products_{{ lane }} += query_{{ quad }} * {{ quad_of("key", lane, "%du" % quad) }};
$$   endfor
$$ else
        for (var quad = 0u; quad < {{ depth_quads }}u; quad++) {
            let own = query_quad(query_base, quad);
$$   for lane in range(4)
            products_{{ lane }} += own * {{ quad_of("key", lane, "quad") }};
$$   endfor
        }
$$ endif

        let before = largest;
$$ for lane in range(4)
        let given_{{ lane }} = evaluate(dot(products_{{ lane }}, vec4f(1)), {% for name in operands %}{{ "bool" if dtypes[name] == "bool" }}(load_{{ name }}({{ name }}_at_{{ lane }})), {% endfor %});
        let counts_{{ lane }} = is_finite(given_{{ lane }}) && first + {{ lane }}u < params.keys;
        let score_{{ lane }} = select_bits(LOWEST, given_{{ lane }}, counts_{{ lane }});
        is_defined = is_defined && (is_finite(given_{{ lane }}) || rank_of(given_{{ lane }}) == RANK_OF_LOWEST);
        largest = max(largest, score_{{ lane }});
$$ endfor
        let weights = vec4f({% for lane in range(4) %}select(0.0, weight_of(score_{{ lane }}, largest), counts_{{ lane }}), {% endfor %});
        let kept = weight_of(before, largest);
        total = total * kept + dot(weights, vec4f(1));
$$ for quad in range(column_quads)
        sum_{{ quad }} = sum_{{ quad }} * kept{% for lane in range(4) %} + weights[{{ lane }}] * {{ quad_of("value", lane, "%du" % quad) }}{% endfor %};
$$ endfor
    }

    if wanted >= params.queries {
        return;
    }
$$ if resumes
    let earlier = carried[{{ column_quads }}u * params.rows + row];
    let shares = vec2f(weight_of(largest, max(largest, earlier.x)), weight_of(earlier.x, max(largest, earlier.x)));
$$   for quad in range(column_quads)
    sum_{{ quad }} = shares.x * sum_{{ quad }} + shares.y * carried[{{ quad }}u * params.rows + row];
$$   endfor
    largest = max(largest, earlier.x);
    total = shares.x * total + shares.y * earlier.y;
    is_defined = is_defined && earlier.z != 0.0;
$$ endif
$$ if suspends
$$   for quad in range(column_quads)
    carried[{{ quad }}u * params.rows + row] = sum_{{ quad }};
$$   endfor
    carried[{{ column_quads }}u * params.rows + row] = vec4f(largest, total, f32(is_defined), 0.0);
$$ else
    let instead = vec4u(select(params.if_undefined, params.if_empty, is_defined));
$$   for quad in range(column_quads)
    {
        let result = bitcast<vec4f>(select(instead, bitcast<vec4u>(sum_{{ quad }} / total), is_defined && total > 0.0));
$$     if widths.dst == 4
        store_dst(dst_base + {{ quad }}u, result);
$$     else
$$       for column in range(4 * quad, [4 * quad + 4, columns] | min)
        store_dst(dst_base + {{ column }}u * params.dst_step, result[{{ column % 4 }}]);
$$       endfor
$$     endif
    }
$$   endfor
$$ endif
}
