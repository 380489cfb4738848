"""Runs one library over the workloads."""

import importlib
import multiprocessing
import textwrap
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from .contenders import OURS, Contender
from .workloads.base import UnsupportedError, Workload

# Seconds, or the reason why there are none.
Result = float | str
Results = Mapping[str, Mapping[str, Result]]  # by library, then workload
NOT_TIMED = "not timed"


def measure(contender: Contender, workload: Workload) -> Result:
    """Time a contender on a workload, and return the seconds or the reason why there are none.

    A peer's exception becomes the reason. An unexpected exception from wgpu-ops is raised.
    """
    try:
        module = importlib.import_module(f".{contender.module}", __package__)
        is_beyond_variant = contender.function and workload not in contender.layers
        if is_beyond_variant or not hasattr(module, workload.operator):
            return NOT_TIMED
        seconds: float = getattr(module, contender.function or workload.operator)(workload)
        return seconds
    except UnsupportedError as error:
        return str(error)
    except Exception as error:
        if contender.module == OURS.module:
            raise
        return textwrap.shorten(f"{type(error).__name__}: {error}", 200)


def measure_apart(contender: Contender, workloads: Sequence[Workload]) -> dict[str, Result]:
    """Run a peer in a process of its own, so that a crash loses one result and no more."""
    results: dict[str, Result] = {}
    while remaining := workloads[len(results) :]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for workload in remaining:
                try:
                    results[workload.name] = process.submit(measure, contender, workload).result()
                except BrokenProcessPool:
                    results[workload.name] = "crashed"
                    break
    return results


def speedup(
    results: Results, peer: str, workload: str, of: str = OURS.title, on: str | None = None
) -> float | None:
    """Return how many times faster `of` is than `peer`, or None if either has no time.

    Both times are for `workload`, unless `on` names another workload for `of`.
    """
    ours, theirs = results.get(of, {}).get(on or workload), results.get(peer, {}).get(workload)
    return theirs / ours if isinstance(ours, float) and isinstance(theirs, float) else None


def speedup_of_type(results: Results, layer: str, dtype: str) -> float | None:
    """Return how many times faster wgpu-ops runs a layer in `dtype` than in float32."""
    return speedup(results, OURS.title, layer, on=f"{layer}_{dtype}")
