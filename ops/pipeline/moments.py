"""Measures a scan's values within each label, by scatters on the GPU."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, copy_into
from ..core.device import Device
from ..core.splitting import ceil_div, round_up
from ..core.tensor import Tensor
from ..host.sources import slab_bytes
from ..layers.elementwise import where
from ..layers.indexing import gather
from ..layers.movement import cat
from ..scattering.interface import scatter

# The device sums blocks of this many voxels in float32, and the host sums the blocks in float64. So
# the error does not grow with the size of the scan.
BLOCK = 1024
# Two terms for each voxel, in float32, make the widest tensor.
BYTES_PER_VOXEL = 8


class Moments(NamedTuple):
    """For each label: how many values it has, their mean, and their squared deviations' sum."""

    counts: Array
    means: Array
    squares: Array

    def pooled(self) -> "Moments":
        """Return the moments of the union of the sets along the first axis."""
        counts = self.counts.sum(0)
        means = (self.counts * self.means).sum(0) / np.maximum(counts, 1)
        return Moments(
            counts, means, (self.squares + self.counts * (self.means - means) ** 2).sum(0)
        )


def moments_of(values: Array, labels: Array, count: int, device: Device) -> Moments:
    """Return the moments of the values under each of `count` labels, leaving out NaN."""
    # Both in the values' order in memory, so that flattening them copies the least.
    order = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
    values, labels = (_flat(each.transpose(order)) for each in (values, labels))
    # With more labels than that in a block, the sums would outgrow the voxels.
    block = max(BLOCK, count)
    step = max(slab_bytes(device) // BYTES_PER_VOXEL // block, 1) * block
    slabs = [
        _of_slab(values[start : start + step], labels[start : start + step], count, block, device)
        for start in range(0, len(values), step)
    ]
    with np.errstate(invalid="ignore"):  # Infinity gives NaN.
        return Moments(*map(np.stack, zip(*slabs, strict=True))).pooled()


def _flat(array: Array) -> Array:
    if not array.flags.c_contiguous:
        copy_into(dense := np.empty(array.shape, array.dtype), array)
        return dense.ravel()
    return array.ravel()


def _of_slab(values: Array, labels: Array, count: int, block: int, device: Device) -> Moments:
    """Return a slab's moments. A first pass finds the means, so that the second loses no digits."""
    offset, has_integers = 0.0, values.dtype.kind != "f"
    if values.dtype.name not in ("float32", "int16", "uint16", "int8", "uint8"):
        finite = values[np.isfinite(values)].real
        offset = float(np.median(finite[:: ceil_div(finite.size, BLOCK)])) if finite.size else 0.0
        values = (values.real - np.float64(offset)).astype(np.float32)
    blocks, padding = ceil_div(len(values), block), round_up(len(values), block) - len(values)

    def uploaded(array: Array, dtype: str) -> Tensor:
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        padded = np.pad(native, (0, padding)) if padding else native
        return Tensor.from_numpy(padded.reshape(blocks, block, 1), device=device).astype(dtype)

    x, own = (
        uploaded(values, "float32"),
        uploaded(labels.astype(np.min_scalar_type(count), copy=False), "int32"),
    )
    cells = own + np.arange(0, blocks * count, count, dtype=np.int32).reshape(-1, 1, 1)
    weights = where(x == x, np.float32(1), np.float32(0))  # NaN is unequal to itself.
    if padding:
        weights = weights * uploaded(np.ones(len(values), np.uint8), "float32")

    def sums(*columns: Tensor) -> Array:
        updates = where(weights > 0, cat(columns, -1), np.float32(0))
        shape = blocks * count, len(columns)
        of_blocks = scatter(None, updates, cells, "add", shape=shape).numpy()
        return np.asarray(of_blocks.reshape(blocks, count, -1).sum(0, np.float64).T)

    counts, totals = sums(weights, x)
    centres = (totals / np.maximum(counts, 1)).astype(np.float32)
    if has_integers:  # Then the deviations, and their sums, are exact.
        centres = np.rint(centres)
    own_centres = gather(Tensor.from_numpy(centres, device=device), 0, own.reshape(-1))
    deviations = x - own_centres.reshape(x.shape)
    residues, squares = sums(deviations, deviations * deviations)
    shifts = residues / np.maximum(counts, 1)
    return Moments(counts, offset + (centres + shifts), np.maximum(squares - residues * shifts, 0))
