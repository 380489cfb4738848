// Tells the host whether a round has finished. If it has not, the host runs another on the same
// forest. Needs `params.two`, which is 2.

struct Status {
    components: atomic<u32>,
    is_unfinished: atomic<u32>,
}

@group(0) @binding({{ slot() }}) var<storage, read_write> status: Status;

// Ends a thread that has run loops. Once an invocation has made too many steps, Debian's lavapipe
// ends every loop after one, which a loop of two steps reveals.
fn report(is_finished: bool) {
    var trail = 0u;
    for (var turn = 0u; turn < params.two; turn++) {
        trail = trail * 2u + 1u;
    }
    if !is_finished || trail != 3u {
        atomicStore(&status.is_unfinished, 1u);
    }
}
