{#- A thread's register tile: sum_R_Q holds four columns (quad Q) of its position R.
    Each has a name, because an array that is indexed at run time leaves the registers. #}

$$ set is_long = short_sum and kernel[0] * kernel[1] * kernel[2] * lanes > short_sum
$$ set packed_dot = "dot4U8Packed" if src_dtype == "uint8" else "dot4I8Packed"
{#- See zero_point_offsets.wgsl for why the values of src are summed too. #}
$$ set sums_levels = arithmetic == "dot" and has_weights_zero

$$ macro declare_sums(rows, quads)
$$   for row in range(rows)
$$     for quad in range(quads)
    var sum_{{ row }}_{{ quad }} = Sums(0);
$$     endfor
$$     if sums_levels
    var levels_{{ row }} = 0i;
$$     endif
$$   endfor
$$   if is_long
    // Seldom used, so indexed from a zero that the compiler cannot know, to spare registers.
    var totals: array<vec4f, {{ rows * quads + 1 }}>;
    let total = min(params.zero, 1u);
$$   endif
$$ endmacro

{#- Adds the products of `value`, one lane, and `weight`, four columns. #}
$$ macro add_product(row, quad, value, weight)
$$   if arithmetic == "dot"
            sum_{{ row }}_{{ quad }} += vec4i({% for lane in "xyzw" %}i32({{ packed_dot }}({{ value }}, {{ weight }}.{{ lane }})), {% endfor %});
$$   else
            sum_{{ row }}_{{ quad }} += {{ value }} * {{ weight }};
$$   endif
$$   if sums_levels and quad == 0
            levels_{{ row }} += i32({{ packed_dot }}({{ value }}, 0x01010101u));
$$   endif
$$ endmacro

{#- Adds the outer product of one lane of value_R and the vectors weight_Q. #}
$$ macro add_products(rows, quads, lane)
$$   for row in range(rows)
$$     for quad in range(quads)
{{ add_product(row, quad, "value_%d[%d]" % (row, lane), "weight_%d" % quad) -}}
$$     endfor
$$   endfor
$$ endmacro

{#- Rounding errors of equal terms add up, so a long sum is made of short ones. This goes at the
    end of a loop whose `step`th round has just added `terms` terms. #}
$$ macro bank_sums(rows, quads, step, terms)
$$   if is_long
        if ({{ step }}) % {{ [short_sum // terms, 1] | max }}u == 0u {
$$     for row in range(rows)
$$       for quad in range(quads)
            totals[total + {{ row * quads + quad }}] += sum_{{ row }}_{{ quad }};
            sum_{{ row }}_{{ quad }} = vec4f();
$$       endfor
$$     endfor
        }
$$   endif
$$ endmacro

$$ macro result(row, quad, quads)
sum_{{ row }}_{{ quad }}
{%- if is_long %} + totals[total + {{ row * quads + quad }}]{% endif %}
{%- if sums_levels %} - levels_{{ row }} * bitcast<i32>(params.weights_zero){% endif %}
{%- endmacro %}

{#- The tile starts at first_position and first_quad of its group, and goes on in the given steps. #}
$$ macro finish_sums(rows, row_step, quads, quad_step)
$$   for quad in range(quads)
    let columns_{{ quad }} = columns_at(group, first_quad + {{ quad * quad_step }}u);
$$     for row in range(rows)
    finish(first_position + {{ row * row_step }}u, columns_{{ quad }}, {{ result(row, quad, quads) }});
$$     endfor
$$   endfor
$$ endmacro
