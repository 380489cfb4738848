"""Labels the connected components of an array: at once if it fits the GPU, or else in slabs."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_order, in_parallel

from ..core.arrays import ELEMENTS_PER_COPY, Array
from ..core.device import Device
from ..core.splitting import Box, blocks, box_at, ceil_div, largest_block, overlap, shape_of, split
from ..core.tensor import Tensor, check_fits
from ..core.tensor_info import TensorInfo
from ..host.evaluate import Call
from ..host.progress import Advance, reporting
from ..host.sources import (
    Sliceable,
    chunk_of,
    info_of,
    is_stored,
    loaded,
    new_result,
    read,
    store,
    upload,
)
from .op import LABEL_TYPE, LabelOp, label_tensor, most_voxels
from .seams import Renumbering, Seams

# A voxel takes about ten bytes on the device. Seams cost a second pass over the labels, so slabs
# are far larger than those of other operators.
SLAB_VOXELS = 2**25
DISCRETE_SLAB_VOXELS = 2**27
# For a stored result, which may be larger than the host's memory.
STORED_SLAB_VOXELS = 2**24
# A stored array decodes whole chunks for a face, which takes long.
FACES_AT_ONCE = 4
MAX_COMPONENTS = int(np.iinfo(LABEL_TYPE).max)


def slab_voxels(dtype: np.dtype[Any], device: Device) -> int:
    """Return the most voxels of a host array that are labelled at once."""
    room = DISCRETE_SLAB_VOXELS if device.adapter.kind == "discrete" else SLAB_VOXELS
    return min(room, most_voxels(dtype, device._manager.limits))


def run_labelling(call: Call) -> tuple[Any, int]:
    """Return the labels, in the form that the caller asked for, and their count."""
    op, array, device = cast(LabelOp, call.op), call.inputs["array"], call.device
    dst = call.out if isinstance(call.out, Tensor) else None
    if isinstance(array, Tensor):
        room = most_voxels(array.dtype, device._manager.limits)
    else:
        room = slab_voxels(array.dtype, device)
        room = min(room, STORED_SLAB_VOXELS) if is_stored(call.out) else room
    if math.prod(array.shape) <= room:
        with reporting(call.progress, op.name, 1, "slab") as advance:
            data = loaded("array", array)
            src = data if isinstance(data, Tensor) else upload(data, device)
            labels, count = label_tensor(op, src, dst)
            result = call.deliver(labels)
            if advance:
                advance(1)
        return result, count

    is_for_device = dst is not None or (call.as_tensor and call.out is None)
    if is_for_device:
        check_fits("dst", op.dst, device)
    out = new_result(op.dst) if call.out is None or is_for_device else call.out
    count = _in_slabs(call, array.numpy() if isinstance(array, Tensor) else array, out, room)
    if dst is not None:
        dst.write(out)
        return dst, count
    return upload(out, device) if is_for_device else out, count


def _in_slabs(call: Call, array: Sliceable, out: Any, room: int) -> int:
    """Label each slab into `out`, then renumber them across their seams. Return the count."""
    op, room = cast(LabelOp, call.op), min(room, slab_voxels(array.dtype, call.device))
    slabs = Slabs(op, out, room)
    with reporting(call.progress, op.name, 3 * len(slabs.boxes), "step") as advance:
        advance = advance or (lambda _: None)
        slabs.label(array, call.device, advance)
        for box, table in zip(slabs.boxes, slabs.tables, strict=True):
            if not np.array_equal(table, np.arange(len(table))):
                _renumber(out, box, table)
            advance(1)
    return slabs.count


class Slabs:
    """The labels of an array's slabs, each numbered on its own, and a view of their final numbers.

    Call `label` first. Indexing with a box then gives the final numbers.

    Args:
        op: The labelling of the whole array.
        out: The array, in memory or stored, that holds each slab's own numbers.
        room: The most voxels of a slab.

    Attributes:
        tables: For each slab, the final number of each of its own.
        count: The number of components.
    """

    def __init__(self, op: LabelOp, out: Any, room: int) -> None:
        self._op, self._out = op, out
        self.shape, self.dtype, self.chunks = op.dst.shape, op.dst.dtype, chunk_of(out)
        self.ndim = len(self.shape)
        self._slab = largest_block(self.shape, lambda block: math.prod(block) <= room)
        self.boxes = [box_at(*each) for each in blocks(self.shape, self._slab)]
        self.tables: list[Array] = []
        self.count = 0

    def label(self, array: Sliceable, device: Device, advance: Advance = lambda _: None) -> None:
        """Label each slab and follow the seams between them, advancing twice for each."""
        op, out, counts = self._op, self._out, []
        for box in self.boxes:
            counts.append(_label_slab(op, upload(read("array", array, box), device), out, box))
            advance(1)

        seams = Seams(array, out, self._slab, counts, op.connectivity)
        pairs: list[Array] = [np.empty((2, 0), np.int64)]
        faces = (partial(list[Array], seams.pairs(box)) for box in self.boxes)
        for found in in_order("seams", faces, FACES_AT_ONCE):
            pairs += found
            advance(1)
        renumbering = Renumbering(np.concatenate(pairs, axis=1))
        self.count = sum(counts) - len(renumbering.merged)
        if self.count > MAX_COMPONENTS:
            raise ValidationError(
                f"array has {self.count:,} components; {LABEL_TYPE} numbers at most "
                f"{MAX_COMPONENTS:,}. Label it in parts."
            )
        runs = zip(itertools.accumulate(counts, initial=0), counts, strict=False)
        self.tables = [renumbering.table(*run).astype(LABEL_TYPE) for run in runs]

    def __getitem__(self, box: Box) -> Array:
        own, final = read("out", self._out, box), np.empty(shape_of(box), LABEL_TYPE)
        axes = zip(box, self._slab, strict=True)
        touched = (range(part.start // n, ceil_div(part.stop, n)) for part, n in axes)
        grid = [*map(ceil_div, self.shape, self._slab)]
        for index in itertools.product(*touched):
            number = np.ravel_multi_index(index, grid)
            part, _ = overlap(box, self.boxes[number])
            final[part] = self.tables[number].take(own[part])
        return final


def label_stored(array: Sliceable, out: Any, device: Device) -> Slabs:
    """Label an array with connectivity 1. Return a view that renumbers `out` as it is read."""
    op = LabelOp({"array": info_of(array)}, TensorInfo(array.shape, LABEL_TYPE), connectivity=1)
    slabs = Slabs(op, out, min(slab_voxels(array.dtype, device), STORED_SLAB_VOXELS))
    slabs.label(array, device)
    return slabs


def _label_slab(op: LabelOp, src: Tensor, out: Any, box: Box) -> int:
    """Label one slab on its own into its box of `out`, and return its count of components."""
    part = replace(op, inputs={"array": src.info}, dst=TensorInfo(src.shape, LABEL_TYPE))
    labels, count = label_tensor(part, src)
    store(labels, out, box)
    return count


def _renumber(out: Any, box: Box, table: Array) -> None:
    """Replace each label in a box of `out` by its entry in `table`, on several threads."""
    labels = read("out", out, box)

    def look_up(piece: Box) -> None:
        labels[piece] = table.take(labels[piece])

    pieces = split(labels.shape, lambda piece: math.prod(piece) <= ELEMENTS_PER_COPY)
    in_parallel("transfer", [partial(look_up, box_at(*piece)) for piece in pieces])
    if not isinstance(out, np.ndarray):  # An array's box is a view, so it has changed already.
        out[box] = labels
