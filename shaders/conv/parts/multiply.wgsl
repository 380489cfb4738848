{#- A thread's register tile: sum_R_Q holds four columns (quad Q) of its position R.
    Each has a name, because an array that is indexed at run time leaves the registers. #}

$$ set is_long = short_sum and terms > short_sum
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

{#- Adds the outer product of a value for each row and the vectors that are `weights` and Q. #}
$$ macro add_products(rows, quads, weights="weight_")
$$   for row, quad in product(range(rows), range(quads))
{{ add_product(row, quad, caller(row), weights ~ quad) -}}
$$   endfor
$$ endmacro

{#- What a workgroup does between staging and staging again. It fetches the next stage, and the
    caller multiplies this one in `turns`, each from what `read` has taken from workgroup memory.
    Reading a turn early, and meeting as soon as all is read, hides both waits behind products. #}
$$ macro through_stage(stages, fetch, turns, read)
$$   if src_width > 1 and stages > 4
        // Without a test, the compiler mixes these loads with the products. Fetching the last stage
        // twice costs less than that gains, unless stages are few or loads are many.
        {
{{ fetch("min(step + 1u, STAGES - 1u)") }}
$$   else
        if step + 1u < STAGES {
{{ fetch("(step + 1u)") }}
$$   endif
        }
$$   for turn in range(turns + 1)
{{ read(turn) if turn < turns -}}
$$     if turn == turns - 1
        workgroupBarrier();
$$     endif
{{ caller(turn - 1) if turn -}}
$$   endfor
$$ endmacro

{#- Loops `step` over `steps`, each of which adds `terms` terms. Rounding errors of equal terms add
    up, so a long sum is made of short ones. #}
$$ macro in_short_sums(rows, quads, steps, terms)
$$   if is_long
$$     set short = [short_sum // terms, 1] | max
    for (var first_step = 0u; first_step < {{ steps }}; first_step += {{ short }}u) {
    for (var step = first_step; step < min(first_step + {{ short }}u, {{ steps }}); step++) {
{{ caller() }}
    }
$$     for batch in range(rows * quads) | batch(8)
    {
$$       for index in batch
        let total_{{ index }} = totals[total + {{ index }}u];
$$       endfor
$$       for index in batch
        totals[total + {{ index }}u] = total_{{ index }} + sum_{{ index // quads }}_{{ index % quads }};
        sum_{{ index // quads }}_{{ index % quads }} = vec4f();
$$       endfor
    }
$$     endfor
    }
$$   else
    for (var step = 0u; step < {{ steps }}; step++) {
{{ caller() }}
    }
$$   endif
$$ endmacro

$$ macro result(row, quad, quads)
{{ "totals[total + %du]" % (row * quads + quad) if is_long else "sum_%d_%d" % (row, quad) }}
{%- if sums_levels %} - levels_{{ row }} * bitcast<i32>(params.weights_zero){% endif %}
{%- endmacro %}

{#- The tile starts at first_quad of its group, and goes on in steps of `quad_step`. `output_of` is
    the call that gives a row's Output, with %d for the row. #}
$$ macro finish_sums(rows, quads, quad_step, output_of, correction="")
$$   for quad in range(quads)
    {
        let columns = columns_at(group, first_quad + {{ quad * quad_step }}u);
$$     for batch in range(rows) | batch(8)
$$       for row in batch
        let output_{{ row }} = {{ output_of % row }};
$$       endfor
$$       for row in batch
        finish(output_{{ row }}, columns, {{ result(row, quad, quads) }}{{ correction }});
$$       endfor
$$     endfor
    }
$$   endfor
$$ endmacro
