// Pads and crops bytes, whatever their type.
//
// Layout:  a tensor is rows of blocks. A row is the innermost axis that changes, and a block is
//          all that lies inside that axis. Offsets count bytes of the whole tensor.
// Threads: each writes whole 16-byte vectors of dst, so no two share a word. Most are one run of
//          src, and are copied. Those on a seam must be built from units of 1, 2 or 4 bytes. The
//          workgroup lists them for afterwards, or every thread would wait for a neighbour's.
// Passes:  src is bound as a window. If a piece of dst needs several, each pass keeps the bytes
//          that come from the others.

const UNIT = {{ unit }}u;
const THREADS = {{ threads }}u;
const TURNS = {{ turns }}u;
// As an index or offset of src: the constant goes here.
const NOWHERE = 0xffffffffu;

struct Axis {
    size: u32,  // in src
    before: u32,  // padding
    cropped: u32,  // before
    dst_size: u32,
}

fn axis_of(packed: vec4u) -> Axis {
    return Axis(packed.x, packed.y, packed.z, packed.w);
}

struct Params {
    outer_axes: array<vec4u, {{ [outer_axes, 1] | max }}>,  // innermost first
    row: vec4u,  // the same in bytes
    fill: vec4u,
    block_bytes: u32,
    first_vector: u32,
    vectors: u32,
    dst_base: u32,
    window_start: u32,
    window_bytes: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<{{ "vec4u" if unit == 16 else "u32" }}>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<vec4u>;

// The index of src that lands at `padded`, an index of the padded axis that is outside src.
fn source_of_padding(padded: u32, size: u32, before: u32) -> u32 {
$$ if mode == "constant"
    return NOWHERE;
$$ else
    let is_before = padded < before;
    let distance = select(padded - before - size, before - 1u - padded, is_before);
    let last = size - 1u;
    // Counted inwards from the nearer edge.
$$   if mode == "edge"
    let inwards = 0u;
$$   elif mode == "wrap"
    let inwards = last - distance{{ " % size" if repeats }};
$$   elif not repeats
    let inwards = distance{{ " + 1u" if mode == "reflect" }};
$$   else
    // A reflection doesn't repeat the edge, unless that is all there is.
    let skipped = {{ "min(last, 1u)" if mode == "reflect" else "0u" }};
    let period = size - skipped;
    let phase = distance % period + skipped;
    let inwards = select(last - phase, phase, distance / period % 2u == 0u);
$$   endif
    return select(last - inwards, inwards, is_before);
$$ endif
}

// The offset in src of a row of dst.
fn source_of_row(row: u32) -> u32 {
    var rest = row;
    var stride = axis_of(params.row).size;
    var offset = 0u;
    var is_constant = false;
$$ for number in range(outer_axes)
    {
        let axis = axis_of(params.outer_axes[{{ number }}]);
        let padded = {{ "rest" if loop.last else "rest % axis.dst_size" }} + axis.cropped;
        var index = padded - axis.before;
        if index >= axis.size {
            index = source_of_padding(padded, axis.size, axis.before);
            is_constant = {{ "true" if mode == "constant" else "false" }};
        }
        offset += index * stride;
        stride *= axis.size;
        rest /= axis.dst_size;
    }
$$ endfor
    return select(offset, NOWHERE, is_constant);
}

// Bytes that are consecutive in both tensors.
struct Run {
    source: u32,
    bytes: u32,
}

fn run_at(row_source: u32, column: u32) -> Run {
    let row = axis_of(params.row);
    let padded = column + row.cropped;
    let inside = padded - row.before;
    let to_end = row.dst_size - column;
    let is_inside = inside < row.size;
    let own = vec2u(row_source + inside, min(row.size - inside, to_end));
$$ if mode == "constant"
    let has_source = row_source != NOWHERE;
    let gap = select(to_end, min(row.before - padded, to_end), has_source & (padded < row.before));
    let run = select(vec2u(NOWHERE, gap), own, has_source & is_inside);
$$ else
    let bytes = {{ "%du" % small_block if small_block else "params.block_bytes" }};
    let block = source_of_padding(padded / bytes, row.size / bytes, row.before / bytes);
    let run = select(vec2u(row_source + block * bytes + padded % bytes, bytes - padded % bytes), own, is_inside);
$$ endif
    return Run(run.x, run.y);
}

fn load_vector(offset: u32) -> vec4u {
$$ if unit == 16
    return src[offset / 16u];
$$ else
    let first = offset / 4u;
    let words = vec4u(src[first], src[first + 1u], src[first + 2u], src[first + 3u]);
$$   if unit == 4
    return words;
$$   else
    let following = vec4u(words.yzw, src[(offset + 15u) / 4u]);
    let shift = vec4u(offset % 4u * 8u);
    // Two shifts, because one of 32 bits would do nothing.
    return (words >> shift) | ((following << vec4u(1u)) << (vec4u(31u) - shift));
$$   endif
$$ endif
}

// Returns false if the vector lies on a seam, or across the edge of the window.
fn copy_vector(vector: u32) -> bool {
    let start = (params.first_vector + vector) * 16u;
    let run = run_at(source_of_row(start / axis_of(params.row).dst_size), start % axis_of(params.row).dst_size);
    let offset = run.source - params.window_start;
    if run.bytes < 16u {
        return false;
    }
    var value = params.fill;
    if run.source != NOWHERE {
$$ if is_one_of_several
        if offset > params.window_bytes - 16u {
            // Offsets before the window wrap, and so are large too.
            let is_for_another_pass = min(offset, offset + 15u) >= params.window_bytes;
            return is_for_another_pass;
        }
$$ endif
        value = load_vector(offset);
    }
    dst[params.dst_base + vector] = value;
    return true;
}

$$ if unit < 16
var<workgroup> seam_count: atomic<u32>;
var<workgroup> seams: array<u32, THREADS * TURNS>;

fn build_vector(vector: u32) {
    let start = (params.first_vector + vector) * 16u;
    var row = start / axis_of(params.row).dst_size;
    var column = start % axis_of(params.row).dst_size;
    var row_source = source_of_row(row);
    var next_row_source = source_of_row(row + 1u);
    var value = {{ "dst[params.dst_base + vector]" if is_one_of_several else "params.fill" }};
$$   for byte in range(0, 16, unit)
    {
        let source = run_at(row_source, column).source;
        let offset = source - params.window_start;
        // The last vector may overhang dst, and find sources outside the window there.
        let is_bound = (source != NOWHERE) & (offset < params.window_bytes);
        let loaded = src[select(0u, offset / 4u, is_bound)] >> (offset % 4u * 8u);
        let old = {{ "select(value, params.fill, source == NOWHERE)" if is_one_of_several else "value" }}[{{ byte // 4 }}];
        let bits = select(old >> {{ byte % 4 * 8 }}u, loaded, is_bound);
        value[{{ byte // 4 }}] = insertBits(value[{{ byte // 4 }}], bits, {{ byte % 4 * 8 }}u, 8u * UNIT);
        column += UNIT;
        if column == axis_of(params.row).dst_size {
            column = 0u;
            row++;
            row_source = next_row_source;
$$     if has_short_rows
            next_row_source = source_of_row(row + 1u);
$$     endif
        }
    }
$$   endfor
    dst[params.dst_base + vector] = value;
}
$$ endif

{{ entry_point("THREADS") }} {
$$ if unit < 16
    if thread == 0u {
        atomicStore(&seam_count, 0u);
    }
    workgroupBarrier();
$$ endif
    let first = workgroup_index(id, grid) * THREADS * TURNS + thread;
    for (var turn = 0u; turn < TURNS; turn++) {
        let vector = first + turn * THREADS;
        if vector < params.vectors && !copy_vector(vector) {
$$ if unit < 16
            seams[atomicAdd(&seam_count, 1u)] = vector;
$$ endif
        }
    }
$$ if unit < 16
    workgroupBarrier();
    for (var seam = thread; seam < atomicLoad(&seam_count); seam += THREADS) {
        build_vector(seams[seam]);
    }
$$ endif
}
