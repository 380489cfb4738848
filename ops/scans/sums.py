"""The weighted sums of an output, which are kept only where windows are still to come."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.splitting import Box, Shape, shape_of
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.results import ResultQueue
from ..kernels.windows import Sampling
from .finishing import FinishOp
from .operators import BlendOp, WindowInTile
from .outputs import SUM_BYTES, Output
from .tiles import BufferPool, Tiles, box_in
from .windows import PlacedWindow


class Sums:
    """The running weighted sums of one output, kept in tiles on the device.

    Args:
        output: The output that is blended.
        tiles: The tiles of the box to compute.
        out: The array or Tensor that receives the finished tiles.
        held: The box of the output that `out` holds.
    """

    def __init__(self, output: Output, tiles: Tiles, out: Any, held: Box) -> None:
        self._output, self._tiles, self._out, self._held = output, tiles, out, held
        self._device, voxels = output.device, tiles.capacity
        result_voxels = output.result_voxels(shape_of(tiles.own_box_of((0,) * len(held))))
        self._capacities = voxels, result_voxels
        self._dtype = output.dtype or output.label_type
        self._result_channels = 1 if output.dtype is None else output.classes
        self._sums = BufferPool(voxels * output.channels * SUM_BYTES, self._device)
        self._totals = BufferPool(voxels * SUM_BYTES, self._device)
        result_bytes = result_voxels * self._result_channels * self._dtype.itemsize
        self._results = BufferPool(result_bytes, self._device)
        self._open: dict[Shape, tuple[Tensor, Tensor]] = {}
        self._done: list[Shape] = []
        self._gaussian_weights = tuple(each.tobytes() for each in output.windows.gaussian_weights)

    def add(self, batch: Sequence[PlacedWindow], features: Tensor) -> None:
        """Blend a batch's features into the tiles that its windows overlap."""
        windows, channels = self._output.windows, self._output.channels
        src = features.reshape((features.shape[0], *windows.window[1:], channels))
        used = [not any(map(operator.contains, windows.ignored, each.numbers)) for each in batch]
        for tile, visitors in self._tiles.visit(batch).items():
            if members := tuple(member for member in visitors if used[member.slot]):
                self._blend(tile, members, src)
            if self._tiles.close_if_done(tile):
                self._done.append(tile)

    def _blend(self, tile: Shape, members: tuple[WindowInTile, ...], src: Tensor) -> None:
        windows, channels = self._output.windows, self._output.channels
        if is_new := tile not in self._open:
            size = shape_of(self._tiles.box_of(tile))
            sums = self._sums.take(TensorInfo((*size, channels), np.float32))
            self._open[tile] = sums, self._totals.take(TensorInfo((*size, 1), np.float32))
        sums, totals = self._open[tile]
        infos = {"src": src.info, "totals": totals.info}
        weights = self._gaussian_weights, windows.least_weight
        op = BlendOp(infos, sums.info, windows.window, members, is_new, *weights, name="Blend")
        op.run({"src": src, "totals": totals, "dst": sums}, self._device)

    def deliver(self, deliveries: ResultQueue) -> None:
        """Finish the tiles that have met their last window, and send them to `out`."""
        for tile in self._done:
            sums, totals = self._open.pop(tile)
            self._finish(tile, {"src": sums, "totals": totals, **self._output.head}, deliveries)
            self._sums.put_back(sums)
            self._totals.put_back(totals)
        self._done.clear()

    def _finish(self, tile: Shape, tensors: dict[str, Tensor], deliveries: ResultQueue) -> None:
        """Turn a tile's sums into scores or labels, and queue them for delivery to `out`."""
        output, channels, box = self._output, self._result_channels, self._tiles.own_box_of(tile)
        samplings: tuple[Sampling, ...] = ()
        if output.samplings:
            box = (box[0], *map(Sampling.starting_in, output.samplings, box[1:]))
            _, *held = self._tiles.box_of(tile)
            samplings = tuple(map(Sampling.between, output.samplings, held, box[1:]))
        samples, *size = shape_of(box)
        if 0 in size:
            return
        dst = self._results.take(TensorInfo((samples, channels, *size), self._dtype))
        infos = {name: tensor.info for name, tensor in tensors.items()}
        ending = output.score_fault, output.request.regions, output.request.as_probabilities
        op = FinishOp(infos, dst.info, samplings, *ending, *self._capacities, name="Finish")
        op.run({**tensors, "dst": dst}, self._device)
        has_channels = len(self._out.shape) == output.rank + 2
        along_channels = slice(0, channels) if has_channels else None
        deliveries.put(dst, self._out, box_in(box, self._held, output.rank, along_channels))
        self._results.put_back(dst)
