"""Max and average pooling, in windows or over whole images."""

import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from wgpu_backend.errors import ValidationError

from ..conv.geometry import MAX_COORDINATE, check_axes, per_axis
from ..conv.info import Padding, PerAxis
from ..core.checks import check_info, flag, one_of
from ..core.device import Device
from ..core.op import Checker, Op
from ..core.operator import Unary
from ..core.splitting import Shape, ceil_div
from ..core.tensor_info import Infos
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.windows import Window
from .checks import channel_axis, check_floats
from .reductions import reduction_of
from .windowed import WindowOp


@dataclass(frozen=True)
class PoolInfo:
    """The options of `Pool2d` and `Pool3d`, with PyTorch's meanings.

    Attributes:
        function: "max", which gives NaN for a window that holds one, or "average".
        kernel_size: The window's size: one number, one for each spatial axis, or "global" for the
            whole of each axis.
        stride: The distance between windows. The default is the kernel's size.
        padding: Padding in any form of `ConvInfo`, "same" included. It must be less than the
            window's size.
        dilation: The distance between taps.
        ceil_mode: Whether to keep a last window that overhangs, unless it starts in the padding.
        count_include_pad: Whether an average counts the padding as zeros.
        layout: "NHWC" or "NDHWC", which is the default, or "NCHW" or "NCDHW".
    """

    function: str
    kernel_size: PerAxis | str
    _: KW_ONLY
    stride: PerAxis | None = None
    padding: Padding = 0
    dilation: PerAxis = 1
    ceil_mode: bool = False
    count_include_pad: bool = True
    layout: str | None = None


def _check_pool(rank: int, infos: Infos, options: object) -> Op:
    """Check a pooling over `rank` spatial axes, and return its Op: a reduction if it is global."""
    info, src = check_info(options, PoolInfo), check_floats(infos)
    function = one_of("function", info.function, ("max", "average"))
    first = 2 if channel_axis(info.layout, src, (rank + 2,)) == 1 else 1
    sizes = src.shape[first : first + rank]
    if 0 in sizes:
        raise ValidationError(f"src of shape {src.shape} has nothing to pool.")
    is_global = isinstance(info.kernel_size, str) and info.kernel_size == "global"
    kernel = sizes if is_global else per_axis("kernel_size", info.kernel_size, rank)
    windows = [*check_windows(sizes, kernel, info)]
    if all(w.taps == w.src_size and w.dst_size == 1 and w.is_plain for w in windows):
        axes = tuple(range(first, first + rank))
        return reduction_of(infos, "max" if function == "max" else "mean", axes, keepdim=True)
    return WindowOp.of(infos, function, first, windows)


check_pool2d = Checker("Pool2d", functools.partial(_check_pool, 2))
check_pool3d = Checker("Pool3d", functools.partial(_check_pool, 3))


def check_windows(sizes: Shape, kernel: Shape, info: PoolInfo) -> Iterator[Window]:
    """Check a pooling's options against the spatial `sizes`, and yield a Window for each axis."""
    rounds_up = flag("ceil_mode", info.ceil_mode)
    counts_padding = flag("count_include_pad", info.count_include_pad)
    strides = kernel if info.stride is None else info.stride
    for name, window, after in check_axes(sizes, kernel, strides, info):
        size, stride, extent, before = window.src_size, window.stride, window.extent, window.padding
        if max(before, after) >= extent:
            raise ValidationError(
                f"padding is {max(before, after)} along the {name}; expected less than the "
                f"window's {extent}."
            )
        padded = before + size + after
        if padded + extent > MAX_COORDINATE:
            raise ValidationError(f"the padded {name} and the window exceed {MAX_COORDINATE:,}.")
        outputs = 1 + (padded - extent + (stride - 1 if rounds_up else 0)) // stride
        outputs = min(outputs, ceil_div(before + size, stride))
        if outputs < 1:
            raise ValidationError(
                f"the window's {name} is {extent}, larger than the padded input's {padded}. "
                "Add padding, or check the layout."
            )
        counted = (before, after) if counts_padding else (0, 0)
        yield replace(window, dst_size=outputs, counted=counted)


class Pool2d(Unary[PoolInfo], checker=check_pool2d):
    """An operator that pools images, (N, H, W, C) by default, with the options of `PoolInfo`.

    It corresponds to ACL's `CLPoolingLayer`.
    """


class Pool3d(Unary[PoolInfo], checker=check_pool3d):
    """An operator that pools volumes, (N, D, H, W, C) by default, with the options of `PoolInfo`.

    It corresponds to ACL's `CLPooling3dLayer`.
    """


