"""The timing functions that every library's benchmark shares."""

import time
from collections.abc import Callable, Mapping
from typing import Self

BATCH_SECONDS = 0.1
# For the single calls, of which there are over a thousand.
SHORT_BATCH_SECONDS = 0.01
BATCHES = 3
# Two times that differ by less than this fraction may differ only by noise.
LEAST_SHARE = 0.1


class Seconds(float):
    """A time in seconds that carries other measurements of the same run in `figures`."""

    figures: Mapping[str, float | None]

    def __new__(cls, seconds: float, **figures: float | None) -> Self:
        """Create the time, and keep the keyword arguments as its `figures`."""
        self = super().__new__(cls, seconds)
        self.figures = figures
        return self


def seconds_for(action: Callable[[], object]) -> float:
    """Time one call of `action`."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best_of(action: Callable[[], object], tries: int = BATCHES) -> float:
    """Call `action` once to warm up, and return the shortest time of `tries` more calls."""
    action()
    return min(seconds_for(action) for _ in range(tries))


def seconds_per_call(
    enqueue: Callable[[], object], wait: Callable[[], object], least: float = BATCH_SECONDS
) -> float:
    """Return the time per call of `enqueue`, from the fastest of several batches.

    Each batch takes `least` seconds or more, to hide the single `wait` at its end.
    """
    calls = 1

    def batch() -> None:
        for _ in range(calls):
            enqueue()
        wait()

    batch()
    while seconds_for(batch) < least:
        calls *= 2
    return min(seconds_for(batch) for _ in range(BATCHES)) / calls


def seconds_per_layer(make_graph: Callable[[int], Callable[[], object]], most: int = 513) -> float:
    """Return the time of one layer, for a library that transfers data in every run.

    `make_graph(n)` returns a function that runs n equal layers. The time of a single layer's graph
    is subtracted from that of a longer one, which cancels the transfers.

    The layers form a chain or, if they change the shape, a fan: all read the same input, and only
    a corner of each result is returned. Taking that corner costs a small dispatch, which is counted
    in the layer's time.
    """
    single, layers = seconds_per_call(make_graph(1), lambda: None), 3
    enough = single + max(single, BATCH_SECONDS / 2)
    while best_of(graph := make_graph(layers), tries=1) < enough and layers < most:
        layers = 4 * (layers - 1) + 1
    extra = seconds_per_call(graph, lambda: None) - single
    if extra < LEAST_SHARE * single:
        raise ArithmeticError(f"the time of {layers} layers is lost in that of the transfers")
    return extra / (layers - 1)
