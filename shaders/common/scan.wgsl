// Returns the sum of `value` over this thread and those before it. All threads must call it.

var<workgroup> partial_sums: array<u32, THREADS>;

fn inclusive_sum(thread: u32, value: u32) -> u32 {
    var sum = value;
    for (var distance = 1u; distance < THREADS; distance *= 2u) {
        partial_sums[thread] = sum;
        workgroupBarrier();
        if thread >= distance {
            sum += partial_sums[thread - distance];
        }
        workgroupBarrier();
    }
    return sum;
}
