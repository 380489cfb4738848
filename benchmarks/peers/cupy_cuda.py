"""Times CuPy's port of scipy.ndimage."""

from typing import Any

import cupy
import cupyx.scipy.ndimage

from ..timing import best_of, seconds_per_call
from ..workloads.components import Components
from ..workloads.jobs import Filter


def correlate(workload: Filter) -> float:
    """Time `correlate` from a host array to a host array."""
    arrays = workload.arrays()

    def host_to_host() -> Any:
        return cupyx.scipy.ndimage.correlate(*map(cupy.asarray, arrays)).get()

    workload.check(arrays[0], arrays[1], host_to_host())
    return best_of(host_to_host)


def label(workload: Components) -> float:
    """Time `label`, which also reads the count of components back."""
    mask, structure = workload.mask(), workload.structure
    src = cupy.asarray(mask)
    labels, count = cupyx.scipy.ndimage.label(src, structure)
    workload.check(mask, labels.get(), int(count))
    if workload.is_on_host:
        return best_of(lambda: cupyx.scipy.ndimage.label(cupy.asarray(mask), structure)[0].get())
    wait = cupy.cuda.Device().synchronize
    return seconds_per_call(lambda: cupyx.scipy.ndimage.label(src, structure), wait)
