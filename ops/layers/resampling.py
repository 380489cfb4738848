"""Resampling a plain image or volume to another grid, as scikit-image does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.geometry import per_axis
from ..core.checks import error_prefix, require
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import Fault
from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo, has_channel_scales, is_integer
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data, in_type
from ..kernels.resample import RADIUS, SPLINE_TAPS
from ..kernels.windows import Sampling
from .interpolation import check_lengths
from .windowed import ResampleOp

ORDERS = (0, 1, 3)
# The types that shaders can read. The host turns other real types into float32.
TYPES = ("float32", "float16", "int32", "int16", "uint16", "int8", "uint8", "bool")


def sampling(size: int, resized: int, order: int) -> Sampling:
    """Return the Sampling that resizes an axis from `size` to `resized` over the same extent."""
    check_lengths(size, resized)
    if size == resized:
        return Sampling.identity(size)
    # In SciPy's order of operations, since at a tie the last bit decides which is nearest.
    positions = (np.arange(resized) + 0.5) * (size / resized) - 0.5
    if order == 3:
        return Sampling.around(positions, size, before=RADIUS + 1, taps=SPLINE_TAPS)
    return Sampling.at(positions if order else np.floor(positions + 0.5), size)


def labelling(
    scores: TensorInfo,
    samplings: Sequence[Sampling],
    dtype: np.dtype[Any],
    regions: Shape,
    fault: Fault,
) -> ResampleOp:
    """Return the Op that resamples scores, (N, ..., C), and labels them in one pass."""
    dst = TensorInfo((scores.shape[0], *(each.dst_size for each in samplings), 1), dtype)
    return ResampleOp({"src": scores}, dst, "label", 1, tuple(samplings), regions, fault)


@checker("resample")
def check_resampling(infos: Infos, options: tuple[object, object]) -> Op:
    """Check the array and the options (shape, order) of `resample`, and return its Op."""
    require(infos, "array")
    array, (shape, order) = infos["array"], options
    if not is_integer(order) or order not in ORDERS:
        raise ValidationError(f"order is {order!r}; expected 0 (nearest), 1 (linear) or 3 (cubic).")
    if len(array.shape) not in (2, 3):
        raise ValidationError(
            f"array has shape {array.shape}; expected 2 or 3 axes. For batches and channels, use "
            "interpolate."
        )
    is_readable = array.dtype.name in TYPES and not array.quantization
    if has_channel_scales(array) or (order and not is_readable):
        arrived = "quantised" if array.quantization else array.dtype.name
        raise ValidationError(
            f"array is {arrived}, which order {order} cannot take. Give it as float32."
        )
    sizes = per_axis("shape", shape, len(array.shape))
    samplings = tuple(sampling(*pair, order) for pair in zip(array.shape, sizes, strict=True))
    dst = TensorInfo(sizes, np.float32) if order else replace(array, shape=sizes)
    return ResampleOp(infos, dst, "weigh" if order else "copy", 0, samplings)


def resample(
    array: Data,
    shape: Sequence[int],
    order: int = 1,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Resample a 2D or 3D array to `shape`, over the same extent.

    This is scikit-image's `resize` with `mode="edge"`, `preserve_range=True`, and neither
    antialiasing nor clipping.

    Orders 1 and 3 are accurate to 1e-6 of the largest value. They take a host array of any real
    type, but a Tensor must hold floats or signed integers of up to 32 bits, or smaller unsigned
    ones. Order 3 is the interpolating B-spline, which is not PyTorch's cubic, and there a NaN
    spoils what lies within 14 elements of it.

    Args:
        array: An image or a volume, with no batch or channel axes. On the host, it may be larger
            than the device's buffers.
        shape: The shape of the result.
        order: 0 takes the nearest element and keeps any type, so it suits labels. 1 is linear and 3
            is a cubic spline; they give float32.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The resampled data. This is `out` if given, a Tensor or a lazy Dask array if `array` is one,
        and otherwise a NumPy array.

    Raises:
        ValidationError: `array` does not have 2 or 3 axes, `shape` or `order` is invalid, the order
            cannot take the array's type, or a Dask array comes with `out` or `progress`.

    Example:
        >>> ops.resample(np.uint8([[1, 2]]), (2, 4), order=0).tolist()
        [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    source: Any = array
    if is_integer(order) and order:
        with error_prefix(check_resampling.name):
            source = in_type("array", array, TYPES, np.dtype(np.float32))
    operands, options = {"array": source}, (shape, order)
    return call(
        check_resampling,
        operands,
        options,
        out,
        progress,
        device,
        list_type=None,
        returns="like src",
    )
