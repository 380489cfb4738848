"""Times PyTorch on the CPU, which is what a program has without CUDA."""

import functools

import torch

from ..timing import best_of
from ..workloads.networks import CompiledNetwork


def compiled_network(workload: CompiledNetwork) -> float:
    """Time an eager module on all cores, in the faster of its memory formats."""
    src, times = torch.from_numpy(workload.array()), []
    for layout in torch.contiguous_format, torch.channels_last_3d:
        run = functools.partial(workload.module().to(memory_format=layout), src)
        with torch.inference_mode():
            workload.check(run().numpy())
            times.append(best_of(run))
    return min(times)
