// A strip is a thread's outputs down the height, spaced so that their windows share input rows.
// SPACING strips interleave to fill a band of rows. Neighbouring strips run along the width.

const SPACING = {{ tile.spacing(stride, dilation) }}u;
const BAND_ROWS = SPACING * {{ tile.thread_rows }}u;

struct Strip {
    position: u32,  // of its first output
    rows_left: u32,  // in dst, from that output down
    corner: vec3u,  // of that output's window
    image: u32,  // where its image starts in src
}

fn strip_at(index: u32) -> Strip {
    let size = params.dst_size;
    let strips_down = size.y / BAND_ROWS * SPACING + min(size.y % BAND_ROWS, SPACING);
    let line = index / size.z;
    let plane = line / strips_down;
    let down = line % strips_down;
    let at = vec3u(plane % size.x, down / SPACING * BAND_ROWS + down % SPACING, index % size.z);
    return Strip(
        (plane * size.y + at.y) * size.z + at.z,
        size.y - at.y,
        params.origin + at * STRIDE,
        params.src_base + plane / size.x * params.src_image_stride,
    );
}

fn output_of(strip: Strip, row: u32, columns: Columns) -> Output {
    let position = strip.position + row * SPACING * params.dst_size.z;
    return output_at(select(params.positions, position, row * SPACING < strip.rows_left), columns);
}
