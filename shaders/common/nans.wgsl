// Counts the labels that are taken from NaN scores, in 64 bits.

@group(0) @binding({{ slot() }}) var<storage, read_write> nans: array<atomic<u32>>;

fn count_if_nan(rank: i32) {
    if rank == RANK_OF_NAN {
        if atomicAdd(&nans[0], 1u) == 0xffffffffu {
            atomicAdd(&nans[1], 1u);
        }
    }
}
