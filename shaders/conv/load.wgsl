// Reads src as the [position][term] matrix of im2col, which is never built.
//
// Padding costs one test a load. A window has a bit for each kernel plane, row and column that
// lies inside src, and a term has the three bits that it needs. So the kernel's three sizes may
// add up to at most 31: the last bit is one that no window has.

const NEVER_INSIDE = 0x80000000u;

struct Window {
    start: u32,
    inside: u32,
}

struct Term {
    offset: u32,
    needs: u32,
}

// Four consecutive terms. One vector holds them all, or each is found by itself.
alias Quad = array<Term, {{ 4 // src_width }}>;

fn window_at(position: u32) -> Window {
    let row = position / params.dst_size.z;
    let plane = row / params.dst_size.y;
    let image = plane / params.dst_size.x;
    let at = vec3u(plane, row, position) - vec3u(image, plane, row) * params.dst_size;
    let corner = params.origin + at * STRIDE;

    var inside = 0u;
$$ for axis in range(3)
$$   for tap in range(kernel[axis])
    inside |= select(0u, {{ 2 ** (kernel[:axis] | sum + tap) }}u, corner[{{ axis }}] + {{ tap * dilation[axis] }}u < params.src_size[{{ axis }}]);
$$   endfor
$$ endfor
    let start = params.src_base + image * params.src_image_stride + dot(corner, params.src_strides);
    return Window(start, select(0u, inside, position < params.positions));
}

fn term_at(index: u32) -> Term {
    let tap = index / CHANNELS;
    let at = vec3u(tap / (KERNEL.y * KERNEL.z), tap / KERNEL.z % KERNEL.y, tap % KERNEL.z);
    let bits = vec3u(1u) << (at + vec3u(0u, KERNEL.x, KERNEL.x + KERNEL.y));
    let offset = dot(at * DILATION, params.src_strides) + index % CHANNELS / {{ src_width }}u;
    return Term(offset, select(NEVER_INSIDE, bits.x | bits.y | bits.z, index < TERMS));
}

fn quad_at(index: u32) -> Quad {
    return Quad(
$$ for lane in range(4 // src_width)
        term_at(4u * index + {{ lane }}u),
$$ endfor
    );
}

fn load_term(window: Window, term: Term) -> SrcElement {
    var value = SrcElement();
    if (window.inside & term.needs) == term.needs {
        value = src[window.start + term.offset];
    }
    return value;
}

fn load_quad(window: Window, quad: Quad) -> vec4f {
    return vec4f(
$$ for lane in range(4 // src_width)
        load_term(window, quad[{{ lane }}]),
$$ endfor
    );
}
