// Reads src, of any type, as lanes: four or two at an index where channels are aligned, or else one.

$$ from "common/elements.wgsl" import declare_input with context

$$ set lane_channels = {"dot": 4, "matrix": 2}.get(arithmetic, 1)
alias Loaded = {{ "vec%d<Lane>" % src_width if src_width > 1 else "Lane" }};

// The distance between the indices of two loads in a row.
fn load_stride() -> u32 {
$$ if src_is_planar
    return params.src_channel_stride;
$$ else
    return {{ lane_channels if src_unit == 1 else 1 }}u;
$$ endif
}

$$ if lane_channels == 1
{{ declare_input("src", src_dtype, src_width) }}
$$ elif src_unit > 1
alias src_raw = Loaded;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<Loaded>;

fn fetch_src(index: u32) -> Loaded {
    return src[index];
}

fn widen_src(raw: Loaded, index: u32) -> Loaded {
    return raw;
}
$$ else
// A lane may straddle two words. Values past the last channel meet weights that stand for zero.
alias src_raw = vec2u;
@group(0) @binding({{ slot() }}) var<storage, read> src: array<u32>;

fn fetch_src(index: u32) -> vec2u {
    return vec2u(src[index / {{ lane_channels }}u], src[(index + {{ lane_channels - 1 }}u) / {{ lane_channels }}u]);
}

fn widen_src(raw: vec2u, index: u32) -> u32 {
    let shift = index % {{ lane_channels }}u * {{ 32 // lane_channels }}u;
    return (raw.x >> shift) | ((raw.y << 1u) << (31u - shift));
}
$$ endif

$$ if prologue is not none
$$   include "conv/parts/prologue.wgsl"

$$ endif
// What padding reads as: a real zero.
fn src_padding() -> src_raw {
    return src_raw({{ "(params.src_zero & 0xffu) * 0x01010101u" if arithmetic in ("integer", "dot") else 0 }});
}

fn lanes_of(raw: src_raw, index: u32) -> Loaded {
    return Loaded(widen_src(raw, index)){{ " - bitcast<i32>(params.src_zero)" if arithmetic == "integer" }};
}
