{#- Products of small matrices by a whole subgroup, for a MatrixShape called `shape`.

    No other file knows Dawn's dialect for them. Each macro has a second form in plain WGSL, which
    runs anywhere at any vendor's shape, slowly, for the tests.

    Matrices lie in the kernel's `var<workgroup> shared_vectors: array<vec4u>`, and offsets and
    strides count its vectors. These are macros since a function would hide from Tint that a matrix is
    in range, and Tint's check makes the driver load each element by itself. #}

{#- Goes before every declaration. #}
$$ macro enable_matrices()
$$   if not shape.is_emulated
enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
$$     if shape.is_pinned
enable subgroup_size_control;
$$     endif
// Offsets differ between subgroups, but not within one.
diagnostic(off, chromium.subgroup_matrix_uniformity);
$$   endif
$$ endmacro

{#- Declares the types Left, Right and Product. #}
$$ macro declare_matrices()
$$   if shape.is_emulated
$$     include "common/emulated_matrices.wgsl"
$$   else
alias Left = subgroup_matrix_left<{{ shape.operands }}, {{ shape.depth }}, {{ shape.rows }}>;
alias Right = subgroup_matrix_right<{{ shape.operands }}, {{ shape.columns }}, {{ shape.depth }}>;
alias Product = subgroup_matrix_result<f32, {{ shape.columns }}, {{ shape.rows }}>;
$$   endif
$$ endmacro

{#- The head of `main`, as `entry_point` has it, with the thread's place as `invocation`. #}
$$ macro matrix_entry_point(subgroups)
$$   set builtins = () if shape.is_emulated else ("subgroup_id", "subgroup_invocation_id")
$$   set pinned = " @subgroup_size(%d)" % shape.threads if shape.is_pinned and builtins else ""
{{ entry_point(subgroups * shape.threads, "invocation", builtins, pinned) }}
{%- endmacro %}

{#- Declares the thread's `subgroup`, and its place in that as `member`. #}
$$ macro own_subgroup(subgroups)
$$   if shape.is_emulated
    let subgroup = invocation / {{ shape.threads }}u;
    let member = invocation % {{ shape.threads }}u;
    emulated_member = member;
$$   else
    // The remainders tell the compiler which range checks it can drop.
    let subgroup = subgroup_id % {{ subgroups }}u;
    let member = subgroup_invocation_id % {{ shape.threads }}u;
$$   endif
$$ endmacro

{#- `kind` is Left, Right or Product. A transposed matrix lies column after column. #}
$$ macro load_matrix(kind, offset, stride, is_transposed=false)
$$   if shape.is_emulated
load_{{ kind | lower }}({{ offset }}, {{ stride }}, {{ is_transposed | lower }})
{%-  else -%}
subgroupMatrixLoad<{{ kind }}, {{ "col" if is_transposed else "row" }}_major>(&shared_vectors, {{ offset }}, {{ stride }})
{%-  endif %}
{%- endmacro %}

$$ macro add_product(sum, left, right)
{{ sum }} = {{ "multiply_and_add" if shape.is_emulated else "subgroupMatrixMultiplyAccumulate" }}({{ left }}, {{ right }}, {{ sum }});
{%- endmacro %}

$$ macro store_product(sum, offset, stride)
$$   if shape.is_emulated
store_product({{ offset }}, {{ sum }}, {{ stride }});
{%-  else -%}
subgroupMatrixStore<row_major>(&shared_vectors, {{ offset }}, {{ sum }}, {{ stride }});
{%-  endif %}
{%- endmacro %}

{#- Declares a subgroup's block of Products: sum_R_C is that of its row R and its column C. #}
$$ macro declare_block(rows, columns, name="sum")
$$   for row, column in product(range(rows), range(columns))
    var {{ name }}_{{ row }}_{{ column }} = Product();
$$   endfor
$$ endmacro

{#- Adds one step of depth to a block. The caller gives ("Left", row) or ("Right", column). #}
$$ macro multiply_block(rows, columns, name="sum")
        {
$$   for column in range(columns)
            let right_{{ column }} = {{ caller("Right", column) | trim }};
$$   endfor
$$   for row in range(rows)
            let left_{{ row }} = {{ caller("Left", row) | trim }};
$$     for column in range(columns)
            {{ add_product("%s_%d_%d" % (name, row, column), "left_%d" % row, "right_%d" % column) }}
$$     endfor
$$   endfor
        }
$$ endmacro

{#- The body of a function that returns one vector of the units' operands, from an input that is declared
    four elements wide. It is number `vector` of a line of `quads` loads that starts at `base`. Past the
    line's end the vector has zeros. A branch gives them, since a `select` would wait for the load. #}
$$ macro staged_vector(name, base, vector, quads)
$$   for part in range(shape.per_word)
$$     set quad = "%du * %s + %du" % (shape.per_word, vector, part)
    var part_{{ part }} = vec{{ 4 // shape.per_word }}u();
    if {{ quad }} < {{ quads }} {
        part_{{ part }} = {{ ("fetch_%s(%s + %s)" if shape.operands == "f16" else "bitcast<vec4u>(load_%s(%s + %s))") % (name, base, quad) }};
    }
$$   endfor
    return vec4u({% for part in range(shape.per_word) %}part_{{ part }}, {% endfor %});
$$ endmacro

{#- An inner loop that never runs, for the body of a loop over stages. NVIDIA's compiler would unroll an
    innermost loop eight times, which overflows the instruction cache, and moves each load down to its use. #}
$$ macro keep_rolled()
        for (var never = 0u; never < params.zero; never++) {
            workgroupBarrier();
        }
$$ endmacro
