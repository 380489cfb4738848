// Winograd's F(4 × 4, 3 × 3) computes a block of 4 × 4 outputs, one dilation apart, from 6 × 6
// inputs. Both are transformed to values at 36 points, where convolving is multiplying. Along each
// axis the points are 0, 1, -1, 2, -2 and infinity.
//
// Layout:  values are [image][plane][block down][block across][point][quad of channels].
// Threads: each has one quad of one block.

struct Block {
    corner: vec3u,  // its plane, and its first output's row and column
    image: u32,
}

// Blocks interleave to fill bands of four dilations.
const SPACING = DILATION.yz;
const BAND = 4u * SPACING;

fn blocks_in_plane() -> vec2u {
    return params.dst_size.yz / BAND * SPACING + min(params.dst_size.yz % BAND, SPACING);
}

fn block_at(index: u32, planes: u32) -> Block {
    let count = blocks_in_plane();
    let line = index / count.y;
    let plane = line / count.x;
    let at = vec2u(line % count.x, index % count.y);
    return Block(vec3u(plane % planes, at / SPACING * BAND + at % SPACING), plane / planes);
}

fn exists(image: u32) -> bool {
    return image < params.positions / (params.dst_size.x * params.dst_size.y * params.dst_size.z);
}
