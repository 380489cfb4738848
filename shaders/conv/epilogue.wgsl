// Turns finished sums into stored outputs: dst = activate(sums + residual + bias), in dst's type.
// A reduction that is split over dispatches resumes by taking the sums so far as its residual.

$$ from "common/elements.wgsl" import declare_input, declare_dst with context
$$ include "common/activation.wgsl"
$$ if dst_dtype in ("int8", "uint8")
$$   include "conv/requantize.wgsl"
$$ endif

{{ declare_dst(dst_dtype, dst_width) }}
$$ for name, dtype in (("bias", bias_dtype), ("residual", residual_dtype)) if dtype
{{ declare_input(name, dtype, dst_width) }}

// The first `count` columns of a quad.
fn {{ name }}_quad(index: u32, count: u32) -> Sums {
$$   if dst_width == 4
    return load_{{ name }}(index);
$$   else
    let at = index + min(vec4u(0, 1, 2, 3), vec4u(count - 1u));
    return Sums(load_{{ name }}(at.x), load_{{ name }}(at.y), load_{{ name }}(at.z), load_{{ name }}(at.w));
$$   endif
}
$$ endfor
$$ if arithmetic == "dot"
// See zero_point_offsets.wgsl.
@group(0) @binding({{ slot() }}) var<storage, read> offsets: array<vec4i>;
$$ endif

// Stores the columns 4 * quad to 4 * quad + 3 of one position and group, as far as they exist.
fn finish(position: u32, group: u32, quad: u32, sums: Sums) {
    if position >= params.positions || 4u * quad >= COLUMNS {
        return;
    }
    let count = COLUMNS - 4u * quad;
    let column = (group * COLUMNS + 4u * quad) / {{ dst_width }}u;
    var value = sums;
$$ if arithmetic == "dot"
    value += offsets[group * PACKED_QUADS + quad];
$$ endif
$$ if residual_dtype
    value += residual_quad(position * params.residual_stride + column, count);
$$ endif
$$ if bias_dtype
    value += bias_quad(params.bias_base + column, count);
$$ endif
$$ if dst_dtype in ("int8", "uint8")
    value = requantize(value, group * PACKED_QUADS + quad);
$$ elif activation != "identity"
    value = activate(value, bitcast<vec2f>(params.factors));
$$ endif

$$ if dst_has_gaps
    let offset = dot(coordinates_of(position), vec4u(params.dst_strides, params.dst_image_stride));
$$ else
    let offset = position * params.dst_strides.z;
$$ endif
    let index = params.dst_base + offset + column;
$$ if dst_width == 4
    store_dst(index, value);
$$ else
$$   for lane in range(4)
    if count > {{ lane }}u {
        store_dst(index + {{ lane }}u, value[{{ lane }}]);
    }
$$   endfor
$$ endif
}
