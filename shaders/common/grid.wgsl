// A dispatch is a line of workgroups, folded over three axes because one holds only 65,535.
// Folding may add a few past the end of the line, which must do nothing.
fn workgroup_index(id: vec3u, grid: vec3u) -> u32 {
    return (id.z * grid.y + id.y) * grid.x + id.x;
}
