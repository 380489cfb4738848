"""wgpu-ops, through its public interface."""

import numpy as np

import wgpu_ops as ops

from ..timing import seconds_per_call
from ..workloads.conv import INT8_STEP, Conv, TransposedConv
from ..workloads.pad import Pad
from ..workloads.scatter import Scatter


def convolve(workload: Conv) -> float:
    arrays = [array.astype(workload.dtype) for array in workload.arrays()]
    return time_layer(workload, *map(ops.Tensor.from_numpy, arrays))


def convolve_narrow(workload: Conv) -> float:
    if workload.dtype == "float16":
        return convolve(workload)
    src, weights = workload.arrays()
    # As frameworks quantise: a zero point for activations, and symmetric weights by channel.
    scales = np.abs(weights).reshape(-1, workload.columns).max(axis=0) / 127
    return time_layer(
        workload,
        ops.quantize(src, ops.Quantization(1 / 250, -2), "int8"),
        ops.quantize(weights, ops.Quantization(scales, axis=-1), "int8"),
        ops.Quantization(INT8_STEP),
    )


def time_layer(
    workload: Conv, src: ops.Tensor, weights: ops.Tensor, levels: ops.Quantization | None = None
) -> float:
    conv = ops.DirectConv2d() if workload.rank == 2 else ops.DirectConv3d()
    info = ops.ConvInfo(
        stride=workload.stride,
        padding=workload.padding,
        dilation=workload.dilation,
        groups=workload.groups,
        dst_quantization=levels,
    )
    conv.configure(src, weights, info=info)
    tensors = src, weights, conv.run()
    workload.check(*((ops.dequantize(t) if levels else t).numpy() for t in tensors))
    return seconds_per_call(conv.run, ops.default_device().synchronize)


def convolve_transposed(workload: TransposedConv) -> float:
    arrays, conv = workload.arrays(), ops.ConvTranspose3d()
    info = ops.ConvTransposeInfo(
        stride=workload.stride,
        padding=workload.padding,
        output_padding=workload.output_padding,
        weights_layout="DHWIO",
    )
    conv.configure(*map(ops.Tensor.from_numpy, arrays), info=info)
    workload.check(*arrays, conv.run().numpy())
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
