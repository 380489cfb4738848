"""Convolution in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.device import Device
from ..core.op import Checker
from ..core.tensor_info import Quantization
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.activation import Activation
from .check import TYPES, check_conv2d, check_conv3d, check_transposed2d, check_transposed3d
from .info import ConvInfo, ConvTransposeInfo, Padding, PerAxis


def conv2d(
    src: Data,
    weights: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    rounding: str = "floor",
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of images with filters, add the bias and apply the activation.

    Args:
        src: By default (N, H, W, C). On the host, it may exceed a buffer.
        weights: By default (kh, kw, C / groups, O). float32, float16 or quantised.
        bias: (O,), of the type of the weights, or int32 if they are quantised.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    The other options are those of `ConvInfo`.

    Returns:
        `out`, or else a new result of the kind of `src`: a Tensor, a lazy Dask array or an array.
    """
    return _convolve(check_conv2d, ConvInfo, **locals())


def conv3d(
    src: Data,
    weights: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    rounding: str = "floor",
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    dst_quantization: Quantization | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Cross-correlate a batch of volumes with filters, add the bias and apply the activation.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, C / groups, O). The rest is as in
    `conv2d`.
    """
    return _convolve(check_conv3d, ConvInfo, **locals())


def conv_transpose2d(
    src: Data,
    weights: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Spread each pixel of a batch over a window of the result, as PyTorch does.

    By default `src` is (N, H, W, C) and `weights` (kh, kw, O / groups, C), in float32 or
    float16. The options are those of `ConvTransposeInfo`, and the rest is as in `conv2d`.
    """
    return _convolve(check_transposed2d, ConvTransposeInfo, **locals())


def conv_transpose3d(
    src: Data,
    weights: Data,
    bias: Data | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Activation | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    fast_math: bool = False,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Spread each voxel of a batch over a window of the result, as PyTorch does.

    By default `src` is (N, D, H, W, C) and `weights` (kd, kh, kw, O / groups, C), in float32 or
    float16. The options are those of `ConvTransposeInfo`, and the rest is as in `conv2d`.
    """
    return _convolve(check_transposed3d, ConvTransposeInfo, **locals())


def _convolve(
    checker: Checker, kind: type, out: Any, progress: Progress, device: Device | None, **given: Any
) -> Any:
    operands = {name: given.pop(name) for name in ("src", "weights", "bias")}
    info = kind(**given)
    return call(
        checker, operands, info, out, progress, device, list_type=_list_type, returns="like src"
    )


def _list_type(name: str, _: object, types: Mapping[str, np.dtype[Any]]) -> str:
    """Python's lists are float32, unless the arrays beside them call for another type."""
    names = {operand: dtype.name for operand, dtype in types.items()}
    real = "float16" if "float16" in (names.get("src"), names.get("weights")) else "float32"
    _, bias = TYPES.get(names.get("weights", real), TYPES[real])
    return bias if name == "bias" else real
