// Moves each pair to its place in the order of one digit. See sort_input.wgsl.
//
// In each turn, threads set their bit in their digit's mask. A pair's place among those of its
// digit is then the number of bits before its own, which keeps the sort stable.

$$ set extra_params = ["tiles: u32", "digit: vec2u"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/sort_input.wgsl"
$$ include "common/scan.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read> counts: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read> totals: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> sorted: array<vec2u>;
$$ if is_first_pass
@group(0) @binding({{ slot() }}) var<storage, read_write> kept: u32;
$$ endif

// [word of threads][digit]
var<workgroup> masks: array<array<atomic<u32>, THREADS>, THREADS / 32u>;
var<workgroup> next_place: array<u32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = workgroup_index(id, grid);
    if tile >= params.tiles {
        return;
    }
$$ for word in range(threads // 32)
    atomicStore(&masks[{{ word }}][thread], 0u);
$$ endfor
    let up_to_digit = inclusive_sum(thread, totals[thread]);
    next_place[thread] = up_to_digit - totals[thread] + counts[thread * params.tiles + tile];
$$ if is_first_pass
    if tile == 0u && thread == THREADS - 1u {
        kept = up_to_digit;
    }
$$ endif

    let own_word = thread / 32u;
    let own_bit = 1u << (thread % 32u);
    for (var turn = 0u; turn < TURNS; turn++) {
        let pair = load_pair((tile * TURNS + turn) * THREADS + thread);
        let digit = digit_of(pair.x);
        if pair.x != NO_KEY {
            atomicOr(&masks[own_word][digit], own_bit);
        }
        workgroupBarrier();

        if pair.x != NO_KEY {
            var place = next_place[digit] + countOneBits(atomicLoad(&masks[own_word][digit]) & (own_bit - 1u));
$$ for word in range(threads // 32 - 1)
            if own_word > {{ word }}u {
                place += countOneBits(atomicLoad(&masks[{{ word }}][digit]));
            }
$$ endfor
            sorted[place] = pair;
        }
        workgroupBarrier();

        var moved = 0u;
$$ for word in range(threads // 32)
        moved += countOneBits(atomicExchange(&masks[{{ word }}][thread], 0u));
$$ endfor
        next_place[thread] += moved;
        workgroupBarrier();
    }
}
