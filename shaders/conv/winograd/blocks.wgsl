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
fn block_at(index: u32, planes: u32) -> Block {
    let spacing = DILATION.yz;
    let band = 4u * spacing;
    let count = params.dst_size.yz / band * spacing + min(params.dst_size.yz % band, spacing);
    let line = index / count.y;
    let plane = line / count.x;
    let at = vec2u(line % count.x, index % count.y);
    return Block(vec3u(plane % planes, at / spacing * band + at % spacing), plane / planes);
}

fn exists(block: Block) -> bool {
    return block.image < params.positions / (params.dst_size.x * params.dst_size.y * params.dst_size.z);
}
