"""Measures a scan's values within each label, by scatters on the GPU if there is one."""

from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, dense
from ..core.device import Device
from ..core.splitting import ceil_div, round_up, runs
from ..core.tensor import Tensor
from ..host.sources import slab_bytes
from ..layers import reductions
from ..layers.arithmetic import maximum
from ..layers.elementwise import where
from ..layers.indexing import gather
from ..layers.movement import cat
from ..scattering.interface import scatter
from ..streaming.blocks import in_blocks, is_lazy

# The device sums blocks of this many voxels, and then a slab's blocks as a tree, in float32. The
# host pools the slabs in float64. So the error does not grow with the size of the scan.
BLOCK = 1024
# Two terms for each voxel, in float32, make the widest tensor.
BYTES_PER_VOXEL = 8
HOST_VOXELS = 2**20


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
    if is_lazy(values) or is_lazy(labels):
        total = Moments(*np.zeros((3, count)))
        for parts in in_blocks(lambda _, *own: own, values, labels):
            own = moments_of(parts[0], parts[1], count, device)
            with np.errstate(invalid="ignore"):  # Infinity gives NaN.
                total = Moments(*np.stack([total, own], axis=1)).pooled()
        return total
    # Both in the values' order in memory, so that flattening them copies the least.
    order = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
    values, labels = (dense(each.transpose(order)).ravel() for each in (values, labels))
    if device._target.is_software:  # There the scatters take a hundred times as long.
        cuts = (slice(at, at + n) for at, n in runs(len(values), HOST_VOXELS))
        with np.errstate(invalid="ignore"):  # Infinity gives NaN.
            moments = [_on_host(values[cut], labels[cut], count) for cut in cuts]
            return Moments(*np.stack(moments, axis=1)).pooled()
    # With more labels than that in a block, the sums would outgrow the voxels.
    block = max(BLOCK, count)
    step = max(slab_bytes(device) // BYTES_PER_VOXEL // block, 1) * block
    # Nothing is downloaded until all is enqueued, so the device works while the host uploads.
    slabs = [
        _of_slab(values[start : start + step], labels[start : start + step], count, block, device)
        for start in range(0, len(values), step)
    ]
    offsets, sums = np.array([x for x, _ in slabs]), np.array([x.numpy() for _, x in slabs], float)
    counts, centres, residues, squares = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore"):  # Infinity gives NaN.
        shifts = residues / np.maximum(counts, 1)
        means = offsets[:, np.newaxis] + (centres + shifts)
        return Moments(counts, means, np.maximum(squares - residues * shifts, 0)).pooled()


def _on_host(values: Array, labels: Array, count: int) -> Moments:
    is_number = ~np.isnan(values)
    numbers, own = values.real[is_number].astype(float), labels[is_number].astype(np.intp)
    counts = np.bincount(own, minlength=count)
    means = np.bincount(own, numbers, count) / np.maximum(counts, 1)
    return Moments(counts, means, np.bincount(own, np.square(numbers - means[own]), count))


def _of_slab(
    values: Array, labels: Array, count: int, block: int, device: Device
) -> tuple[float, Tensor]:
    """Return an offset that was taken from a slab's values, and four numbers for each label.

    They are its count, a centre near its mean, and the sums of the deviations from that and of
    their squares. A first pass finds the centres, so that the second loses no digits.
    """
    offset, has_integers = 0.0, values.dtype.kind != "f" and values.itemsize <= 2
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

    def sums(*columns: Tensor) -> Any:
        updates = where(weights > 0, cat(columns, -1), np.float32(0))
        of_blocks = scatter(None, updates, cells, "add", shape=(blocks * count, len(columns)))
        return reductions.sum(of_blocks.reshape((blocks, count, -1)), 0)

    first = sums(weights, x)
    counts = first[:, :1]
    centres = first[:, 1:] / maximum(counts, np.float32(1))
    if has_integers:  # Then the deviations, and their sums in a block, are exact.
        centres = centres.astype("int32").astype("float32")
    deviations = x - gather(centres.reshape(-1), 0, own.reshape(-1)).reshape(x.shape)
    return offset, cat([counts, centres, sums(deviations, deviations * deviations)], -1)
