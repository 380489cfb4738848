"""Divides a scan into tiles, each of which is on the device from its first window to its last."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from ..core.arrays import Array
from ..core.device import Device
from ..core.splitting import Box, Shape, ceil_div, round_up, runs, shape_of
from ..core.tensor import Storage, Tensor, allocate, view_of
from ..core.tensor_info import TensorInfo
from .operators import WindowInTile
from .windows import PlacedWindow, Windows

# A tile is as thick as the step between windows, but at least a window's size divided by this.
MAX_LAYERS = 4


def choose_tile(
    windows: Windows, box: Box, batch: int, grain: Shape, fits: Callable[[Shape], bool]
) -> Shape:
    """Choose the size of a tile: a slab across the swept axis, halved until it `fits`.

    The size is a multiple of `grain`, the stored array's chunk size, if such a tile can fit.
    """
    size, swept, ranges = shape_of(box), windows.order[1], windows.overlapping(box)
    starts, window = windows.starts[swept], windows.window[swept]
    step = max(starts[1] - starts[0] if starts[1:] else window, ceil_div(window, MAX_LAYERS))
    rows = ceil_div(batch * len(ranges[0]) * len(ranges[swept]), windows.count(ranges))
    tile = [min(size[0], windows.window[0]), *size[1:]]
    tile[swept] = min(size[swept], round_up(rows * step, grain[swept]))
    for units in grain, (1,) * len(size):
        while not fits(tuple(tile)) and (axes := [a for a, n in enumerate(tile) if n > units[a]]):
            axis = max(axes, key=tile.__getitem__)
            tile[axis] = units[axis] * ceil_div(tile[axis], 2 * units[axis])
    return tuple(tile)


class Tiles:
    """A regular grid of tiles over `box`, which the windows in `ranges` visit.

    A tile is identified by its index along each axis. `widen` extends a tile's slice of an axis, if
    the tile must hold a halo too.
    """

    def __init__(
        self,
        windows: Windows,
        ranges: Sequence[range],
        box: Box,
        tile: Shape,
        widen: Callable[[int, slice], slice] = lambda _, part: part,
    ) -> None:
        self.windows, self._ranges = windows, ranges
        self._own = [
            [slice(part.start + at, part.start + at + n) for at, n in runs(size, step)]
            for part, size, step in zip(box, shape_of(box), tile, strict=True)
        ]
        self._parts = [[widen(axis, part) for part in own] for axis, own in enumerate(self._own)]
        self.capacity = math.prod(max(shape_of(tuple(parts))) for parts in self._parts)  # in voxels
        # For each axis: the windows that each tile meets, and the tiles that each window does, with
        # where it starts in them.
        self._met = [
            [_both(windows.along(a, p), ranges[a]) for p in parts]
            for a, parts in enumerate(self._parts)
        ]
        self._places: list[dict[int, list[tuple[int, int]]]] = [defaultdict(list) for _ in box]
        for axis, parts in enumerate(self._parts):
            for tile_number, part in enumerate(parts):
                for number in self._met[axis][tile_number]:
                    start = windows.starts[axis][number] - part.start
                    self._places[axis][number].append((tile_number, start))
        self._visits_left: dict[Shape, int] = {}

    def box_of(self, tile: Shape) -> Box:
        """Return the box that a tile holds, including any halo."""
        return tuple(parts[number] for parts, number in zip(self._parts, tile, strict=True))

    def own_box_of(self, tile: Shape) -> Box:
        """Return a tile's box without its halo."""
        return tuple(parts[number] for parts, number in zip(self._own, tile, strict=True))

    def visit(self, batch: Sequence[PlacedWindow]) -> dict[Shape, tuple[WindowInTile, ...]]:
        """Count a batch's visits, and return the tiles that it overlaps, with their windows."""
        members = defaultdict(list)
        for slot, (numbers, flipped) in enumerate(batch):
            for places in itertools.product(*map(dict.__getitem__, self._places, numbers)):
                tile, corner = zip(*places, strict=True)
                members[tile].append(WindowInTile(slot, corner, flipped))
        for tile, own in members.items():
            visits = self.windows.count([met[n] for met, n in zip(self._met, tile, strict=True)])
            self._visits_left[tile] = self._visits_left.get(tile, visits) - len(own)
        return {tile: tuple(own) for tile, own in members.items()}

    def close_if_done(self, tile: Shape) -> bool:
        """Return whether a visited tile has met its last window, and stop tracking it if so."""
        if self._visits_left[tile]:
            return False
        del self._visits_left[tile]
        return True

    def most_open(self, batch: int) -> int:
        """Return the most tiles that are open at once."""
        flips = len(self.windows.flips)

        def turns(end: int) -> Array:
            """Return the sorted passes at which tiles meet their first (0) or last (-1) window."""
            numbers = np.ix_(*([met[end] for met in along] for along in self._met))
            return np.sort(self.windows.turns_of(numbers, self._ranges), axis=None)

        opened, closed = turns(0) // batch, (turns(-1) + flips - 1) // batch
        return int(np.max(np.arange(1, len(opened) + 1) - np.searchsorted(closed, opened)))


def _both(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


class BufferPool:
    """A pool of buffers of one size, which successive tiles reuse."""

    def __init__(self, nbytes: int, device: Device) -> None:
        self._info, self._device = TensorInfo(nbytes, np.uint8), device
        self._free: list[Storage] = []

    def take(self, info: TensorInfo) -> Tensor:
        """Return an uninitialised Tensor on a free buffer, allocating one if none is free."""
        storage = self._free.pop() if self._free else allocate(self._info, self._device)._storage
        return view_of(storage, info)

    def put_back(self, tensor: Tensor) -> None:
        """Release a Tensor's buffer for reuse."""
        self._free.append(tensor._storage)


def box_in(box: Box, held: Box, rank: int, channels: slice | None) -> Box:
    """Translate a box of the scan into an index of an array that holds only the box `held`.

    The array is (N, C, ...), or (N, ...) if `channels` is None, with `rank` spatial axes.
    """
    pairs = zip(box, held, strict=True)
    samples, *spatial = (slice(part.start - at.start, part.stop - at.start) for part, at in pairs)
    return (samples, *([] if channels is None else [channels]), *spatial[-rank:])


def grain_of(chunk: Shape | None, has_channels: bool) -> Shape:
    """Return a stored array's chunk size as (1, depth, height, width), or ones if it has none."""
    spatial = chunk[2 if has_channels else 1 :] if chunk else ()
    return (1,) * (4 - len(spatial)) + spatial
