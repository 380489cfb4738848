"""Runs a stencil over a host array, a slab at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..core.device import Device
from ..core.splitting import Box, Shape, blocks, box_at, ceil_div, count_blocks, even_size
from ..core.tensor import Tensor
from .sources import Sliceable, new_result, progress_bar, read, slab_bytes, store, within_buffer
from .stencil import Data, Stencil
from .windows import Window

# Starting another run of consecutive bytes costs about as much as reading a page.
BYTES_PER_RUN = 4096
# A slab has room for at least so many times what one output reads, or it would be all halo.
WINDOWS_PER_SLAB = 4
SUBMISSIONS_PER_STEP_OF_PROGRESS = 8
# Enough for a chunk of 128³ floats with four channels, or 256³ 16-bit integers, and its halo.
MAX_GRAIN_BYTES = 40 * 2**20


def choose_slab(stencil: Stencil, device: Device, progress: bool, grain: Shape) -> Shape:
    """Return the shape of the blocks of dst to compute at once: whole grains, if one fits."""
    shape = stencil.dst.shape
    most_work = SUBMISSIONS_PER_STEP_OF_PROGRESS * device._manager.limits.max_work_per_submission

    def is_quick(slab: Shape) -> bool:
        return not progress or math.prod(slab) * stencil.work_per_output <= most_work

    if 0 in shape:
        return shape
    smallest = tuple(n if axis in stencil.whole_axes else 1 for axis, n in enumerate(shape))
    needed = max(bytes_of(stencil, smallest))
    grain = tuple(map(max, map(min, grain, shape), smallest))
    grain_bytes = min(max(bytes_of(stencil, grain)), MAX_GRAIN_BYTES)
    room = within_buffer(max(slab_bytes(device), WINDOWS_PER_SLAB * needed, grain_bytes), device)
    if needed > room:
        raise ValidationError(
            f"one position of the result needs {needed:,} bytes at once, but this device's "
            f"max-buffer-size is {room:,}. Use a smaller kernel or dilation."
        )

    def cost(slab: Shape) -> float:
        cut_axes = [axis for axis, size in enumerate(slab) if size < shape[axis]]
        runs = math.prod(slab[: max(cut_axes)])
        return (sum(bytes_of(stencil, slab)) + BYTES_PER_RUN * runs) / math.prod(slab)

    slab = whole = shape
    while slab != smallest and not (max(bytes_of(stencil, slab)) <= room and is_quick(slab)):
        if slab == grain:
            whole, grain = grain, smallest
        halves = [
            (*slab[:axis], _halved(size, whole[axis], grain[axis]), *slab[axis + 1 :])
            for axis, size in enumerate(slab)
            if size > grain[axis]
        ]
        slab = min(halves, key=cost)
    return slab


def _halved(size: int, whole: int, grain: int) -> int:
    return grain * even_size(ceil_div(whole, grain), ceil_div(size, 2 * grain))


def bytes_of(stencil: Stencil, slab: Shape) -> tuple[int, int]:
    """Of src and of dst."""
    inputs = math.prod(stencil.reach(axis, size) for axis, size in enumerate(slab))
    return inputs * stencil.src.dtype.itemsize, math.prod(slab) * stencil.dst.dtype.itemsize


def stream(
    stencil: Stencil, src: Sliceable, out: Any, slab: Shape, device: Device, progress: bool
) -> Any:
    """Return `out`, or a new array for None, filled with the result."""
    shape = stencil.dst.shape
    out = new_result(stencil.dst) if out is None else out
    if 0 in shape:
        return out

    def uploaded(_: str, data: Data) -> Tensor:
        return data if isinstance(data, Tensor) else Tensor.from_numpy(data, device=device)

    stencil = stencil.with_operands(uploaded)
    computing: tuple[Tensor, Any, Box] | None = None
    with progress_bar(stencil.subject, count_blocks(shape, slab), progress) as advance:
        for corner, size in blocks(shape, slab):
            box = box_at(corner, size)
            windows = [stencil.window(axis, each.start, each.stop) for axis, each in enumerate(box)]
            # The host reads this slab while the device computes the one before.
            part = uploaded("src", _gather(src, windows))
            if computing:
                store(*computing)
                advance()
                computing = None
            computing = stencil.part(windows).run(part, None, device), out, box
            device._manager.submit()
            del part  # Dropped buffers serve the next slab.
        assert computing
        store(*computing)
        advance()
    return out


def _gather(src: Sliceable, windows: Sequence[Window], outer: Box = ()) -> NDArray[Any]:
    if len(outer) == len(windows):
        return read("src", src, outer)
    reads = windows[len(outer)].reads
    parts = [_gather(src, windows, (*outer, slice(*interval))) for interval in reads]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=len(outer))
