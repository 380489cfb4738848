"""Streaming of a scatter whose host arrays are too large to upload at once.

dst is taken in windows of 64 MiB, or 512 MiB between dense arrays on a discrete GPU. All the
indices are read for each window, so the result is still that of the sequential loop.
"""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Array, is_dense
from ..core.splitting import Box, Shape, blocks, box_at, count_blocks, largest_block, whole_box
from ..core.tensor import Tensor, allocate, tensors_among
from ..core.tensor_info import TensorInfo
from ..host.evaluate import Call
from ..host.progress import reporting
from ..host.sources import Sliceable, read, slab_bytes, store, upload, within_buffer
from .check import ScatterInfo, check_scatter
from .indices import as_int64, chunks_of, read_tuples
from .piece import ScatterProblem

# Each window reads all the indices, so windows are as large as the host's memory allows.
WINDOW_BYTES = 2**26
# A window on a discrete GPU takes no host memory if it is transferred straight from and to the
# user's arrays, so it may be larger.
DEVICE_WINDOW_BYTES = 2**29


class ScatterStream:
    """A scatter that applies chunks of index tuples, in order, to each window of dst."""

    def __init__(self, call: Call, problem: ScatterProblem, info: ScatterInfo) -> None:
        self.src = call.inputs.get("src")
        self.updates = cast(Sliceable, call.inputs["updates"])
        self.indices = cast(Sliceable, call.inputs["indices"])
        self.call, self.problem, self.info, self.device = call, problem, info, call.device
        self.length = len(problem.indexed_shape)

    def run(self) -> Any:
        """Run the scatter window by window, and return the result."""
        dst, out = self.problem.dst, self.call.out
        stays_on_device = isinstance(self.src, Tensor) or isinstance(out, Tensor)
        window = dst.shape if stays_on_device else self._largest_window(out)
        bytes_per_tuple = max(self._block_bytes(window), 8 * self.length)
        chunks = chunks_of(self.indices, slab_bytes(self.device) // bytes_per_tuple)
        total = count_blocks(dst.shape, window) * len(chunks)
        with reporting(self.call.progress, self.problem.name, total, "slab") as advance:
            for corner, size in blocks(dst.shape, window):
                box = box_at(corner, size)
                part = self._start(box, size, out if isinstance(out, Tensor) else None)
                for chunk in chunks:
                    updates, tuples = self._read(chunk, box)
                    if len(tuples) > 0:
                        self._apply(part, part, updates, tuples)
                    if advance:
                        advance(1)
                if stays_on_device:
                    return self.call.deliver(part)
                store(part, out, box)
                del part  # Its buffer serves the next window.
        return out

    def _block_bytes(self, window: Shape) -> int:
        size = 1 if self.problem.has_one_update else math.prod(window[self.length :])
        return size * self.problem.dst.dtype.itemsize

    def _largest_window(self, out: object) -> Shape:
        dst, device = self.problem.dst, self.device
        is_direct = is_dense(out) and (self.src is None or is_dense(self.src))
        is_roomy = is_direct and device.adapter.kind == "discrete"
        room = within_buffer(DEVICE_WINDOW_BYTES if is_roomy else WINDOW_BYTES, device)

        def fits(window: Shape) -> bool:
            has_room = math.prod(window) * dst.dtype.itemsize <= room
            return has_room and self._block_bytes(window) <= slab_bytes(device)

        return largest_block(dst.shape, fits)

    def _start(self, box: Box, size: Shape, dst: Tensor | None) -> Tensor:
        """Return a Tensor with a window's initial contents: its part of src, or zeros."""
        src, dtype = self.src, self.problem.dst.dtype
        part = allocate(TensorInfo(size, dtype), self.device) if dst is None else dst
        if src is None or isinstance(src, Tensor):
            # A scatter of no tuples only copies or clears.
            self._apply(src, part, np.zeros((), dtype), np.zeros((0, self.length), np.int32))
        else:
            part.write(read("src", src, box))
        return part

    def _read(self, chunk: Box, box: Box) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a chunk's updates and tuples for one window, relative to its corner."""
        tuples = read_tuples(self.indices, chunk)
        if self.problem.has_one_update:
            updates = read("updates", self.updates, ())
        else:
            updates = read("updates", self.updates, chunk + box[self.length :])
            updates = updates.reshape(len(tuples), *updates.shape[len(chunk) :])
        shape, ranges = self.problem.indexed_shape, box[: self.length]
        if ranges == whole_box(shape):
            return updates, tuples
        tuples = as_int64(tuples)
        if self.problem.wraps_negative:
            tuples = np.where(tuples < 0, tuples + np.array(shape, np.int64), tuples)
        starts, stops = np.array([(part.start, part.stop) for part in ranges], np.int64).T
        is_inside = np.all((tuples >= starts) & (tuples < stops), axis=1)
        return updates[is_inside] if updates.ndim else updates, tuples[is_inside] - starts

    def _apply(self, src: Tensor | None, dst: Tensor, updates: Array, tuples: Array) -> None:
        operands = {"updates": upload(updates, self.device), "indices": upload(tuples, self.device)}
        tensors = tensors_among({"src": src, **operands, "dst": dst})
        info = replace(self.info, zero_initialization=src is None)
        op = check_scatter({name: tensor.info for name, tensor in tensors.items()}, info)
        op.check_size(self.device)
        op.run(tensors, self.device)
