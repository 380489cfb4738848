"""Times CuPy's port of scipy.ndimage."""

from typing import Any

import cupy
import cupyx.scipy.ndimage

from ..timing import best_of
from ..workloads.jobs import Filter


def correlate(workload: Filter) -> float:
    """Time `correlate` from a host array to a host array."""
    arrays = workload.arrays()

    def host_to_host() -> Any:
        return cupyx.scipy.ndimage.correlate(*map(cupy.asarray, arrays)).get()

    workload.check(arrays[0], arrays[1], host_to_host())
    return best_of(host_to_host)
