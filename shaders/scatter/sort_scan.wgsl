// Replaces each count by the sum of those in earlier tiles, and totals each digit.
//
// Threads: a workgroup takes a digit, or several if the grid is small, and a thread a run of tiles.

$$ set extra_params = ["tiles: u32"]
$$ include "scatter/piece.wgsl"
$$ include "common/scan.wgsl"

@group(0) @binding({{ slot() }}) var<storage, read_write> counts: array<u32>;
@group(0) @binding({{ slot() }}) var<storage, read_write> totals: array<u32>;

{{ entry_point("THREADS") }} {
    let share = (params.tiles + THREADS - 1u) / THREADS;
    for (var digit = workgroup_index(id, grid); digit < THREADS; digit += grid.x * grid.y * grid.z) {
        let start = digit * params.tiles + min(thread * share, params.tiles);
        let end = digit * params.tiles + min(thread * share + share, params.tiles);
        var own = 0u;
        for (var index = start; index < end; index++) {
            own += counts[index];
        }
        var sum = inclusive_sum(thread, own) - own;
        for (var index = start; index < end; index++) {
            let count = counts[index];
            counts[index] = sum;
            sum += count;
        }
        if thread == THREADS - 1u {
            totals[digit] = sum;
        }
    }
}
