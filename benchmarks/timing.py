"""One way of timing for every library."""

import time
from collections.abc import Callable, Mapping
from typing import Self

BATCH_SECONDS = 0.1
BATCHES = 3
# Of two times, a smaller difference may be noise.
LEAST_SHARE = 0.1


class Seconds(float):
    """A time, with whatever else was measured on the way."""

    figures: Mapping[str, float | None]

    def __new__(cls, seconds: float, **figures: float | None) -> Self:
        self = super().__new__(cls, seconds)
        self.figures = figures
        return self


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


def seconds_per_layer(make_graph: Callable[[int], Callable[[], object]], most: int = 513) -> float:
    """Time a graph of equal layers less one of a single layer, which cancels the transfers.

    The layers form a chain or, if they change the shape, a fan: all read the same input, and only
    a corner of each result is returned.
    """
    single, layers = seconds_per_call(make_graph(1), lambda: None), 3
    enough = single + max(single, BATCH_SECONDS / 2)
    while best_of(graph := make_graph(layers), tries=1) < enough and layers < most:
        layers = 4 * (layers - 1) + 1
    extra = seconds_per_call(graph, lambda: None) - single
    if extra < LEAST_SHARE * single:
        raise ArithmeticError(f"the time of {layers} layers is lost in that of the transfers")
    return extra / (layers - 1)
