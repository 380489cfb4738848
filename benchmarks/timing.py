"""One way of timing for every library."""

import time
from collections.abc import Callable

BATCH_SECONDS = 0.1
BATCHES = 3


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best_of(action: Callable[[], object], tries: int = BATCHES) -> float:
    action()
    return min(seconds_for(action) for _ in range(tries))


def seconds_per_call(enqueue: Callable[[], object], wait: Callable[[], object]) -> float:
    """Time batches that are long enough to hide the one wait at their end. Return the best."""
    calls = 1

    def batch() -> None:
        for _ in range(calls):
            enqueue()
        wait()

    batch()
    while seconds_for(batch) < BATCH_SECONDS:
        calls *= 2
    return min(seconds_for(batch) for _ in range(BATCHES)) / calls


def seconds_per_layer(
    make_chain: Callable[[int], Callable[[], object]], longest: int = 513
) -> float:
    """Time a chain of equal layers less a single layer, which cancels the transfers."""
    single = best_of(make_chain(1))
    layers = 3
    while (extra := best_of(make_chain(layers)) - single) < max(single, BATCH_SECONDS / 2):
        if layers >= longest:
            break
        layers = 4 * (layers - 1) + 1
    return extra / (layers - 1)
