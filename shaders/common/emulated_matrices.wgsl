// The plain form of matrices.wgsl. A thread holds one row of a Left, and some quads of that row of
// a Product. A Right is only its place in workgroup memory, which must not change until it is used.

$$ set sharers = shape.threads // shape.rows
$$ set quads = range(0, shape.columns // 4, sharers) | length
alias Left = array<f32, {{ shape.depth }}>;
alias Product = array<vec4f, {{ quads }}>;
struct Right {
    start: u32,
    term_stride: u32,
    column_stride: u32,
}

var<private> emulated_member: u32;

fn emulated_row() -> u32 {
    return emulated_member % {{ shape.rows }}u;
}

// Where a row has more threads than quads, the spare ones get a quad past its end.
fn emulated_quad(number: u32) -> u32 {
    return emulated_member / {{ shape.rows }}u + number * {{ sharers }}u;
}

fn operand_at(index: u32) -> f32 {
    let word = shared_vectors[index / {{ shape.per_vector }}u][index / {{ shape.per_word }}u % 4u];
    return {{ "unpack2x16float(word >> (index % 2u * 16u)).x" if shape.operands == "f16" else "bitcast<f32>(word)" }};
}

fn load_right(offset: u32, stride: u32, is_transposed: bool) -> Right {
    let strides = vec2u(stride * {{ shape.per_vector }}u, 1u);
    let own = select(strides, strides.yx, is_transposed);
    return Right(offset * {{ shape.per_vector }}u, own.x, own.y);
}

fn load_left(offset: u32, stride: u32, is_transposed: bool) -> Left {
    let place = load_right(offset, stride, !is_transposed);
    var left: Left;
    for (var term = 0u; term < {{ shape.depth }}u + params.zero; term++) {
        left[term] = operand_at(place.start + emulated_row() * place.column_stride + term * place.term_stride);
    }
    return left;
}

fn load_product(offset: u32, stride: u32, is_transposed: bool) -> Product {
    return Product({% for number in range(quads) %}bitcast<vec4f>(shared_vectors[offset + emulated_row() * stride + emulated_quad({{ number }}u) % {{ shape.columns // 4 }}u]), {% endfor %});
}

// The loops stay rolled, which keeps a kernel with many products quick to compile.
fn multiply_and_add(left: Left, right: Right, sums: Product) -> Product {
    var row = left;
    var result = sums;
    for (var step = 0u; step < {{ shape.depth * quads }}u + params.zero; step++) {
        let term = step / {{ quads }}u;
        let columns = emulated_quad(step % {{ quads }}u) % {{ shape.columns // 4 }}u * 4u + vec4u(0, 1, 2, 3);
        let at = right.start + term * right.term_stride + columns * right.column_stride;
        result[step % {{ quads }}u] += row[term] * vec4f(operand_at(at.x), operand_at(at.y), operand_at(at.z), operand_at(at.w));
    }
    return result;
}

fn store_product(offset: u32, sums: Product, stride: u32) {
$$ for number in range(quads)
    if emulated_quad({{ number }}u) < {{ shape.columns // 4 }}u {
        shared_vectors[offset + emulated_row() * stride + emulated_quad({{ number }}u)] = bitcast<vec4u>(sums[{{ number }}]);
    }
$$ endfor
}
