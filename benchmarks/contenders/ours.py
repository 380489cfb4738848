"""wgpu-ops, through its public interface."""

import numpy as np

import wgpu_ops as ops

from ..timing import seconds_per_call
from ..workloads.conv import Conv
from ..workloads.pad import Pad
from ..workloads.scatter import Scatter
from . import UnsupportedError


def convolve(workload: Conv) -> float:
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


def pad(workload: Pad) -> float:
    src, operator = workload.array(), ops.Pad()
    operator.configure(
        ops.Tensor.from_numpy(src), None, ops.PadInfo(workload.padding, workload.mode)
    )
    workload.check(src, operator.run().numpy())
    return seconds_per_call(operator.run, ops.default_device().synchronize)


def scatter(workload: Scatter) -> float:
    arrays, operator = workload.arrays(), ops.Scatter()
    dst = ops.Tensor.from_numpy(np.zeros(workload.shape, np.float32))
    info = ops.ScatterInfo("add", deterministic=workload.deterministic)
    operator.configure(dst, *map(ops.Tensor.from_numpy, arrays), dst, info)
    workload.check(*arrays, operator.run().numpy(), exact=workload.deterministic)
    return seconds_per_call(operator.run, ops.default_device().synchronize)
