"""Times tinygrad on Dawn, under TinyJit and without beam search.

Its times include the host's work for each call, which dominates on small layers.
"""

import os
import platform
from importlib.resources import files
from typing import Any

import numpy as np

from ..timing import seconds_per_call
from ..workloads.conv import Conv, channels_first

os.environ["DEV"] = "WEBGPU"
os.environ.setdefault(
    "WEBGPU_PATH", str(files("pydawn") / "lib" / f"libwebgpu_dawn_{platform.machine()}.so")
)

import tinygrad


def convolve(workload: Conv) -> float:
    """Time a convolution whose operands stay on the device."""
    src, weights = workload.arrays()
    operands = [tinygrad.Tensor(array).realize() for array in channels_first(src, weights)]

    def layer(src: Any, weights: Any) -> Any:
        return src.conv2d(
            weights,
            groups=workload.groups,
            stride=workload.stride,
            dilation=workload.dilation,
            padding=workload.padding,
        ).realize()

    workload.check(src, weights, np.moveaxis(layer(*operands).numpy(), 1, -1))
    replay = tinygrad.TinyJit(layer)
    return seconds_per_call(lambda: replay(*operands), tinygrad.Device["WEBGPU"].synchronize)
