"""Labels the connected components of an array: at once if it fits the GPU, or else in slabs."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.threads import in_order, in_parallel

from ..core.arrays import ELEMENTS_PER_COPY, Array
from ..core.device import Device
from ..core.splitting import Box, blocks, box_at, largest_block, split
from ..core.tensor import Tensor, check_fits
from ..core.tensor_info import TensorInfo
from ..host.evaluate import Call
from ..host.progress import reporting
from ..host.sources import Sliceable, is_stored, loaded, new_result, read, store, upload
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
    slab = largest_block(op.dst.shape, lambda block: math.prod(block) <= room)
    boxes = [box_at(*each) for each in blocks(op.dst.shape, slab)]
    with reporting(call.progress, op.name, 3 * len(boxes), "step") as advance:
        advance = advance or (lambda _: None)
        counts = []
        for box in boxes:
            counts.append(_label_slab(op, upload(read("array", array, box), call.device), out, box))
            advance(1)

        seams = Seams(array, out, slab, counts, op.connectivity)
        pairs: list[Array] = []
        faces = (partial(list[Array], seams.pairs(box)) for box in boxes)
        for found in in_order("seams", faces, FACES_AT_ONCE):
            pairs += found
            advance(1)
        renumbering = Renumbering(np.concatenate(pairs, axis=1))
        if (total := sum(counts) - len(renumbering.merged)) > MAX_COMPONENTS:
            raise ValidationError(
                f"array has {total:,} components; {LABEL_TYPE} numbers at most "
                f"{MAX_COMPONENTS:,}. Label it in parts."
            )

        earlier = 0
        for box, count in zip(boxes, counts, strict=True):
            table = renumbering.table(earlier, count).astype(LABEL_TYPE)
            if not np.array_equal(table, np.arange(count + 1)):
                _renumber(out, box, table)
            earlier += count
            advance(1)
    return total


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
