{#- For kernels that walk a box of any rank, along whose axes each operand has strides of its own.
    `strided_piece` in kernels/strided.py gives the params. #}

$$ macro strided_params(names, rank)
$$   for axis in range(rank)
    size_{{ axis }}: u32,
$$   endfor
$$   for name in names
    {{ name }}_base: u32,
$$     for axis in range(rank)
    {{ name }}_stride_{{ axis }}: u32,
$$     endfor
$$   endfor
$$ endmacro

{#- Declares at_N for some axes, from an index that runs over them in row-major order. #}
$$ macro coordinates(index, first, end, at="at")
    var {{ at }}_rest = {{ index }};
$$   for axis in range(end - 1, first, -1)
    let {{ at }}_{{ axis }} = {{ at }}_rest % params.size_{{ axis }};
    {{ at }}_rest /= params.size_{{ axis }};
$$   endfor
    let {{ at }}_{{ first }} = {{ at }}_rest;
$$ endmacro

{#- How far those coordinates lie from an operand's base. #}
$$ macro offset(name, first, end, at="at")
({% for axis in range(first, end) %}{{ " + " if not loop.first }}{{ at }}_{{ axis }} * params.{{ name }}_stride_{{ axis }}{% endfor %})
{%- endmacro %}
