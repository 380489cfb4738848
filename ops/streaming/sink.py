"""Takes a network's tiles as they come, and finishes and stores them on other threads."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from wgpu_backend.threads import OneAtATime, in_parallel

from ..core.arrays import Array
from ..core.splitting import Box, Shape, runs, shape_of, whole_box
from ..host.sources import chunk_of
from .blocks import PIECE, in_blocks


class Sink(OneAtATime):
    """An array to write a network's output to, which converts each tile and stores it in `target`.

    Its axes are (samples, channels, ...). Use it as a context, whose end waits for the last tile.
    Tiles are stored one at a time, since two may share a chunk.

    Args:
        shape: The shape of the output. What lies beyond the target's spatial size is dropped.
        dtype: The type of the output.
        target: The array to fill, in memory or stored, or another Sink.
        function: Turns rows of a tile into those of the target. It must not use the device.
    """

    def __init__(
        self, shape: Shape, dtype: np.dtype[Any], target: Any, function: Callable[[Array], Array]
    ) -> None:
        super().__init__("sink")
        self.shape, self.dtype, self.chunks = shape, dtype, chunk_of(target) or (1,) * len(shape)
        self._target, self._functions = target, [function]
        if isinstance(target, Sink):  # One pass does the work of both.
            self._target, self._functions = target._target, [function, *target._functions]

    def __setitem__(self, box: Box, tile: Array) -> None:
        self.start(partial(self._store, box, tile))

    def fill_from(self, array: Any) -> None:
        """Take all the values of an array of the output's shape, which may be lazy."""
        tiles = in_blocks(lambda box, _, x: (box, x), array[:, 0], np.moveaxis(array, 1, 0))
        for (samples, *box), tile in tiles:
            self[(samples, slice(None), *box)] = np.moveaxis(tile, 0, 1)

    def _store(self, box: Box, tile: Array) -> None:
        _, channels, *size = self._target.shape
        inside = (slice(x.start, min(x.stop, n)) for x, n in zip(box[2:], size, strict=True))
        box = (box[0], slice(0, channels), *inside)
        if min(shape := shape_of(box)) < 1:
            return
        tile = tile[whole_box(tile.shape[:2] + shape[2:])]
        result = np.empty(shape, self._target.dtype)

        def convert(first: int, count: int) -> None:
            rows = ..., slice(first, first + count), slice(None)
            result[rows] = reduce(lambda values, each: each(values), self._functions, tile[rows])

        step = max(PIECE * shape[-2] // tile.size, 1)
        in_parallel("blocks", [partial(convert, *run) for run in runs(shape[-2], step)])
        self._target[box] = result
