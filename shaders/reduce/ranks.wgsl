// rank_of for four values. common/floats.wgsl has only scalars, so that Clang can test it.
fn ranks_of(x: vec4f) -> vec4i {
    return vec4i(rank_of(x.x), rank_of(x.y), rank_of(x.z), rank_of(x.w));
}
