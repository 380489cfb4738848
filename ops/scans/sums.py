"""The weighted sums of an output, which are kept only where windows are still to come."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.splitting import Box, Shape, shape_of
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..graph.labels import stored_label_type, unsigned
from ..host.results import Deliveries
from ..host.sources import chunk_of, slab_bytes, upload, within_buffer
from .finishing import FinishOp
from .network import Network
from .operators import BlendOp
from .tiles import Shelf, Tiles, box_in, choose_tile, grain_of
from .windows import Window, Windows

SUM_BYTES = 4
SLABS_PER_TILE = 2
# Small tiles close early, and so make the most of a tight budget.
TILES_PER_BUDGET = 16
LEAST_TILE_VOXELS = 2**9


class Output:
    """One output of a job: scores of `dtype` or, if that is None, their labels."""

    def __init__(
        self, network: Network, name: str, windows: Windows, dtype: np.dtype[Any] | None
    ) -> None:
        self.windows, self.dtype, self.device = windows, dtype, network.device
        self._features, self.rank = network.features[name], len(network.window)
        self.channels = self._features.ref.info.shape[-1]  # of the sums
        self.classes = network.outputs[name].info.shape[-1]

    @property
    def info(self) -> TensorInfo:
        """Of the whole result. Labels have no axis for channels."""
        samples, *size = self.windows.size
        if self.dtype is None:
            return TensorInfo(
                (samples, *size[-self.rank :]), unsigned(stored_label_type(self.classes))
            )
        return TensorInfo((samples, self.classes, *size[-self.rank :]), self.dtype)

    @functools.cached_property
    def head(self) -> dict[str, Tensor]:
        return {name: upload(data, self.device) for name, data in self._features.head.items()}

    def tiles(self, ranges: Sequence[range], box: Box, out: Any, batch: int, budget: int) -> Tiles:
        largest = within_buffer(SLABS_PER_TILE * slab_bytes(self.device), self.device)
        affordable = max(budget // TILES_PER_BUDGET // self._bytes_per_voxel, LEAST_TILE_VOXELS)
        room = min(largest // (self.classes * SUM_BYTES), affordable)
        grain = grain_of(chunk_of(out), has_channels=len(out.shape) == self.rank + 2)
        tile = choose_tile(self.windows, box, batch, grain, lambda size: math.prod(size) <= room)
        return Tiles(self.windows, ranges, box, tile)

    def peak_bytes(
        self, ranges: Sequence[range], box: Box, out: Any, batch: int, budget: int
    ) -> int:
        tiles = self.tiles(ranges, box, out, batch, budget)
        return tiles.most_open(batch) * math.prod(tiles.shape) * self._bytes_per_voxel

    @property
    def _bytes_per_voxel(self) -> int:
        return (self.channels + 1) * SUM_BYTES


class Sums:
    """Those of the part `box` of an output. `out` holds the part `held`."""

    def __init__(
        self,
        output: Output,
        ranges: Sequence[range],
        box: Box,
        out: Any,
        held: Box,
        batch: int,
        budget: int,
    ) -> None:
        self._output, self._out, self._held, self._device = output, out, held, output.device
        self._tiles = output.tiles(ranges, box, out, batch, budget)
        self._capacity = voxels = math.prod(self._tiles.shape)
        self._dtype = output.dtype or stored_label_type(output.classes)
        self._result_channels = 1 if output.dtype is None else output.classes
        self._sums = Shelf(voxels * output.channels * SUM_BYTES, self._device)
        self._totals = Shelf(voxels * SUM_BYTES, self._device)
        self._results = Shelf(voxels * self._result_channels * self._dtype.itemsize, self._device)
        self._open: dict[Shape, tuple[Tensor, Tensor]] = {}
        self._done: list[Shape] = []
        self._bells = tuple(bell.tobytes() for bell in output.windows.bells)

    def add(self, batch: Sequence[Window], features: Tensor) -> None:
        windows, channels = self._output.windows, self._output.channels
        src = features.reshape((features.shape[0], *windows.window[1:], channels))
        for tile, members in self._tiles.visit(batch).items():
            if is_new := tile not in self._open:
                size = shape_of(self._tiles.box_of(tile))
                self._open[tile] = (
                    self._sums.take(TensorInfo((*size, channels), np.float32)),
                    self._totals.take(TensorInfo((*size, 1), np.float32)),
                )
            sums, totals = self._open[tile]
            infos = {"src": src.info, "totals": totals.info}
            weights = self._bells, windows.least_weight
            op = BlendOp(infos, sums.info, windows.window, members, is_new, *weights, name="Blend")
            op.run({"src": src, "totals": totals, "dst": sums}, self._device)
            if self._tiles.close_if_done(tile):
                self._done.append(tile)

    def deliver(self, deliveries: Deliveries, nans: Tensor) -> None:
        """Finish the tiles that have met their last window, and send them to `out`."""
        output, channels = self._output, self._result_channels
        has_channels = len(self._out.shape) == output.rank + 2
        for tile in self._done:
            (sums, totals), box = self._open.pop(tile), self._tiles.box_of(tile)
            samples, *size = shape_of(box)
            dst = self._results.take(TensorInfo((samples, channels, *size), self._dtype))
            tensors = {"src": sums, "totals": totals, **output.head}
            if output.dtype is None:
                tensors["nans"] = nans
            infos = {name: tensor.info for name, tensor in tensors.items()}
            op = FinishOp(infos, dst.info, self._capacity, name="Finish")
            op.run({**tensors, "dst": dst}, self._device)
            along_channels = slice(0, channels) if has_channels else None
            deliveries.put(dst, self._out, box_in(box, self._held, output.rank, along_channels))
            for shelf, tensor in (self._sums, sums), (self._totals, totals), (self._results, dst):
                shelf.put_back(tensor)
        self._done.clear()
