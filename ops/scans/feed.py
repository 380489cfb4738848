"""Uploads a scan to the device a tile at a time, and cuts windows from the tiles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from wgpu_backend.errors import ValidationError

from ..core.arrays import as_bytes
from ..core.device import Device
from ..core.splitting import Box, Shape, shape_of, whole_box
from ..core.tensor import Tensor
from ..core.tensor_info import TensorInfo
from ..host.sources import Source, chunk_of, read, slab_bytes
from ..kernels.strided import PLAIN_TYPES
from ..padding.interface import pad
from .operators import CutOp, WindowInTile
from .tiles import BufferPool, Tiles, box_in, choose_tile, grain_of
from .windows import PlacedWindow, Windows


class Feed:
    """The supplier of one input's windows to the network.

    Args:
        name: The input's name, for errors.
        source: The input's values, as (N, C, ...).
        windows: The windows over this input.
        ranges: The numbers of the windows to supply, along each axis.
        held: The box of the scan that `source` holds. A Tensor holds the whole scan.
        batch: The number of windows in a batch.
        device: The device to upload to.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        windows: Windows,
        ranges: Sequence[range],
        held: Box,
        batch: int,
        device: Device,
    ) -> None:
        if source.dtype.itemsize not in PLAIN_TYPES:
            raise ValidationError(
                f"the input {name!r} is {source.dtype}; windows take up to 32 bits."
            )
        self._name, self._source, self._held, self._device = name, source, held, device
        self._channels, self._size = source.shape[1], windows.size
        # Where a last window overhangs, the scan's edge is repeated. Zeros would skew a norm.
        _, *axes = zip(windows.size, windows.window, windows.starts, strict=True)
        covered = (max(size, starts[-1] + n) if size > n else size for size, n, starts in axes)
        windows = replace(windows, size=(windows.size[0], *covered))
        per_voxel = max(self._channels, 1) * source.dtype.itemsize
        room = slab_bytes(device) // per_voxel
        if isinstance(source, Tensor):
            box, tile = whole_box(windows.size), windows.size
        else:
            box, grain = windows.bounding_box(ranges), grain_of(chunk_of(source), has_channels=True)
            tile = choose_tile(windows, box, batch, grain, lambda size: math.prod(size) <= room)
        self._tiles = Tiles(windows, ranges, box, tile)
        self._pool = BufferPool(math.prod(tile) * per_voxel, device)
        self._open: dict[Shape, Tensor] = {}
        self._visits: dict[Shape, tuple[WindowInTile, ...]] = {}
        edges = zip(windows.starts, windows.window, windows.size, strict=True)
        self._is_padded = any(starts[0] < 0 or starts[-1] + n > size for starts, n, size in edges)

    def load(self, batch: Sequence[PlacedWindow]) -> None:
        """Upload the tiles that this batch is the first to need."""
        self._visits = self._tiles.visit(batch)
        for tile in self._visits:
            if tile not in self._open:
                self._open[tile] = self._uploaded(self._tiles.box_of(tile))

    def cut(self, patches: Tensor, count: int) -> None:
        """Fill the network's input with the `count` windows of the batch that was loaded last."""
        window = self._tiles.windows.window
        # Spare slots repeat the last window, since stale data in them might cause a fault.
        spare = range(count, patches.shape[0] // window[0])
        dst = patches.reshape((patches.shape[0], self._channels, *window[1:]))
        for number, (tile, members) in enumerate(self._visits.items()):
            last = [member for member in members if member.slot == count - 1]
            members += tuple(member._replace(slot=slot) for member in last for slot in spare)
            src, clears = self._open[tile], self._is_padded and number == 0
            op = CutOp({"src": src.info}, dst.info, window, members, clears, name="Cut")
            op.run({"src": src, "dst": dst}, self._device)
            if self._tiles.close_if_done(tile):
                self._pool.put_back(self._open.pop(tile))

    def _uploaded(self, box: Box) -> Tensor:
        """Return a box of the scan on the device, repeating the edge where the box overhangs."""
        samples, *size = shape_of(box)
        shape, source = (samples, self._channels, *size), self._source
        axes = zip(box, self._size, strict=True)
        inside = tuple(slice(min(part.start, n - 1), min(part.stop, n)) for part, n in axes)
        _, *own_size = shape_of(inside)
        overhang = [(0, 0), (0, 0), *((0, n - own) for n, own in zip(size, own_size, strict=True))]
        if isinstance(source, Tensor):
            whole = source.reshape((samples, self._channels, *own_size))
            return whole if size == own_size else cast(Tensor, pad(whole, overhang, "edge"))
        own = box_in(inside, self._held, len(source.shape) - 2, slice(0, self._channels))
        array = read(f"the input {self._name!r}", source, own)
        array = array.reshape(samples, self._channels, *own_size)
        array = array if size == own_size else np.pad(array, overhang, "edge")
        tensor = self._pool.take(TensorInfo(shape, source.dtype))
        tensor._storage.write(as_bytes(array))
        return tensor
