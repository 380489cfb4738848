// What every convolution kernel is given: one piece of a channels-last 3D convolution.
//
// A piece computes consecutive output positions and a range of output channels ("columns"), from
// a box of taps and a range of input channels. Together the taps and channels are its "terms",
// counted with the channel innermost. Packed weights are a zero-padded [term][column] matrix.
//
// Coordinates are (depth, height, width). They are unsigned and wrap, so one comparison with
// src_size finds the padding on both sides.

$$ include "common/grid.wgsl"

const KERNEL = vec3u{{ kernel }};
const STRIDE = vec3u{{ stride }};
const DILATION = vec3u{{ dilation }};
const CHANNELS = {{ channels }}u;
const COLUMNS = {{ columns }}u;
const TERMS = KERNEL.x * KERNEL.y * KERNEL.z * CHANNELS;

// Where channels allow, tensors are read and written as whole vectors.
alias SrcElement = {{ "vec4f" if src_width == 4 else "f32" }};
alias DstElement = {{ "vec4f" if dst_width == 4 else "f32" }};

// Bases and strides count elements of the binding that they belong to.
struct Params {
    src_size: vec3u,  // of the part of src that the piece may read
    src_base: u32,
    src_strides: vec3u,
    src_image_stride: u32,
    origin: vec3u,  // the coordinates of the first output's first tap
    positions: u32,
    dst_size: vec3u,
    dst_base: u32,
    dst_stride: u32,  // between positions, in dst and in the residual
    bias_base: u32,
    workgroups: u32,
    zero: u32,
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<SrcElement>;
@group(0) @binding({{ slot() }}) var<storage, read_write> dst: array<DstElement>;
