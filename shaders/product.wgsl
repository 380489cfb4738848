// A batch of matrix products, [row][term] × [term][column], of operands that lie in any order.
//
// Layout:  the box is (batch axes, rows, columns, terms), and each operand has a stride for each.
// Threads: a workgroup computes one tile of one product. As in conv/gemm.wgsl, it stages a few terms
//          at a time in workgroup memory, and fetches the next stage while it multiplies.
//
// A sum that is too long for one dispatch takes several, which carry it over.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset
$$ include "common/expression.wgsl"
$$ set row_axis, column_axis, term_axis = rank - 3, rank - 2, rank - 1
{# Each side of the product: its binding, its own axis, and the threads that share that. #}
$$ set sides = [("src", row_axis, tile.threads_down), ("other", column_axis, tile.threads_across)]
$$ set threads = tile.threads_down * tile.threads_across
$$ set sums = range(4 * tile.quads * tile.quads)

struct Params {
    constants: array<vec4u, {{ expression.constant_vectors }}>,
    workgroups: u32,
    tiles: vec2u,
{{ strided_params(["src", "other", "dst"], rank) }}
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("src", dtypes[0], 1) }}
{{ declare_input("other", dtypes[1], 1) }}
$$ if resumes or suspends
@group(0) @binding({{ slot() }}) var<storage, read_write> carried: array<f32>;
$$ endif
$$ if not suspends
{{ declare_output("dst", dtypes[2], 1) }}
$$ endif

$$ for name, axis, sharers in sides
// [term][quad]. A spare quad puts neighbouring terms in different banks.
var<workgroup> {{ name }}_stage: array<array<vec4f, {{ sharers * tile.quads + 1 }}>, {{ tile.depth }}>;

// The term and the quad of a stage that a thread loads. Neighbours load what lies close together.
fn {{ name }}_place(item: u32) -> vec2u {
$$   if has_dense_terms[loop.index0]
    return vec2u(item % {{ tile.depth }}u, item / {{ tile.depth }}u);
$$   else
    return vec2u(item / {{ sharers * tile.quads }}u, item % {{ sharers * tile.quads }}u);
$$   endif
}

// Four rows or columns of one term. Those past the end repeat the last, and are never stored.
fn {{ name }}_quad(base: u32, term: u32, first: u32) -> vec4f {
    if term >= params.size_{{ term_axis }} {
        return vec4f(0);
    }
    let own = min(first + vec4u(0, 1, 2, 3), vec4u(params.size_{{ axis }} - 1u));
    let at = base + term * params.{{ name }}_stride_{{ term_axis }} + own * params.{{ name }}_stride_{{ axis }};
    return vec4f(load_{{ name }}(at.x), load_{{ name }}(at.y), load_{{ name }}(at.z), load_{{ name }}(at.w));
}

$$ endfor
fn finish(product: u32, base: u32, row: u32, column: u32, own: f32) {
    if row >= params.size_{{ row_axis }} || column >= params.size_{{ column_axis }} {
        return;
    }
    let place = (product * params.size_{{ row_axis }} + row) * params.size_{{ column_axis }} + column;
    let sum = own{{ " + carried[place]" if resumes }};
$$ if suspends
    carried[place] = sum;
$$ else
    store_dst(base + row * params.dst_stride_{{ row_axis }} + column * params.dst_stride_{{ column_axis }}, evaluate(sum));
$$ endif
}

$$ macro each_load()
$$   for name, _, sharers in sides
$$     set side = loop.index0
$$     for load in range(sharers * tile.quads * tile.depth // threads)
{{ caller(name, side, load) }}
$$     endfor
$$   endfor
$$ endmacro

{{ entry_point(threads, "invocation") }} {
{{ own_workgroup() }}
    let thread = invocation % {{ threads }}u;
    let product = workgroup / (params.tiles.x * params.tiles.y);
    let corner = vec2u(workgroup / params.tiles.y, workgroup) % params.tiles * vec2u{{ tile.size }};
{{ coordinates("product", 0, row_axis) }}
$$ for name in ("src", "other", "dst")
    let {{ name }}_base = params.{{ name }}_base + {{ offset(name, 0, row_axis) }};
$$ endfor
$$ call(name, side, load) each_load()
    let {{ name }}_at_{{ load }} = {{ name }}_place(thread + {{ load * threads }}u);
    let {{ name }}_first_{{ load }} = corner[{{ side }}] + 4u * {{ name }}_at_{{ load }}.y;
    var {{ name }}_next_{{ load }} = {{ name }}_quad({{ name }}_base, {{ name }}_at_{{ load }}.x, {{ name }}_first_{{ load }});
$$ endcall

    let down = thread / {{ tile.threads_across }}u;
    let across = thread % {{ tile.threads_across }}u;
$$ for sum in sums
    var sum_{{ sum }} = vec4f(0);
$$ endfor
$$ if is_long
    // As in conv/parts/multiply.wgsl: a long sum is made of short ones, whose totals stay out of registers.
    var totals: array<vec4f, {{ sums | length + 1 }}>;
    let total = min(params.constants[0][0], 1u);
$$ endif
    for (var done = 0u; done < params.size_{{ term_axis }};) {
$$ call(name, side, load) each_load()
        {{ name }}_stage[{{ name }}_at_{{ load }}.x][{{ name }}_at_{{ load }}.y] = {{ name }}_next_{{ load }};
$$ endcall
        workgroupBarrier();
        done += {{ tile.depth }}u;
$$ call(name, side, load) each_load()
        {{ name }}_next_{{ load }} = {{ name }}_quad({{ name }}_base, done + {{ name }}_at_{{ load }}.x, {{ name }}_first_{{ load }});
$$ endcall
$$ for term in range(tile.depth)
        {
$$   for quad in range(tile.quads)
            let rows_{{ quad }} = src_stage[{{ term }}][down + {{ quad * tile.threads_down }}u];
            let columns_{{ quad }} = other_stage[{{ term }}][across + {{ quad * tile.threads_across }}u];
$$   endfor
$$   for sum in sums
$$     set row = sum // tile.quads
            sum_{{ sum }} += rows_{{ row // 4 }}[{{ row % 4 }}] * columns_{{ sum % tile.quads }};
$$   endfor
        }
$$ endfor
$$ if is_long
        if done % {{ short_sum }}u == 0u {
$$   for sum in sums
            totals[total + {{ sum }}u] += sum_{{ sum }};
            sum_{{ sum }} = vec4f(0);
$$   endfor
        }
$$ endif
        workgroupBarrier();
    }

$$ for sum in sums
$$   set row = sum // tile.quads
    {
        let row = corner.x + 4u * (down + {{ row // 4 * tile.threads_down }}u) + {{ row % 4 }}u;
        let column = corner.y + 4u * (across + {{ sum % tile.quads * tile.threads_across }}u);
        let sum = sum_{{ sum }}{{ " + totals[total + %du]" % sum if is_long }};
$$   for lane in range(4)
        finish(product, dst_base, row, column + {{ lane }}u, sum[{{ lane }}]);
$$   endfor
    }
$$ endfor
}
