// Reads one group of src as the [position][term] matrix of im2col, which is never built.
//
// Padding costs one test a load. A window has a bit for each kernel plane, row and column that
// lies inside src, and a term has the three bits that it needs. So the kernel's three sizes may
// add up to at most 31: the last bit is one that no window has.

// A kernel that goes through some axes of the taps by itself sets `walked`, with 1 for those.
$$ set walked = walked | default(kernel)
const WALKED = vec3u{{ walked }};
const WALKED_TERMS = WALKED.x * WALKED.y * WALKED.z * LANES;
const NEVER_INSIDE = 0x80000000u;

struct Window {
    start: u32,
    inside: u32,
$$ if prologue is not none
    image: u32,
$$ endif
}

struct Term {
    offset: u32,
    needs: u32,
$$ if has_half_lane
    // A tap's last lane has one channel. The value beside it could be NaN, so it is masked off.
    mask: u32,
$$ endif
}

// Four consecutive terms: a Term for each load, which names its first.
alias Quad = array<Term, {{ 4 // src_width }}>;

// `start` is where its image and group begin in src. Only a prologue needs the number of the `image`.
fn window_from(corner: vec3u, start: u32, image: u32, exists: bool) -> Window {
    var inside = 0u;
$$ for axis in range(3)
$$   for tap in range(walked[axis])
    inside |= select(0u, {{ 2 ** (walked[:axis] | sum + tap) }}u, corner[{{ axis }}] + {{ tap * dilation[axis] }}u < params.src_size[{{ axis }}]);
$$   endfor
$$ endfor
    return Window(start + dot(corner, params.src_strides), select(0u, inside, exists){{ ", image" if prologue is not none }});
}

fn window_at(position: u32, group: u32) -> Window {
    let start = params.src_base + group * params.src_group_stride;
$$ if is_pointwise
    // src is that matrix already. What is computed for positions past the last is never stored.
    let row = min(position, params.positions - 1u);
    return Window(start + row * params.src_strides.z, 7u{{ ", coordinates_of(row).w" if prologue is not none }});
$$ else
    let at = coordinates_of(position);
    return window_from(params.origin + at.xyz * STRIDE, start + at.w * params.src_image_stride, at.w, position < params.positions);
$$ endif
}

fn term_at(index: u32) -> Term {
$$ if is_pointwise and tile.granules[0] > 1 and lanes % tile.granules[0] == 0 and not has_half_lane
    // The stages end with the terms, so none needs a test.
    return Term(index / {{ src_width }}u * load_stride(), 0u);
$$ else
    let tap = index / LANES;
    let at = vec3u(tap / (WALKED.y * WALKED.z), tap / WALKED.z % WALKED.y, tap % WALKED.z);
    let bits = vec3u(1u) << (at + vec3u(0u, WALKED.x, WALKED.x + WALKED.y));
    let offset = dot(at * DILATION, params.src_strides) + index % LANES / {{ src_width }}u * load_stride();
    let needs = select(NEVER_INSIDE, bits.x | bits.y | bits.z, index < WALKED_TERMS);
    return Term(offset, needs{{ ", select(~0u, 0xffffu, index % LANES == LANES - 1u)" if has_half_lane }});
$$ endif
}

fn terms_from(first: u32) -> Quad {
    return Quad(
$$ for lane in range(0, 4, src_width)
        term_at(first + {{ lane }}u),
$$ endfor
    );
}

fn quad_at(index: u32) -> Quad {
    return terms_from(4u * index);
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
$$ if prologue is not none
    // Only a pointwise layer has a prologue here, so a term's offset is its quad of channels.
    image: u32,
    term: Term,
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
$$ if prologue is not none
    fetched.image = window.image;
    fetched.term = quad[0];
$$ endif
    return fetched;
}

fn lanes_of_quad(fetched: Fetched) -> Lanes {
    let lanes = Lanes(
$$ for part in range(4 // src_width)
        lanes_of(fetched.raw[{{ part }}], fetched.index[{{ part }}]),
$$ endfor
    ){{ " & fetched.mask" if has_half_lane }};
$$ if prologue is not none
    let values = prepared{{ "_halves" if arithmetic == "matrix" }}(lanes, fetched.image, fetched.term.offset % (LANES / 4u));
    return bitcast<Lanes>(select(bitcast<vec4u>(values), vec4u(), fetched.term.needs == NEVER_INSIDE));
$$ else
    return lanes;
$$ endif
}
