"""Resizes batches as PyTorch does, and plain images or volumes as scikit-image does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..conv.geometry import items, per_axis
from ..conv.info import PerAxis
from ..core.checks import check_info, error_prefix, flag, one_of, require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Unary
from ..core.plan import Fault
from ..core.splitting import Shape
from ..core.tensor_info import Infos, TensorInfo, has_channel_scales, is_integer, is_real
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data, in_type
from ..kernels.resample import RADIUS, SPLINE_TAPS
from ..kernels.windows import Sampling
from .checks import channel_axis, check_floats
from .windowed import ResampleOp

LINEAR_MODES = ("linear", "bilinear", "trilinear")
# Nearest neighbours are found in float32, as PyTorch and ONNX Runtime find them.
MAX_LENGTH = 2**24
ORDERS = (0, 1, 3)
# The types that shaders can read. The host turns other real types into float32.
TYPES = ("float32", "float16", "int32", "int16", "uint16", "int8", "uint8", "bool")


@dataclass(frozen=True, kw_only=True)
class InterpolateInfo:
    """The options of `Interpolate`, with PyTorch's meanings. Set `size` or `scale_factor`.

    Attributes:
        size: The result's size: one number, or one for each spatial axis.
        scale_factor: The factor on the size: one number, or one for each spatial axis. The sizes
            that it gives are rounded down.
        mode: "nearest", "nearest-exact" or "linear". "bilinear" for images and "trilinear" for
            volumes mean "linear" too.
        align_corners: Whether the first and last elements of src and dst coincide. Only a linear
            mode allows it.
        layout: Channels last ("NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
    """

    size: PerAxis | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = False
    layout: str | None = None


@checker("Interpolate")
def check_interpolate(infos: Infos, options: object) -> Op:
    """Check src and an `InterpolateInfo`, and return the Op that resizes the spatial axes."""
    info, src = check_info(options, InterpolateInfo), check_floats(infos)
    first = 2 if channel_axis(info.layout, src, (3, 4, 5)) == 1 else 1
    mode = one_of("mode", info.mode, ("nearest", "nearest-exact", *LINEAR_MODES))
    if {"bilinear": 4, "trilinear": 5}.get(mode, len(src.shape)) != len(src.shape):
        raise ValidationError(f"mode {mode!r} does not suit src {src.shape}. Use 'linear'.")
    aligns = info.align_corners is not None and flag("align_corners", info.align_corners)
    if aligns and mode not in LINEAR_MODES:
        raise ValidationError(f"align_corners is set, but mode {mode!r} is not linear.")
    mode = "corners" if aligns else mode
    sizes = src.shape[first : first + len(src.shape) - 2]
    axes = zip(sizes, _check_targets(sizes, info), strict=True)
    samplings = [Sampling.at(_positions(mode, size, *target), size) for size, target in axes]
    return ResampleOp.of(infos, "weigh", first, samplings)


class Interpolate(Unary[InterpolateInfo], checker=check_interpolate):
    """An operator that resizes images and volumes, with the options of `InterpolateInfo`.

    It corresponds to ACL's `CLScale`.
    """


@checker("Resample")
def check_model_resize(infos: Infos, options: tuple[int, Sequence[Sampling]]) -> Op:
    """Check a float src, and return the Op that resizes it by a model's ready-made Samplings.

    `options` holds the first axis to resize, and a Sampling for each axis from there on.
    """
    check_floats(infos)
    return ResampleOp.of(infos, "weigh", *options)


def check_lengths(size: int, resized: int) -> None:
    """Refuse to resize an axis from or to more than `MAX_LENGTH`, or to fill an empty one."""
    if max(size, resized) > MAX_LENGTH or (size == 0 and resized > 0):
        raise ValidationError(
            f"an axis of {size:,} would become {resized:,}; expected 1 to {MAX_LENGTH:,} elements."
        )


def _check_targets(sizes: Shape, info: InterpolateInfo) -> list[tuple[int, float]]:
    """Return each axis's new size, and the distance in src between neighbouring outputs."""
    if (info.size is None) == (info.scale_factor is None):
        raise ValidationError("set either size or scale_factor, and leave the other None.")
    if info.size is not None:
        resized = per_axis("size", info.size, len(sizes))
        return [(new, old / new) for old, new in zip(sizes, resized, strict=True)]
    factors = items(info.scale_factor, len(sizes))
    if factors is None or not all(is_real(f, 1 / MAX_LENGTH, MAX_LENGTH) for f in factors):
        raise ValidationError(
            f"scale_factor is {info.scale_factor!r}; expected a positive number, or one for each "
            f"of the {len(sizes)} spatial axes."
        )
    pairs = zip(sizes, map(float, factors), strict=True)
    return [(math.floor(size * factor), 1 / factor) for size, factor in pairs]


def _positions(mode: str, size: int, resized: int, step: float) -> NDArray[Any]:
    """Return the position in src that each output along one axis samples."""
    check_lengths(size, resized)
    outputs = np.arange(resized, dtype=np.float64)
    if mode == "corners":
        return outputs * (size - 1) / max(resized - 1, 1)
    if mode in LINEAR_MODES:
        return outputs if size == resized else (outputs + 0.5) * step - 0.5
    centres = outputs if mode == "nearest" else outputs + 0.5
    return np.asarray(np.floor(centres.astype(np.float32) * np.float32(step)))


def interpolate(
    src: Data,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    align_corners: bool | None = False,
    layout: str | None = None,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> Any:
    """Resize the spatial axes, as `torch.nn.functional.interpolate` does.

    Set either `size` or `scale_factor`. There is no cubic mode and no antialiasing.

    A `scale_factor` always applies. PyTorch's 2D nearest mode on the CPU differs: it ignores one
    that happens to keep or double a size.

    Args:
        src: A float32 or float16 array or Tensor, with a batch axis, a channel axis and one to
            three spatial axes.
        size: The result's size: one number, or one for each spatial axis.
        scale_factor: The factor on the size: one number, or one for each spatial axis. The sizes
            that it gives are rounded down.
        mode: "nearest", "nearest-exact" or "linear". "bilinear" for images and "trilinear" for
            volumes mean "linear" too.
        align_corners: Whether the first and last elements of src and the result coincide. Only a
            linear mode allows it.
        layout: Channels last ("NWC", "NHWC", "NDHWC"), which is the default, or first
            ("NCW", "NCHW", "NCDHW").
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The resized data, of src's type. This is `out` if given, a Tensor if `src` is one, and
        otherwise a NumPy array.

    Raises:
        ValidationError: Both or neither of `size` and `scale_factor` are set, or src's type or
            shape or another option is invalid.

    Example:
        >>> ops.interpolate(np.float32([[[1], [2]]]), scale_factor=2).tolist()
        [[[1.0], [1.0], [2.0], [2.0]]]
    """
    info = InterpolateInfo(
        size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners, layout=layout
    )
    return call(check_interpolate, {"src": src}, info, out, progress, device)


def sampling(size: int, resized: int, order: int) -> Sampling:
    """Return the Sampling that resizes an axis from `size` to `resized` over the same extent."""
    check_lengths(size, resized)
    if size == resized:
        return Sampling.identity(size)
    # In SciPy's order of operations, since at a tie the last bit decides which is nearest.
    return sampling_at((np.arange(resized) + 0.5) * (size / resized) - 0.5, size, order)


def sampling_at(positions: NDArray[Any], size: int, order: int) -> Sampling:
    """Return the Sampling that reads an axis of `size` at `positions`, by a spline of `order`."""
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
        raise unexpected("order", order, "0 (nearest), 1 (linear) or 3 (cubic)")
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
    given, options = {"array": source}, (shape, order)
    return call(
        check_resampling, given, options, out, progress, device, list_type=None, returns="like src"
    )
