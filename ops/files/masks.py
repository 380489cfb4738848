"""Splits a volume of labels into a mask for each, and skips the slices that a label is not on."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from ..core.arrays import Array, dense
from ..core.splitting import ceil_div
from .formats import module_of
from .labels import labels_in
from .stack import Stack

# Slices are compressed in slabs of about this size, so that threads seldom wait for the GIL.
SLAB_BYTES = 2**21


class Masks:
    """The masks of one volume of labels, whose slices lie across its last axis."""

    def __init__(self, image: Stack) -> None:
        self._slices = dense(image.array[0, 0].T)
        self._places: dict[int, list[int]] = defaultdict(list)
        for index, plane in enumerate(self._slices):
            for label in labels_in(plane):
                self._places[label].append(index)
        self._gzips = gzips = module_of("gzips")
        self._header = gzips.Block.of(module_of("nifti").header_for_masks(image))
        self._blank = functools.cache(lambda size: gzips.Block.of(bytes(size)))

    def voxels_of(self, label: int) -> tuple[Array, ...]:
        """Return the indices of the voxels of a label that is found, along each axis."""
        places = self._places[label]
        slices, rows, columns = np.nonzero(self._slices[places] == label)
        return columns, rows, np.take(places, slices)

    def as_nifti(self, labels: Collection[int]) -> bytes:
        """Return the bytes of a `.nii.gz` mask, which is 1 where a voxel has one of `labels`."""
        return bytes(self._gzips.joined(itertools.chain([self._header], self._blocks(labels))))

    def _blocks(self, labels: Collection[int]) -> Iterator[object]:
        step = ceil_div(SLAB_BYTES, self._slices[0].size)
        found = {index // step for label in labels for index in self._places.get(label, ())}
        for first in range(0, len(self._slices), step):
            slab = self._slices[first : first + step]
            if first // step in found:
                mask = functools.reduce(np.logical_or, (slab == label for label in labels))
                yield self._gzips.Block.of(mask)
            else:
                yield self._blank(slab.size)
