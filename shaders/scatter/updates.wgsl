// Reads updates. A value of any type is held as its bits, in the low end of a word.

const BITS = {{ bits }}u;
const PER_WORD = 32u / BITS;
// A thread takes this many columns at once.
const WIDTH = {{ width }}u;
alias Value = {{ "vec4u" if width == 4 else "u32" }};

$$ from "scatter/banks.wgsl" import declare_banks, in_bank with context
{{ declare_banks("updates", updates_banks, "read", "Value") }}

// Splits the number of a thread's item into its row and its first column.
fn row_and_column(item: u32) -> vec2u {
$$ if has_one_column
    return vec2u(item, 0u);
$$ else
    let per_row = params.columns / WIDTH;
    return vec2u(item / per_row, item % per_row * WIDTH);
$$ endif
}

fn load_update(tuple: u32, column: u32) -> Value {
$$ if has_one_update
    return Value(extractBits(updates_0[0]{{ ".x" if width == 4 }}, 0u, BITS));
$$ else
    let element = params.updates_base + tuple * params.row_stride + column;
$$   call(item) in_bank("updates", updates_banks, 4 * width, "element / (PER_WORD * WIDTH)")
    return extractBits({{ item }}, element % PER_WORD * BITS, BITS);
$$   endcall
$$ endif
}
