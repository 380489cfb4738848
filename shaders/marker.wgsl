// Changes nothing. The profiler runs it before and after a copy, since only a pass can write
// timestamps, and on Metal only one with a dispatch. It binds what the copy writes, since Metal may
// overlap passes that share no buffer.

@group(0) @binding(0) var<storage, read_write> written: array<u32>;

@compute @workgroup_size(1)
fn main() {
    if arrayLength(&written) == 0u {
        written[0] = 0u;
    }
}
