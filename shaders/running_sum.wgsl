// Adds up the elements along an axis, and stores each partial sum.
//
// Layout:  the box is (outer, segments of the axis, inner). `step` leads from one element of a
//          segment to the next, and `before` has the sum of all earlier segments.
// Threads: one team for each segment. Each member takes `share` consecutive elements. If
//          they are adjacent in memory, the sums are staged, so that neighbours store neighbours.

$$ from "common/elements.wgsl" import declare_input, declare_output, wide_type with context
$$ from "common/strided.wgsl" import strided_params, coordinates, offset

struct Params {
    count: u32,
    step: u32,
    length: u32,  // of the axis, from the piece's first segment on
{{ strided_params(["src", "dst"] + ["before"] * has_segments, 3) }}
}

alias Number = {{ wide_type(dst_dtype, 1) }};
$$ include "common/members.wgsl"
$$ if team.size > 1
var<workgroup> totals: array<Number, {{ team.threads }}>;
$$ endif
$$ if is_staged
// An odd pitch puts the members' sums in different banks.
$$   set pitch = share + 1 - share % 2
var<workgroup> stage: array<Number, {{ team.threads * pitch }}>;
$$ endif

@group(0) @binding({{ slot() }}) var<uniform> params: Params;
{{ declare_input("src", src_dtype, 1) }}
$$ if has_segments
{{ declare_input("before", "float32" if "float" in dst_dtype else "int32", 1) }}
$$ endif
{{ declare_output("dst", dst_dtype, 1) }}

// The sum of the team's earlier members. Every thread must call it.
fn sum_before(thread: u32, own: Number) -> Number {
$$ if team.size > 1
    let member = member_of(thread);
    var sum = own;
    totals[thread] = sum;
    workgroupBarrier();
    for (var distance = 1u; distance < TEAM; distance *= 2u) {
        if member >= distance {
            sum += totals[thread - distance * RUN];
        }
        workgroupBarrier();
        totals[thread] = sum;
        workgroupBarrier();
    }
    if member > 0u {
        return totals[thread - RUN];
    }
$$ endif
    return Number(0);
}

{{ entry_point(team.threads) }} {
    // A team past the last must still meet the barriers.
    let wanted = workgroup_index(id, grid) * {{ team.outputs }}u + team_of(thread);
{{ coordinates("min(wanted, params.count - 1u)", 0, 3) }}
    let first = member_of(thread) * {{ share }}u;
    let end = select(0u, params.length - at_1 * TEAM * {{ share }}u, wanted < params.count);
    let source = params.src_base + {{ offset("src", 0, 3) }} + first * params.step;
    let destination = params.dst_base + {{ offset("dst", 0, 3) }};

    let sum_0 = Number(0);
$$ for turn in range(share)
    var sum_{{ turn + 1 }} = sum_{{ turn }};
    if first + {{ turn }}u < end {
        sum_{{ turn + 1 }} += Number(load_src(source + {{ turn }}u * params.step));
    }
$$ endfor
    var start = sum_before(thread, sum_{{ share }});
$$ if has_segments
    start += load_before(params.before_base + {{ offset("before", 0, 3) }});
$$ endif
$$ for turn in range(share)
$$   set sum = "start + sum_%d" % (turn if is_exclusive else turn + 1)
$$   if is_staged
    stage[thread * {{ pitch }}u + {{ turn }}u] = {{ sum }};
$$   else
    if first + {{ turn }}u < end {
        store_dst(destination + (first + {{ turn }}u) * params.step, {{ sum }});
    }
$$   endif
$$ endfor
$$ if is_staged
    workgroupBarrier();
    for (var place = member_of(thread); place < min(end, TEAM * {{ share }}u); place += TEAM) {
        let holder = thread - member_of(thread) + place / {{ share }}u;
        store_dst(destination + place, stage[holder * {{ pitch }}u + place % {{ share }}u]);
    }
$$ endif
}
