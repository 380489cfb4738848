// softmax(score(query · key)) × value, with a running softmax, so that no score is ever stored.
//
// Layout:  see operands.wgsl.
// Threads: one for each row, which takes its keys four at a time. Neighbours are queries of one head.
//          With `staged_keys`, all of a workgroup are, and it brings so many keys and values at a time
//          into workgroup memory.

$$ from "common/strided.wgsl" import coordinates, offset
$$ from "attention/rows.wgsl" import begin_row, score_of, end_row with context
$$ include "attention/operands.wgsl"
$$ set depth_quads, column_quads = (depth + 3) // 4, (columns + 3) // 4
$$ set keyed = ("key", "value") + operands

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

{{ entry_point(threads) }} {
{{ begin_row() }}
    var largest = LOWEST;
$$ for quad in range(depth_quads) if holds_query
    let query_{{ quad }} = query_quad(query_base, {{ quad }}u);
$$ endfor
$$ for quad in range(column_quads)
    var sum_{{ quad }} = vec4f(0);
$$ endfor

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
        let given_{{ lane }} = {{ score_of(lane, "dot(products_%d, vec4f(1))" % lane) }};
        let counts_{{ lane }} = is_finite(given_{{ lane }});
        let score_{{ lane }} = select_bits(LOWEST, given_{{ lane }}, counts_{{ lane }});
        is_defined = is_defined && is_score(given_{{ lane }});
        largest = max(largest, score_{{ lane }});
$$ endfor
        // The lanes past the last key repeat it, and share its weight. A weight of 0 would make NaN
        // of an infinite value.
        let last = min(params.keys - 1u - first, 3u);
        let shares = select(vec4f(1), vec4f(1.0 / f32(4u - last)), vec4u(0, 1, 2, 3) >= vec4(last));
        let weights = shares * vec4f({% for lane in range(4) %}select(0.0, weight_of(score_{{ lane }}, largest), counts_{{ lane }}), {% endfor %});
        let kept = weight_of(before, largest);
        total = total * kept + dot(weights, vec4f(1));
$$ for quad in range(column_quads)
        sum_{{ quad }} = sum_{{ quad }} * kept{% for lane in range(4) %} + weights[{{ lane }}] * {{ quad_of("value", lane, "%du" % quad) }}{% endfor %};
$$ endfor
    }

{{ end_row() }}
}
