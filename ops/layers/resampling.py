"""Resampling a plain image or volume to another grid, as scikit-image does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wgpu_backend.errors import ValidationError

from ..conv.geometry import per_axis
from ..core.builder import PlanBuilder
from ..core.checks import require, speaking_for
from ..core.device import Device
from ..core.op import Op, checker
from ..core.plan import Fault
from ..core.splitting import Box, Shape, ceil_div
from ..core.tensor_info import Infos, TensorInfo, has_channel_scales, is_integer
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data, in_type
from ..kernels.reduction import Plane
from ..kernels.resample import RADIUS, SPLINE_TAPS, plan_resampling
from ..kernels.strided_copy import PLAIN_TYPES
from ..kernels.windows import Sampling
from .interpolation import check_lengths
from .windowed import WindowOp

ORDERS = (0, 1, 3)
# What shaders can read. The host turns other real types into float32.
TYPES = ("float32", "float16", "int32", "int16", "uint16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class ResampleOp(WindowOp):
    """`function` is "copy", "weigh" or "label", which takes the largest along the last axis.

    With `regions`, it takes that of these labels whose channel is the last to be positive.
    A label from NaN scores is recorded as the `score_fault`.
    """

    windows: tuple[Sampling, ...]
    regions: Shape = ()
    score_fault: Fault = Fault.NONE

    def takes_band(self, name: str, width: int) -> bool:
        return name == "dst" and self.function != "label" and super().takes_band(name, width)

    def plan(self, builder: PlanBuilder) -> None:
        (name, src), count = next(iter(self.inputs.items())), len(self.windows)
        outer = math.prod(src.shape[: self.first_axis])
        channels = math.prod(src.shape[self.first_axis + count :])
        source, destination = Plane(name, src.dtype.name), Plane("dst", self.dst.dtype.name)
        if self.function == "copy":
            unit = min(src.dtype.itemsize, 4)
            channels *= src.dtype.itemsize // unit
            source, destination = Plane(name, PLAIN_TYPES[unit]), Plane("dst", PLAIN_TYPES[unit])
        samplings = [*[Sampling()] * (3 - count), *self.windows]
        # A spline takes a pass for each axis. Shrinking first keeps what is between them small.
        splines = [axis for axis, each in enumerate(samplings) if each.taps == SPLINE_TAPS]
        splines.sort(key=lambda axis: samplings[axis].dst_size / samplings[axis].src_size)
        for turn, axis in enumerate(splines[:-1]):
            own = [s if a == axis else _kept(s.src_size) for a, s in enumerate(samplings)]
            length = outer * math.prod(each.dst_size for each in own) * channels
            between = Plane(builder.scratch(f"pass {turn}", length, 4).name, "float32")
            plan_resampling(builder, source, between, outer, own, channels)
            source, samplings[axis] = between, _kept(samplings[axis].dst_size)
        plan_resampling(
            builder, source, destination, outer, samplings, channels, self.score_fault, self.regions
        )

    def sources(self, box: Box) -> dict[str, Box]:
        source = super().sources(box)["src"]
        channels = slice(None) if self.function == "label" else source[-1]
        return {next(iter(self.inputs)): (*source[:-1], channels)}

    def outputs_for(self, block: Shape) -> Shape:
        sizes = list(block)
        for axis, each in enumerate(self.windows, self.first_axis):
            sizes[axis] = ceil_div(block[axis] * each.dst_size, each.src_size)
        return tuple(sizes)

    @property
    def work_per_output(self) -> int:
        return sum(each.taps for each in self.windows)


def sampling(size: int, resized: int, order: int) -> Sampling:
    """Return where the elements of an axis fall in another that spans the same length."""
    check_lengths(size, resized)
    if size == resized:
        return _kept(size)
    # In SciPy's order of operations, since at a tie the last bit decides which is nearest.
    positions = (np.arange(resized) + 0.5) * (size / resized) - 0.5
    if order == 3:
        return Sampling.around(positions, size, before=RADIUS + 1, taps=SPLINE_TAPS)
    return Sampling.at(positions if order else np.floor(positions + 0.5), size)


def _kept(size: int) -> Sampling:
    return Sampling.at(np.arange(size), size)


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
    require(infos, "array")
    array, (shape, order) = infos["array"], options
    if not is_integer(order) or order not in ORDERS:
        raise ValidationError(f"order is {order!r}; expected 0 (nearest), 1 (linear) or 3 (cubic).")
    if len(array.shape) not in (2, 3):
        raise ValidationError(
            f"array has shape {array.shape}; expected 2 or 3 axes. For batches and channels, use "
            "interpolate."
        )
    if has_channel_scales(array) or (
        order and (array.quantization or array.dtype.name not in TYPES)
    ):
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

    Args:
        array: With no batch or channel axes. On the host, it may exceed a buffer.
        shape: Of the result.
        order: 0 takes the nearest element and keeps any type, so it suits labels. 1 is linear and
            3 is a cubic spline; they give float32.
        out: An array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        `out`, or else a new result of the kind of `array`.
    """
    source: Any = array
    if is_integer(order) and order:
        with speaking_for(check_resampling.name):
            source = in_type("array", array, TYPES, np.dtype(np.float32))
    options = shape, order
    return call(
        check_resampling,
        {"array": source},
        options,
        out,
        progress,
        device,
        list_type=lambda *_: None,
        returns="like src",
    )
