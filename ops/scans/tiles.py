"""Cuts a part of a scan into tiles, each on the device from its first window to its last."""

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
from .operators import Member
from .windows import PlacedWindow, Windows

# A tile is as thick as the step between windows, but no thinner than a window over this.
MAX_LAYERS = 4


def choose_tile(
    windows: Windows, box: Box, batch: int, grain: Shape, fits: Callable[[Shape], bool]
) -> Shape:
    """Return a slab across the swept axis, halved until it fits, in whole `grain`s if they do."""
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

    `widen` gives the box that a tile holds, if that is more than its own.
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
        return tuple(parts[number] for parts, number in zip(self._parts, tile, strict=True))

    def own_box_of(self, tile: Shape) -> Box:
        return tuple(parts[number] for parts, number in zip(self._own, tile, strict=True))

    def visit(self, batch: Sequence[PlacedWindow]) -> dict[Shape, tuple[Member, ...]]:
        """Return the tiles that a batch overlaps, each with the windows that overlap it."""
        members = defaultdict(list)
        for slot, (numbers, flipped) in enumerate(batch):
            for places in itertools.product(*map(dict.__getitem__, self._places, numbers)):
                tile, corner = zip(*places, strict=True)
                members[tile].append(Member(slot, corner, flipped))
        for tile, own in members.items():
            visits = self.windows.count([met[n] for met, n in zip(self._met, tile, strict=True)])
            self._visits_left[tile] = self._visits_left.get(tile, visits) - len(own)
        return {tile: tuple(own) for tile, own in members.items()}

    def close_if_done(self, tile: Shape) -> bool:
        """Return whether a tile that was visited has met its last window."""
        if self._visits_left[tile]:
            return False
        del self._visits_left[tile]
        return True

    def most_open(self, batch: int) -> int:
        """Return the most tiles that are open at once."""
        flips = len(self.windows.flips)

        def turns(end: int) -> Array:
            """When each tile meets its first or its last window."""
            numbers = np.ix_(*([met[end] for met in along] for along in self._met))
            return np.sort(self.windows.turns_of(numbers, self._ranges), axis=None)

        opened, closed = turns(0) // batch, (turns(-1) + flips - 1) // batch
        return int(np.max(np.arange(1, len(opened) + 1) - np.searchsorted(closed, opened)))


def _both(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


class BufferPool:
    """Buffers of one size, which serve one tile after another."""

    def __init__(self, nbytes: int, device: Device) -> None:
        self._info, self._device = TensorInfo(nbytes, np.uint8), device
        self._free: list[Storage] = []

    def take(self, info: TensorInfo) -> Tensor:
        storage = self._free.pop() if self._free else allocate(self._info, self._device)._storage
        return view_of(storage, info)

    def put_back(self, tensor: Tensor) -> None:
        self._free.append(tensor._storage)


def box_in(box: Box, held: Box, rank: int, channels: slice | None) -> Box:
    """Return where a box lies in an array of (N, C, ...) or (N, ...) that has the part `held`."""
    samples, *spatial = (
        slice(part.start - outer.start, part.stop - outer.start)
        for part, outer in zip(box, held, strict=True)
    )
    return (samples, *([] if channels is None else [channels]), *spatial[-rank:])


def grain_of(chunk: Shape | None, has_channels: bool) -> Shape:
    """Return the size of a stored array's chunks, as a tile's is given."""
    spatial = chunk[2 if has_channels else 1 :] if chunk else ()
    return (1,) * (4 - len(spatial)) + spatial
