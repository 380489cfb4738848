{#- A thread's register tile: sum_R_Q holds four columns (quad Q) of its position R.
    Each has a name, because an array that is indexed at run time leaves the registers. #}

$$ macro declare_sums(rows, quads)
$$   for row in range(rows)
$$     for quad in range(quads)
    var sum_{{ row }}_{{ quad }} = vec4f();
$$     endfor
$$   endfor
$$ endmacro

{#- Adds the outer product of one lane of value_R and the vectors weight_Q. #}
$$ macro add_products(rows, quads, lane)
$$   for row in range(rows)
$$     for quad in range(quads)
            sum_{{ row }}_{{ quad }} += value_{{ row }}[{{ lane }}] * weight_{{ quad }};
$$     endfor
$$   endfor
$$ endmacro

{#- The tile starts at first_position and first_quad, and goes on in the given steps. #}
$$ macro finish_sums(rows, row_step, quads, quad_step)
$$   for row in range(rows)
$$     for quad in range(quads)
    finish(first_position + {{ row * row_step }}u, first_quad + {{ quad * quad_step }}u, sum_{{ row }}_{{ quad }});
$$     endfor
$$   endfor
$$ endmacro
