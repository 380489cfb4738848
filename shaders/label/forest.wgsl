// What the labelling kernels share: the runs of an array, and the forest that joins them.
//
// The array is flat, in C order. A word is 32 of its voxels, and a block is THREADS words. A run is
// a stretch of equal, nonzero voxels within one row and one block. The runs of a block are numbered
// in order from the index of its first voxel, so an earlier run always has a lower number.
//
// `parents` holds for each run an earlier run of its component or, if it knows none, the bit ROOT.
// A component's root is thus its first run, in whatever order the threads have worked.

const THREADS = {{ threads }}u;
const BLOCK = 32u * THREADS;
const ROOT = 0x80000000u;

struct Word {
    filled: u32,  // a bit for each voxel that is not zero
    starts: u32,  // for each that starts a run
    stops: u32,  // for each that follows the end of a run in its row
    first_run: u32,  // the number of the first run that starts in this word or later in its block
}

// Returns a mask of the lowest `count` bits, for any count.
fn low_bits(count: u32) -> u32 {
    return select((1u << (count & 31u)) - 1u, 0xffffffffu, count >= 32u);
}

// Returns the run of a word's filled voxel.
fn run_in(word: Word, bit: u32) -> u32 {
    return word.first_run + countOneBits(word.starts << (31u - bit)) - 1u;
}

// Returns a bit for each of the 32 voxels from `first` that is among the first `length` of a row or
// plane. `period` holds the voxels of that row or plane, then a mask of their multiples below 32.
fn leading_voxels(first: u32, period: vec2u, length: u32) -> u32 {
    let phase = first % period.x;
    let ahead = period.x - phase;
    let later_starts = select(0u, period.y << (ahead & 31u), ahead < 32u);
    return low_bits(length - min(phase, length)) | (later_starts * low_bits(length));
}