def max_pool2d(
    src: Data,
    kernel_size: PerAxis | str,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the maximum of each window in a batch of images.

    A window that holds a NaN gives NaN.

    Args:
        src: The images, (N, H, W, C) by default, in float32 or float16.
        kernel_size: The window's size: one number, one for each spatial axis, or "global" for the
            whole of each axis.
        stride: The distance between windows. The default is the kernel's size.
        padding: Padding in any form of `ConvInfo`, "same" included. It must be less than the
            window's size.
        dilation: The distance between taps: one number, or one for each spatial axis.
        ceil_mode: Whether to keep a last window that overhangs, unless it starts in the padding.
        layout: "NHWC", which is the default, or "NCHW".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The pooled images, of src's type and layout. This is `out` if given, a Tensor if `src` is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The type or shape of `src` or an option is invalid, or the window is larger
            than the padded input.

    Example:
        >>> image = np.float32([[1, 2], [3, 6]]).reshape(1, 2, 2, 1)
        >>> ops.max_pool2d(image, 2).tolist()
        [[[[6.0]]]]
    """
    return _pool(check_pool2d, "max", **locals())


def max_pool3d(
    src: Data,
    kernel_size: PerAxis | str,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the maximum of each window in a batch of volumes.

    A window that holds a NaN gives NaN.

    Args:
        src: The volumes, (N, D, H, W, C) by default, in float32 or float16.
        kernel_size: The window's size: one number, one for each spatial axis, or "global" for the
            whole of each axis.
        stride: The distance between windows. The default is the kernel's size.
        padding: Padding in any form of `ConvInfo`, "same" included. It must be less than the
            window's size.
        dilation: The distance between taps: one number, or one for each spatial axis.
        ceil_mode: Whether to keep a last window that overhangs, unless it starts in the padding.
        layout: "NDHWC", which is the default, or "NCDHW".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The pooled volumes, of src's type and layout. This is `out` if given, a Tensor if `src` is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The type or shape of `src` or an option is invalid, or the window is larger
            than the padded input.

    Example:
        >>> ops.max_pool3d(np.zeros((1, 4, 6, 8, 3), np.float32), 2).shape
        (1, 2, 3, 4, 3)
    """
    return _pool(check_pool3d, "max", **locals())


def avg_pool2d(
    src: Data,
    kernel_size: PerAxis | str,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the mean of each window in a batch of images.

    Args:
        src: The images, (N, H, W, C) by default, in float32 or float16.
        kernel_size: The window's size: one number, one for each spatial axis, or "global" for the
            whole of each axis.
        stride: The distance between windows. The default is the kernel's size.
        padding: Padding in any form of `ConvInfo`, "same" included. It must be less than the
            window's size.
        ceil_mode: Whether to keep a last window that overhangs, unless it starts in the padding.
        count_include_pad: Whether the mean counts the padding as zeros.
        layout: "NHWC", which is the default, or "NCHW".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The pooled images, of src's type and layout. This is `out` if given, a Tensor if `src` is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The type or shape of `src` or an option is invalid, or the window is larger
            than the padded input.

    Example:
        >>> image = np.float32([[1, 2], [3, 6]]).reshape(1, 2, 2, 1)
        >>> ops.avg_pool2d(image, 2).tolist()
        [[[[3.0]]]]
    """
    return _pool(check_pool2d, "average", **locals())


def avg_pool3d(
    src: Data,
    kernel_size: PerAxis | str,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Return the mean of each window in a batch of volumes.

    Args:
        src: The volumes, (N, D, H, W, C) by default, in float32 or float16.
        kernel_size: The window's size: one number, one for each spatial axis, or "global" for the
            whole of each axis.
        stride: The distance between windows. The default is the kernel's size.
        padding: Padding in any form of `ConvInfo`, "same" included. It must be less than the
            window's size.
        ceil_mode: Whether to keep a last window that overhangs, unless it starts in the padding.
        count_include_pad: Whether the mean counts the padding as zeros.
        layout: "NDHWC", which is the default, or "NCDHW".
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The pooled volumes, of src's type and layout. This is `out` if given, a Tensor if `src` is
        one, and otherwise a NumPy array.

    Raises:
        ValidationError: The type or shape of `src` or an option is invalid, or the window is larger
            than the padded input.

    Example:
        >>> ops.avg_pool3d(np.zeros((1, 4, 6, 8, 3), np.float32), 2).shape
        (1, 2, 3, 4, 3)
    """
    return _pool(check_pool3d, "average", **locals())


def _pool(checker: Checker, function: str, src: Data, **options: Any) -> Any:
    common = [options.pop(name) for name in ("out", "progress", "device")]
    return call(checker, {"src": src}, PoolInfo(function, **options), *common)
