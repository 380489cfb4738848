// Reads one group of src as the [position][term] matrix of im2col, which is never built.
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
$$ if has_half_lane
    // A tap's last lane has one channel. The value beside it could be NaN, so it is masked off.
    mask: u32,
$$ endif
}

// Four consecutive terms. One vector holds them all, or each is found by itself.
alias Quad = array<Term, {{ 4 // src_width }}>;

fn window_at(position: u32, group: u32) -> Window {
$$ if is_pointwise
    // src is that matrix already.
    let start = params.src_base + group * params.src_group_stride + position * params.src_strides.z;
    return Window(start, select(0u, 7u, position < params.positions));
$$ else
    let at = coordinates_of(position);
    let corner = params.origin + at.xyz * STRIDE;

    var inside = 0u;
$$ for axis in range(3)
$$   for tap in range(kernel[axis])
    inside |= select(0u, {{ 2 ** (kernel[:axis] | sum + tap) }}u, corner[{{ axis }}] + {{ tap * dilation[axis] }}u < params.src_size[{{ axis }}]);
$$   endfor
$$ endfor
    let image = params.src_base + at.w * params.src_image_stride + group * params.src_group_stride;
    let start = image + dot(corner, params.src_strides);
    return Window(start, select(0u, inside, position < params.positions));
$$ endif
}

fn term_at(index: u32) -> Term {
    let tap = index / LANES;
    let at = vec3u(tap / (KERNEL.y * KERNEL.z), tap / KERNEL.z % KERNEL.y, tap % KERNEL.z);
    let bits = vec3u(1u) << (at + vec3u(0u, KERNEL.x, KERNEL.x + KERNEL.y));
    let offset = dot(at * DILATION, params.src_strides) + index % LANES / {{ src_width }}u * load_stride();
    let needs = select(NEVER_INSIDE, bits.x | bits.y | bits.z, index < TERMS);
    return Term(offset, needs{{ ", select(~0u, 0xffffu, index % LANES == LANES - 1u)" if has_half_lane }});
}

fn quad_at(index: u32) -> Quad {
    return Quad(
$$ for lane in range(4 // src_width)
        term_at(4u * index + {{ lane }}u),
$$ endfor
    );
}

fn fetch_term(window: Window, term: Term) -> src_raw {
    var raw = src_padding();
    if (window.inside & term.needs) == term.needs {
        raw = fetch_src(window.start + term.offset);
    }
    return raw;
}

// Widening is a step of its own, so that a kernel need not wait for a load until it uses it.
struct Fetched {
    raw: array<src_raw, {{ 4 // src_width }}>,
    index: array<u32, {{ 4 // src_width }}>,
$$ if has_half_lane
    mask: vec4u,
$$ endif
}

fn fetch_quad(window: Window, quad: Quad) -> Fetched {
    var fetched: Fetched;
$$ for part in range(4 // src_width)
    fetched.raw[{{ part }}] = fetch_term(window, quad[{{ part }}]);
    fetched.index[{{ part }}] = window.start + quad[{{ part }}].offset;
$$   if has_half_lane
    fetched.mask[{{ part }}] = quad[{{ part }}].mask;
$$   endif
$$ endfor
    return fetched;
}

fn lanes_of_quad(fetched: Fetched) -> Lanes {
    return Lanes(
$$ for part in range(4 // src_width)
        lanes_of(fetched.raw[{{ part }}], fetched.index[{{ part }}]),
$$ endfor
    ){{ " & fetched.mask" if has_half_lane }};
}
