"""cuDNN through PyTorch, in strict float32: the better memory format, replayed as a CUDA graph."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from ..timing import seconds_per_call
from ..workloads import Workload, channels_first
from . import UnsupportedError

CALLS_PER_GRAPH = 8


def measure(workload: Workload) -> float:
    if not torch.cuda.is_available():
        raise UnsupportedError("PyTorch has no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    src, weights = workload.arrays()
    is_2d = workload.rank == 2
    times = []
    for layout in torch.contiguous_format, torch.channels_last if is_2d else torch.channels_last_3d:
        convolve = functools.partial(
            torch.nn.functional.conv2d if is_2d else torch.nn.functional.conv3d,
            *(
                torch.from_numpy(array).cuda().contiguous(memory_format=layout)
                for array in channels_first(src, weights)
            ),
            stride=workload.stride,
            padding=workload.padding,
            dilation=workload.dilation,
            groups=workload.groups,
        )
        workload.check(src, weights, np.moveaxis(convolve().cpu().numpy(), 1, -1))
        times.append(seconds_in_graph(convolve))
    return min(times)


def seconds_in_graph(call: Callable[[], object]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()
    return seconds_per_call(graph.replay, torch.cuda.synchronize) / CALLS_PER_GRAPH
