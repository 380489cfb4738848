// A box is a workgroup's outputs: some rows and columns of one plane.

const BOX = vec2u{{ tile.box }};

struct Box {
    plane: u32,  // among those of all images
    corner: vec2u,
    window: vec3u,  // the corner of its first output's window
    image: u32,  // where its image and group start in src
}

fn boxes_in_plane() -> vec2u {
    return (params.dst_size.yz + BOX - 1u) / BOX;
}

fn box_at(index: u32, group: u32) -> Box {
    let count = boxes_in_plane();
    let line = index / count.y;
    let plane = line / count.x;
    let corner = vec2u(line % count.x, index % count.y) * BOX;
    return Box(
        plane,
        corner,
        params.origin + vec3u(plane % params.dst_size.x, corner) * STRIDE,
        params.src_base + plane / params.dst_size.x * params.src_image_stride + group * params.src_group_stride,
    );
}

fn position_in(box: Box, offset: vec2u) -> u32 {
    let size = params.dst_size.yz;
    let at = box.corner + offset;
    return select(params.positions, (box.plane * size.x + at.x) * size.y + at.y, all(at < size));
}
