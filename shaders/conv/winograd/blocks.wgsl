// Winograd's method takes 6 inputs, one dilation apart, to 4 outputs of 3 taps or to 2 of 5. Inputs
// and taps are transformed to values at 6 points, where convolving is multiplying. A block does so
// along the height and the width, and a deep one along the depth too.
//
// Layout:  values are [image][block][point in depth, across and down][quad of channels].
// Threads: each has one quad of one plane of a block.

$$ from "conv/winograd/points.wgsl" import declare_points
{{ declare_points() }}

struct Block {
    corner: vec3u,  // of its first output
    image: u32,
}

const BLOCK = vec3u{{ block }};
const POINTS = {{ 216 if is_deep else 36 }}u;
// Blocks interleave to fill bands of so many dilations.
const SPACING = vec3u({{ "DILATION.x" if is_deep else "1u" }}, DILATION.yz);
const BAND = BLOCK * SPACING;

fn blocks_in(size: vec3u) -> vec3u {
    return size / BAND * SPACING + min(size % BAND, SPACING);
}

fn block_at(index: u32, size: vec3u) -> Block {
    let count = blocks_in(size);
    let line = index / count.z;
    let plane = line / count.y;
    let at = vec3u(plane, line, index) % count;
    return Block(at / SPACING * BAND + at % SPACING, plane / count.x);
}

fn exists(image: u32) -> bool {
    return image < params.positions / (params.dst_size.x * params.dst_size.y * params.dst_size.z);
}
