// Moves the faults that kernels have recorded into a report. Unlike a copy and a clear, a dispatch
// does not end the compute pass.

@group(0) @binding(0) var<storage, read_write> faults: array<u32>;
@group(0) @binding(1) var<storage, read_write> report: array<u32>;

@compute @workgroup_size(1)
fn main() {
    report[0] = faults[0];
    faults[0] = 0u;
}
