"""Merges the components that meet where two slabs touch, on the host.

Each slab numbers its own components from 1. Adding the count of all earlier slabs gives provisional
numbers, which are in the order of first voxels because slabs are contiguous in C order.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array
from ..core.splitting import Box, Shape, ceil_div, with_axis
from ..host.sources import Sliceable, read


class Seams:
    """The faces between the slabs of an array, once each slab has been labelled on its own."""

    def __init__(
        self, array: Sliceable, labels: Sliceable, slab: Shape, counts: list[int], connectivity: int
    ) -> None:
        self._array, self._labels, self._slab = array, labels, slab
        self._connectivity = connectivity
        earlier = np.cumsum([0, *counts[:-1]], dtype=np.int64)
        self._earlier = earlier.reshape([*map(ceil_div, array.shape, slab)])

    def pairs(self, box: Box) -> Iterator[Array]:
        """Yield (2, n) arrays of the provisional numbers that touch across a slab's near faces."""
        # One voxel more on every side, for the diagonal neighbours.
        wider = tuple(slice(part.start - 1, part.stop + 1) for part in box)
        for axis, start in enumerate(part.start for part in box):
            if start == 0:
                continue
            values, numbers = self._read(with_axis(box, axis, slice(start, start + 1)))
            beyond, others = self._read(with_axis(wider, axis, slice(start - 1, start)))
            is_filled = numbers != 0
            moves = [(0,) if each == axis else (-1, 0, 1) for each in range(len(box))]
            for move in itertools.product(*moves):
                if np.count_nonzero(move) < self._connectivity:
                    moved = zip(move, values.shape, strict=True)
                    window = tuple(slice(1 + step, 1 + step + size) for step, size in moved)
                    window = with_axis(window, axis, slice(None))
                    touch = is_filled & (values == beyond[window])
                    yield _without_repeats(np.stack([numbers[touch], others[window][touch]]))

    def _read(self, box: Box) -> tuple[Array, Array]:
        """Return the values and provisional numbers in a box, with zeros beyond the array."""
        ends = [*zip(box, self._array.shape, strict=True)]
        inside = tuple(slice(max(part.start, 0), min(part.stop, size)) for part, size in ends)
        margins = [(max(-part.start, 0), max(part.stop - size, 0)) for part, size in ends]
        slabs = [np.arange(p.start, p.stop) // n for p, n in zip(inside, self._slab, strict=True)]
        labels = read("out", self._labels, inside)
        numbers = np.where(labels != 0, labels + self._earlier[np.ix_(*slabs)], 0)
        return np.pad(read("array", self._array, inside), margins), np.pad(numbers, margins)


class Renumbering:
    """The final number of every provisional one, given the pairs that are one component.

    Attributes:
        merged: The provisional numbers that join an earlier one, in ascending order.
    """

    def __init__(self, pairs: Array) -> None:
        numbers, edges = np.unique(pairs.ravel(), return_inverse=True)
        firsts = numbers[_lowest_connected(len(numbers), edges.reshape(2, -1))]
        self.merged, firsts = numbers[firsts != numbers], firsts[firsts != numbers]
        self._targets = firsts - np.searchsorted(self.merged, firsts)

    def table(self, earlier: int, count: int) -> Array:
        """Return the final numbers of a slab's labels 0 to `count`, after `earlier` others."""
        start, stop = np.searchsorted(self.merged, [earlier, earlier + count], "right")
        merged = self.merged[start:stop] - earlier
        is_first = np.ones(count + 1, bool)
        is_first[0] = is_first[merged] = False
        table: Array = np.cumsum(is_first) + (earlier - start)
        table[0], table[merged] = 0, self._targets[start:stop]
        return table


def _without_repeats(pairs: Array) -> Array:
    """Drop each pair that equals the one before it, as most along a run do."""
    is_new = np.ones(pairs.shape[1], bool)
    is_new[1:] = (pairs[:, 1:] != pairs[:, :-1]).any(axis=0)
    return pairs[:, is_new]


def _lowest_connected(count: int, edges: Array) -> Array:
    """Return the lowest node of each node's component, by union-find on all edges at once."""
    roots = np.arange(count)
    while edges.size:
        np.minimum.at(roots, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        edges = roots[edges]
        edges = edges[:, edges[0] != edges[1]]
    return roots
