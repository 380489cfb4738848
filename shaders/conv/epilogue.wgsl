// Turns finished sums into stored outputs: dst = activate(sums + residual + bias).
// A reduction that is split over dispatches resumes by taking the sums so far as its residual.

$$ include "common/activation.wgsl"

$$ if has_bias
@group(0) @binding({{ slot() }}) var<storage, read> bias: array<vec4f>;
$$ endif
$$ if has_residual
@group(0) @binding({{ slot() }}) var<storage, read> residual: array<DstElement>;
$$ endif

// Stores the columns 4 * quad to 4 * quad + 3 of one position, as far as they exist.
fn finish(position: u32, quad: u32, sums: vec4f) {
    if position >= params.positions || 4u * quad >= COLUMNS {
        return;
    }
    let offset = position * params.dst_stride + quad * {{ 4 // dst_width }}u;
    var value = sums;
$$ if has_residual and dst_width == 4
    value += residual[offset];
$$ elif has_residual
$$   for lane in range(4)
    if 4u * quad + {{ lane }}u < COLUMNS {
        value[{{ lane }}] += residual[offset + {{ lane }}u];
    }
$$   endfor
$$ endif
$$ if has_bias
    value += bias[params.bias_base + quad];
$$ endif
    value = activate(value);
$$ if dst_width == 4
    dst[params.dst_base + offset] = value;
$$ else
$$   for lane in range(4)
    if 4u * quad + {{ lane }}u < COLUMNS {
        dst[params.dst_base + offset + {{ lane }}u] = value[{{ lane }}];
    }
$$   endfor
$$ endif
}
