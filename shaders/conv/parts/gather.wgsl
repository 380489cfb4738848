// Gathers the moments of a kernel's outputs, for the norm that follows it.
//
// Layout:  moments is [field of a State][image][part][quad of columns].
// Threads: each has one quad of columns, and a team has those of one part of one image.

struct State {
    mean: f32,
    variance: f32,
    count: f32,
}
alias States = array<State, 4>;
$$ include "reduce/moments.wgsl"
$$ with lanes = 4
$$   include "common/team.wgsl"
$$ endwith

@group(0) @binding({{ slot() }}) var<storage, read_write> moments: array<vec4f>;

// A thread has few outputs, and sums their distances from its first, which cancel nothing.
// They are scaled down, so that the sum of their squares overflows no sooner than a variance.
const SCALE = 32.0;
var<private> pivot = vec4f();
var<private> distances = vec4f();
var<private> squares = vec4f();
var<private> gathered = 0.0;

fn gather(value: vec4f) {
    if gathered == 0.0 {
        pivot = value;
    }
    let distance = (value - pivot) * (1.0 / SCALE);
    distances += distance;
    squares += distance * distance;
    gathered += 1.0;
}

// Every thread must call it, with its place in common/team.wgsl.
fn store_moments(thread: u32, image: u32, part: u32, columns: Columns) {
    let shift = distances / max(gathered, 1.0);
    let mean = pivot + shift * SCALE;
    let spread = squares / max(gathered, 1.0) - shift * shift;
    let variance = select(spread, vec4f(), spread < vec4f()) * (SCALE * SCALE);
    let states = merged_in_team(thread, States({% for lane in "xyzw" %}State(mean.{{ lane }}, variance.{{ lane }}, gathered), {% endfor %}));
    if member_of(thread) == 0u && columns.count > 0u {
        let index = params.first_part + image * params.image_parts + part;
$$ for field in ("mean", "variance", "count")
        moments[({{ loop.index0 }}u * params.all_parts + index) * (COLUMNS / 4u) + columns.channel] = vec4f({% for lane in range(4) %}states[{{ lane }}].{{ field }}, {% endfor %});
$$ endfor
    }
}
