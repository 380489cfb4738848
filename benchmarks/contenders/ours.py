"""wgpu-ops, through its public interface."""

import wgpu_ops as ops

from ..timing import seconds_per_call
from ..workloads import Workload
from . import UnsupportedError


def measure(workload: Workload) -> float:
    src, weights = workload.arrays()
    conv = ops.DirectConv2d() if workload.rank == 2 else ops.DirectConv3d()
    info = ops.ConvInfo(
        stride=workload.stride,
        padding=workload.padding,
        dilation=workload.dilation,
        groups=workload.groups,
    )
    try:
        conv.configure(ops.Tensor.from_numpy(src), ops.Tensor.from_numpy(weights), info=info)
    except ops.ValidationError as error:
        raise UnsupportedError(str(error)) from error
    workload.check(src, weights, conv.run().numpy())
    return seconds_per_call(conv.run, ops.default_device().synchronize)
