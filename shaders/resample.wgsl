// Resamples up to three axes. Each has one tap, two linear ones, or those of a cubic spline.
//
// Layout:  tensors are (outer, depth, height, width, channels). Taps past an edge take the edge.
// Threads: one for `width` neighbouring channels of dst, in each of `planes` parts of outer,
//          which are `part_outer` long. Strides and bases count such loads. For labels, dst has one
//          channel: the largest of src's, so the resampled scores are never stored. If src's channels
//          are regions, which may overlap, the last one with a positive score gives the label.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ include "common/floats.wgsl"

struct Params {
    src_size: vec3u,
    src_base: u32,
    src_strides: vec3u,
    src_outer_stride: u32,
    dst_size: vec3u,
    dst_base: u32,
    dst_channels: u32,
    dst_stride: u32,  // of a position
    src_channels: u32,
    count: u32,
    outer: u32,
    part_outer: u32,
}

struct Sample {
    first: i32,
    fraction: f32,  // how far the position lies past the middle tap, or the first of two
}

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("src", src_dtype, width) }}
{{ declare_output("dst", dst_dtype, width) }}
// Those of the piece's depths, then its heights, then its widths.
@group(0) @binding({{ slot() }}) var<storage, read> samples: array<Sample>;
$$ if labels
$$   include "common/faults.wgsl"
$$ endif
$$ if has_regions
@group(0) @binding({{ slot() }}) var<storage, read> region_labels: array<u32>;
$$ endif

// The weights of the four B-splines that reach a position.
fn b_splines(t: f32) -> vec4f {
    let s = 1.0 - t;
    return vec4f(s * s * s, 4.0 + 3.0 * t * t * (t - 2.0), 4.0 + 3.0 * s * s * (s - 2.0), t * t * t) / 6.0;
}

fn offset_of(sample: Sample, tap: i32, size: u32, stride: u32) -> u32 {
    return u32(clamp(sample.first + tap, 0, i32(size) - 1)) * stride;
}

{# Each axis's function weighs that of the next. #}
$$ set copies = "float" not in dst_dtype and not labels
$$ set value = wide_type("int32" if copies else "float32", width)
fn along_3(index: u32, depth: Sample, height: Sample, width: Sample) -> {{ value }} {
    return {{ value }}(load_src(index));
}

$$ for axis in (2, 1, 0)
$$   set own = ("depth", "height", "width")[axis]
fn along_{{ axis }}(index: u32, depth: Sample, height: Sample, width: Sample) -> {{ value }} {
$$   for tap in range(taps[axis])
    let tap_{{ tap }} = along_{{ axis + 1 }}(index + offset_of({{ own }}, {{ tap }}, params.src_size[{{ axis }}], params.src_strides[{{ axis }}]), depth, height, width);
$$   endfor
$$   if taps[axis] == 1
    return tap_0;
$$   elif taps[axis] == 2
    return {{ value }}(
$$     for lane in ((".x", ".y", ".z", ".w") if width == 4 else ("",))
        gated(tap_0{{ lane }}, 1.0 - {{ own }}.fraction) + gated(tap_1{{ lane }}, {{ own }}.fraction),
$$     endfor
    );
$$   else
    // The spline's four coefficients there, which a filter makes of the samples.
    var coefficients = vec4f(0.0);
$$     for tap in range(taps[axis])
    coefficients += tap_{{ tap }} * vec4f({{ prefilter[tap:tap + 4] | reverse | join(", ") }});
$$     endfor
    return dot(coefficients, b_splines({{ own }}.fraction));
$$   endif
}

$$ endfor
{{ entry_point(threads) }} {
{{ own_index(threads) }}
    let position = index / params.dst_channels;
    let row = position / params.dst_size.z;
    let plane = row / params.dst_size.y;
    let outer = plane / params.dst_size.x;
    let at = vec3u(plane, row, position) - vec3u(outer, plane, row) * params.dst_size;
    let channel = index - position * params.dst_channels;
    let depth = samples[at.x];
    let height = samples[params.dst_size.x + at.y];
    let width = samples[params.dst_size.x + params.dst_size.y + at.z];
$$ if labels
    var best = RANK_OF_LOWEST - 1;
    var label = 0u;
    let base = params.src_base + outer * params.src_outer_stride;
    for (var channel = 0u; channel < params.src_channels; channel++) {
        let rank = rank_of(along_0(base + channel, depth, height, width));
$$   if has_regions
        label = select(label, region_labels[channel], rank > 0);
$$   else
        label = select(label, channel, rank > best);
$$   endif
        best = max(best, rank);
    }
    check_score(best);
    store_dst(params.dst_base + index, i32(label));
$$ else
$$   for plane in range(planes)
    let outer_{{ plane }} = outer + {{ plane }}u * params.part_outer;
    let value_{{ plane }} = along_0(params.src_base + min(outer_{{ plane }}, params.outer - 1u) * params.src_outer_stride + channel, depth, height, width);
$$   endfor
    let part_positions = params.count / params.dst_channels;
$$   for plane in range(planes)
    if outer_{{ plane }} < params.outer {
        store_dst(params.dst_base + (position + {{ plane }}u * part_positions) * params.dst_stride + channel, value_{{ plane }});
    }
$$   endfor
$$ endif
}
