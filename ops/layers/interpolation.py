"""Nearest and linear resizing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..conv.geometry import items, per_axis
from ..conv.info import PerAxis
from ..core.checks import check_info, flag, one_of
from ..core.device import Device
from ..core.op import Op, checker
from ..core.operator import Unary
from ..core.splitting import Shape
from ..core.tensor_info import Infos, is_real
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from ..kernels.windows import Sampling
from .checks import channel_axis, check_floats
from .windowed import ResampleOp

LINEAR_MODES = ("linear", "bilinear", "trilinear")
# Nearest neighbours are found in float32, as PyTorch and ONNX Runtime find them.
MAX_LENGTH = 2**24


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
    samplings = [
        Sampling.at(_positions(mode, size, *target), size)
        for size, target in zip(sizes, _check_targets(sizes, info), strict=True)
    ]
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
