// Records the faults that a kernel finds in its data, as the bits of `Fault` in core/plan.py.

@group(0) @binding({{ slot() }}) var<storage, read_write> faults: array<atomic<u32>>;

fn record_fault(fault: u32, is_found: bool) {
    if is_found {
        atomicOr(&faults[0], fault);
    }
}
$$ if score_fault | default(0)

// Takes the rank of the highest score that a label comes from. In float16, infinity is an overflow.
fn check_score(rank: i32) {
    record_fault({{ score_fault }}u, abs(rank) >= {{ "-RANK_OF_LOWEST" if score_fault == Fault.FLOAT16_SCORES else "RANK_OF_NAN" }});
}
$$ endif
