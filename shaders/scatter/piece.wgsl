// What every scatter kernel is given: a chunk of index tuples, and a window of dst's blocks with
// a range of their columns. A tuple's key is its block, counted from the first of the window.


const THREADS = {{ threads }}u;
// The key of a tuple that is out of range, or belongs to another window.
const NO_KEY = 0xffffffffu;

// Bases and strides count elements.
struct Params {
    indexed_shape: array<vec4u, 2>,
    tuples: u32,
    first_tuple: u32,
    blocks: u32,
    first_block: u32,
    columns: u32,
    row_stride: u32,  // in dst and in updates
    indices_base: u32,
    updates_base: u32,
    dst_base: u32,
    zero: u32,  // which the compiler cannot know
$$ for field in extra_params | default([])
    {{ field }},
$$ endfor
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
