{#- What a thread of either attention kernel does with its row of queries, before and after the keys. #}

$$ from "common/strided.wgsl" import coordinates, offset
$$ set column_quads = (columns + 3) // 4

{#- Declares `row`, each operand's base, and the running softmax's `total` and `is_defined`. #}
$$ macro begin_row()
    // Threads past the last row repeat it, since they must still load and meet the barriers.
    let per_head = (params.queries + {{ threads - 1 }}u) / {{ threads }}u;
    let head = workgroup_index(id, grid) / per_head;
    let wanted = workgroup_index(id, grid) % per_head * {{ threads }}u + thread;
    if head * params.queries >= params.rows {
        return;
    }
    let row = head * params.queries + min(wanted, params.queries - 1u);
{{ coordinates("row", 0, row_rank) }}
$$ for name in dict(dtypes)
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, row_rank) }};
$$ endfor
    var total = 0.0;
    var is_defined = true;
$$ endmacro

{#- The score of key N, whose query · key is `product`. The score's operands lie at NAME_at_N. #}
$$ macro score_of(number, product)
evaluate({{ product }}, {% for name in operands %}{{ "bool" if dict(dtypes)[name] == "bool" }}(load_{{ name }}({{ name }}_at_{{ number }})), {% endfor %})
{%- endmacro %}

{#- Stores the row's result, or its state, from `largest` and from sum_N for each quad of columns. #}
$$ macro end_row()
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
$$     if dict(widths).dst == 4
        store_dst(dst_base + {{ quad }}u, result);
$$     else
$$       for column in range(4 * quad, [4 * quad + 4, columns] | min)
        store_dst(dst_base + {{ column }}u * params.dst_step, result[{{ column % 4 }}]);
$$       endfor
$$     endif
    }
$$   endfor
$$ endif
$$ endmacro
