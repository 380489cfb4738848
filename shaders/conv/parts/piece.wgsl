// What every convolution kernel is given: one piece of a channels-last 3D convolution.
//
// A piece computes consecutive output positions and a range of output channels ("columns") in each
// of a few groups, from a box of taps and a range of input channels. A "lane" is one of those
// channels or a word of them: four for an 8-bit dot product, and two for float16 matrix units. The
// taps and their lanes are the piece's "terms". Packed weights are a [term][group][column] matrix,
// padded with the weight of zero.
//
// Coordinates are (depth, height, width). They are unsigned and wrap, so one comparison with
// src_size finds the padding on both sides.

const KERNEL = vec3u{{ kernel }};
const STRIDE = vec3u{{ stride }};
const DILATION = vec3u{{ dilation }};
const LANES = {{ lanes }}u;
const TERMS = {{ terms }}u;
const GROUPS = {{ groups }}u;
const COLUMNS = {{ columns }}u;
// Of one group in the packed weights.
const PACKED_QUADS = {{ packed_columns // 4 }}u;

$$ set operand = {"float": "f32", "integer": "i32", "dot": "u32", "matrix": "u32"}[arithmetic]
$$ set is_quantized = arithmetic in ("integer", "dot")
alias Lane = {{ operand }};
alias Lanes = vec4<Lane>;
alias Sums = {{ "vec4i" if is_quantized else "vec4f" }};

// Bases and strides are in the units that their binding is indexed by.
struct Params {
    src_size: vec3u,  // of the part of src that the piece may read
    src_base: u32,
    src_strides: vec3u,
    src_image_stride: u32,
    origin: vec3u,  // the coordinates of the first output's first tap
    positions: u32,
    dst_size: vec3u,
    dst_base: u32,
    dst_strides: vec3u,
    dst_image_stride: u32,
    src_group_stride: u32,
    src_channel_stride: u32,
    dst_channel_stride: u32,
    carried_stride: u32,
    bias_base: u32,
    workgroups: u32,
    zero: u32,  // which the compiler cannot know
    constants: array<vec4u, {{ expression.constant_vectors }}>,
$$ for name, _, is_list in operands if is_list
    {{ name }}_base: u32,
$$ endfor
$$ if prologue is not none
    prologue_constants: array<vec4u, {{ prologue.constant_vectors }}>,
    first_image: u32,
$$ endif
$$ if team
    // Of the moments: see gather.wgsl.
    first_part: u32,
    image_parts: u32,
    all_parts: u32,
$$ endif
$$ if phases
    first_phase: u32,
    phase_strides: vec3u,
$$ endif
$$ if is_quantized
    src_zero: u32,
    weights_zero: u32,
    dst_zero: u32,
    dst_bounds: vec2u,
    dst_scale: u32,
$$ endif
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;

$$ set expressions = [("", expression)] + ([("prologue_", prologue)] if prologue is not none else [])
$$ include "common/expression.wgsl"

// Returns the depth, height, width and image of an output position.
fn coordinates_of(position: u32) -> vec4u {
    let row = position / params.dst_size.z;
    let plane = row / params.dst_size.y;
    let image = plane / params.dst_size.x;
    return vec4u(vec3u(plane, row, position) - vec3u(image, plane, row) * params.dst_size, image);
}
