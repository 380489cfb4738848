// Turns finished sums into stored outputs: dst = expression(sums + bias, operands), in dst's type.
// An operand is laid out and bound as dst is, or is a list like the bias. A reduction that is split
// over dispatches resumes from the sums that are carried over.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ set has_epilogue = expression.terms | length > 1
$$ set is_requantised = dst_dtype in ("int8", "uint8")
$$ if is_requantised
$$   include "conv/parts/requantize.wgsl"
$$ endif

{{ declare_output("dst", dst_dtype, dst_width) }}
$$ for name, dtype, _ in (("bias", bias_dtype, True), ("carried", carried_dtype, False)) + operands if dtype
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

// What all positions share of the columns 4 * quad to 4 * quad + 3 of a group.
struct Columns {
    count: u32,  // of those that exist, or more if all do
    channel: u32,  // of the first among those of all groups, in units of a store
    offset: u32,  // in dst, from the position's start
    addend: Sums,
$$ for name, _, is_list in operands if is_list
    {{ name }}: Sums,
$$ endfor
$$ if is_requantised
    scales: Scales,
$$ endif
}

fn dst_channel_stride() -> u32 {
    return {{ "params.dst_channel_stride" if dst_is_planar else "1u" }};
}

fn columns_at(group: u32, wanted_quad: u32) -> Columns {
    let quad = min(wanted_quad, (COLUMNS - 1u) / 4u);
    let count = COLUMNS - 4u * quad;
    var columns: Columns;
    columns.count = select(0u, count, quad == wanted_quad);
    columns.channel = (group * COLUMNS + 4u * quad) / {{ dst_width }}u;
$$ if phases
    // Each phase has the same channels of another pixel.
    const PHASES = vec3u{{ phases }};
    let phase = params.first_phase + columns.channel / {{ group_columns // dst_width }}u;
    let pixel = vec3u(phase / PHASES.z / PHASES.y, phase / PHASES.z, phase) % PHASES;
    let channel = columns.channel % {{ group_columns // dst_width }}u;
    columns.offset = dot(pixel, params.phase_strides) + channel;
$$ else
    let channel = columns.channel;
    columns.offset = channel * dst_channel_stride();
$$ endif
$$ if bias_dtype
    columns.addend = bias_quad(params.bias_base + channel, count);
$$ endif
$$ for name, _, is_list in operands if is_list
    columns.{{ name }} = {{ name }}_quad(params.{{ name }}_base + channel, count);
$$ endfor
$$ if arithmetic == "dot"
    columns.addend += offsets[group * PACKED_QUADS + quad];
$$ endif
$$ if is_requantised
    columns.scales = scales_at(group * PACKED_QUADS + quad);
$$ endif
    return columns;
}

$$ if team
$$   include "conv/parts/gather.wgsl"

$$ endif
// One position's quad of columns. A kernel asks for several before it finishes any, so that their
// loads wait for memory together.
struct Output {
    exists: bool,
    index: u32,
$$ for name, dtype, is_list in (("carried", carried_dtype, False),) + operands if dtype and not is_list
    {{ name }}: Sums,
$$ endfor
}

fn output_at(position: u32, columns: Columns) -> Output {
$$ if dst_has_gaps
    let offset = dot(coordinates_of(position), vec4u(params.dst_strides, params.dst_image_stride));
$$ else
    let offset = position * params.dst_strides.z;
$$ endif
    let exists = position < params.positions && columns.count > 0u;
    let index = params.dst_base + offset + columns.offset;
    let count = max(columns.count, 1u);
    return Output(
        exists,
        index,
$$ if carried_dtype
        carried_quad(select(0u, position * params.carried_stride + columns.channel, exists), count),
$$ endif
$$ for name, _, is_list in operands if not is_list
        {{ name }}_quad(select(params.dst_base, index, exists), count),
$$ endfor
    );
}

fn finish(output: Output, columns: Columns, sums: Sums) {
    if !output.exists {
        return;
    }
    var value = sums;
$$ if carried_dtype
    value += output.carried;
$$ endif
$$ if bias_dtype or arithmetic == "dot"
    value += columns.addend;
$$ endif
$$ if is_requantised
    value = requantize(value, columns.scales);
$$ elif has_epilogue
    value = Sums(
$$   for lane in "xyzw"
        evaluate(value.{{ lane }}, {% for name, _, is_list in operands %}{{ "columns" if is_list else "output" }}.{{ name }}.{{ lane }}, {% endfor %}),
$$   endfor
    );
$$ endif
$$ if team
    gather(stored_dst(value, params.zero));
$$ endif

$$ if dst_width == 4
    store_dst(output.index, value);
$$ else
$$   for lane in range(4)
    if columns.count > {{ lane }}u {
        store_dst(output.index + {{ lane }}u * dst_channel_stride(), value[{{ lane }}]);
    }
$$   endfor
$$ endif
}
