"""The convolution functions, which check, plan and run a convolution in one call."""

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

    The kernel is not flipped. `ConvInfo` describes the options in full.

    Args:
        src: The images, by default (N, H, W, C). They have the type of `weights`, or may be
            integers of 8 or 16 bits if that is float32. A host array may be larger than a GPU
            buffer.
        weights: The filters, by default (kh, kw, C / groups, O), in float32, float16, or quantised
            uint8 or int8.
        bias: One value for each output channel, of the type of `weights`, or int32 if they are
            quantised.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros around `src`: a number, a number or a (before, after) pair for each axis,
            "valid" (none) or "same" (the output size is ceil(size / stride)).
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the channels are split into.
        rounding: "floor" drops a last window that overhangs the padded input; "ceil" keeps it.
        activation: A name such as "relu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and the result: "NHWC" (the default) or "NCHW".
        weights_layout: The axes of `weights`, in any order. The default is "HWIO" for channels last
            and "OIHW" for channels first.
        dst_quantization: The scale and zero point of an 8-bit result.
        fast_math: Permit Winograd's method, and a relative error of 1e-4 instead of 1e-5.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor, lazy Dask array or NumPy array, whichever `src` is.
        It has the type of `weights`.

    Raises:
        ValidationError: If an option is invalid, or the operands' shapes or types do not match.

    Example:
        >>> images = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
        >>> weights = np.ones((2, 2, 1, 1), np.float32)
        >>> ops.conv2d(images, weights)[0, :, :, 0].tolist()
        [[8.0, 12.0], [20.0, 24.0]]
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

    The kernel is not flipped. `ConvInfo` describes the options in full.

    Args:
        src: The volumes, by default (N, D, H, W, C). They have the type of `weights`, or may be
            integers of 8 or 16 bits if that is float32. A host array may be larger than a GPU
            buffer.
        weights: The filters, by default (kd, kh, kw, C / groups, O), in float32, float16, or
            quantised uint8 or int8.
        bias: One value for each output channel, of the type of `weights`, or int32 if they are
            quantised.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros around `src`: a number, a number or a (before, after) pair for each axis,
            "valid" (none) or "same" (the output size is ceil(size / stride)).
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the channels are split into.
        rounding: "floor" drops a last window that overhangs the padded input; "ceil" keeps it.
        activation: A name such as "relu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and the result: "NDHWC" (the default) or "NCDHW".
        weights_layout: The axes of `weights`, in any order. The default is "DHWIO" for channels
            last and "OIDHW" for channels first.
        dst_quantization: The scale and zero point of an 8-bit result.
        fast_math: Permit Winograd's method, and a relative error of 1e-4 instead of 1e-5.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor, lazy Dask array or NumPy array, whichever `src` is.
        It has the type of `weights`.

    Raises:
        ValidationError: If an option is invalid, or the operands' shapes or types do not match.

    Example:
        >>> volumes = np.ones((1, 8, 8, 8, 1), np.float32)
        >>> weights = np.ones((3, 3, 3, 1, 4), np.float32)
        >>> ops.conv3d(volumes, weights, stride=2, padding="same").shape
        (1, 4, 4, 4, 4)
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
    """Apply a transposed convolution to a batch of images, as PyTorch does.

    Each input pixel is spread over a window of the result. The bias is then added and the
    activation applied. `ConvTransposeInfo` describes the options in full.

    Args:
        src: The images, by default (N, H, W, C). They have the type of `weights`, or may be
            integers of 8 or 16 bits if that is float32. A host array may be larger than a GPU
            buffer.
        weights: The filters, by default (kh, kw, O / groups, C), in float32 or float16.
        bias: One value for each output channel, of the type of `weights`.
        stride: The upsampling factor: one number, or one for each spatial axis.
        padding: How much is cropped from the result: a number, a number or a (before, after) pair
            for each axis, "valid" (nothing) or "same" (the output size is size * stride).
        output_padding: Extra outputs at the end of each axis, fewer than the stride or the
            dilation.
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the channels are split into.
        activation: A name such as "relu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and the result: "NHWC" (the default) or "NCHW".
        weights_layout: The axes of `weights`, in any order. The default is "HWOI" for channels last
            and "IOHW" for channels first.
        fast_math: Permit Winograd's method, and a relative error of 1e-4 instead of 1e-5.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor, lazy Dask array or NumPy array, whichever `src` is.
        It has the type of `weights`.

    Raises:
        ValidationError: If an option is invalid, or the operands' shapes or types do not match.

    Example:
        >>> images = np.float32([1, 2]).reshape(1, 1, 2, 1)
        >>> weights = np.ones((2, 2, 1, 1), np.float32)
        >>> ops.conv_transpose2d(images, weights, stride=2)[0, :, :, 0].tolist()
        [[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]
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
    """Apply a transposed convolution to a batch of volumes, as PyTorch does.

    Each input voxel is spread over a window of the result. The bias is then added and the
    activation applied. `ConvTransposeInfo` describes the options in full.

    Args:
        src: The volumes, by default (N, D, H, W, C). They have the type of `weights`, or may be
            integers of 8 or 16 bits if that is float32. A host array may be larger than a GPU
            buffer.
        weights: The filters, by default (kd, kh, kw, O / groups, C), in float32 or float16.
        bias: One value for each output channel, of the type of `weights`.
        stride: The upsampling factor: one number, or one for each spatial axis.
        padding: How much is cropped from the result: a number, a number or a (before, after) pair
            for each axis, "valid" (nothing) or "same" (the output size is size * stride).
        output_padding: Extra outputs at the end of each axis, fewer than the stride or the
            dilation.
        dilation: The distance between taps: one number, or one for each spatial axis.
        groups: The number of independent groups that the channels are split into.
        activation: A name such as "relu", or an `Activation`, to apply after the bias.
        layout: The axes of `src` and the result: "NDHWC" (the default) or "NCDHW".
        weights_layout: The axes of `weights`, in any order. The default is "DHWOI" for channels
            last and "IODHW" for channels first.
        fast_math: Permit Winograd's method, and a relative error of 1e-4 instead of 1e-5.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new Tensor, lazy Dask array or NumPy array, whichever `src` is.
        It has the type of `weights`.

    Raises:
        ValidationError: If an option is invalid, or the operands' shapes or types do not match.

    Example:
        >>> volumes = np.ones((1, 4, 4, 4, 2), np.float32)
        >>> weights = np.ones((2, 2, 2, 1, 2), np.float32)
        >>> ops.conv_transpose3d(volumes, weights, stride=2).shape
        (1, 8, 8, 8, 1)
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
    """Return the dtype for an operand given as a Python list.

    It is float32, unless the arrays among the other operands call for another type.
    """
    names = {operand: dtype.name for operand, dtype in types.items()}
    real = "float16" if "float16" in (names.get("src"), names.get("weights")) else "float32"
    _, bias = TYPES.get(names.get("weights", real), TYPES[real])
    return bias if name == "bias" else real
