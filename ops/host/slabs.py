"""Chooses the slab: the size of the blocks of dst that are computed one at a time."""

import math
from collections.abc import Mapping

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size

from ..core.device import Device
from ..core.op import Op
from ..core.splitting import Shape, box_at, ceil_div, even_size, runs, whole_box, with_axis
from ..core.tensor import check_fits, tensors_among
from .sources import Source, chunk_of, slab_bytes, within_buffer

# Starting another run of consecutive bytes costs about as much as moving half a page.
BYTES_PER_RUN = 2048
# A slab that this much more traffic would halve stays whole: up to ROOMY_BYTES, or so many times
# what one output reads. Otherwise it could be all halo.
WASTEFUL = 1.2
ROOMY_BYTES = 2**26
WINDOWS_PER_SLAB = 4
SUBMISSIONS_PER_STEP_OF_PROGRESS = 8
# Enough for a chunk of 128³ floats with four channels, or 256³ 16-bit integers, and its halo.
MAX_GRAIN_BYTES = 40 * 2**20


def choose_slab(
    op: Op, inputs: Mapping[str, Source], out: object, device: Device, progress: bool
) -> Shape:
    """Halve dst along the cheapest axis until it is small, in whole stored chunks if one fits."""
    shape, footprint = op.dst.shape, _Footprint(op, inputs, device)
    most_work = SUBMISSIONS_PER_STEP_OF_PROGRESS * device._manager.limits.max_work_per_submission
    smallest = tuple(n if axis in op.whole_axes else 1 for axis, n in enumerate(shape))
    needed = footprint.check(footprint.typical(smallest))
    # A part of a stored chunk costs as much as all of it.
    src_chunk = chunk_of(next(iter(inputs.values())))
    grain = chunk_of(out) or (op.outputs_for(src_chunk) if src_chunk else smallest)
    grain = tuple(map(max, map(min, grain, shape), smallest))
    grain_bytes = min(max(footprint.typical(grain).values()), MAX_GRAIN_BYTES)
    small = within_buffer(max(slab_bytes(device), grain_bytes), device)
    roomy = within_buffer(max(ROOMY_BYTES, WINDOWS_PER_SLAB * needed), device)

    slab = whole = shape
    while slab != smallest:
        if slab == grain:
            whole, grain = grain, smallest
        halves = [
            (*slab[:axis], _halved(size, whole[axis], grain[axis]), *slab[axis + 1 :])
            for axis, size in enumerate(slab)
            if size > grain[axis]
        ]
        half = min(halves, key=footprint.cost)
        room = roomy if footprint.cost(half) > WASTEFUL * footprint.cost(slab) else small
        is_quick = not progress or math.prod(slab) * op.work_per_output <= most_work
        if is_quick and max(footprint.largest(slab).values()) <= room:
            break
        slab = half
    footprint.check(footprint.largest(slab))
    return slab


def _halved(size: int, whole: int, grain: int) -> int:
    return grain * even_size(ceil_div(whole, grain), ceil_div(size, 2 * grain))


class _Footprint:
    """The bytes of each tensor that a slab brings to the device or takes from it."""

    def __init__(self, op: Op, inputs: Mapping[str, Source], device: Device) -> None:
        self._op, self._device, self._resident = op, device, tensors_among(inputs)
        self._whole = whole_box(op.dst.shape)
        shared = op.inputs.keys() - op.sources(self._whole).keys()
        for name in sorted(shared):
            check_fits(name, op.inputs[name], device)
        self._infos = {name: info for name, info in op.tensors.items() if name not in shared}
        self._cuts: dict[tuple[int, int], dict[str, Shape]] = {}

    def typical(self, slab: Shape) -> dict[str, int]:
        """Of a slab in the middle, which no edge makes smaller."""
        corner = tuple((n - size) // 2 for n, size in zip(self._op.dst.shape, slab, strict=True))
        tensors = self._op.part(box_at(corner, slab)).tensors
        return self._bytes({name: tensors[name].shape for name in self._infos})

    def largest(self, slab: Shape) -> dict[str, int]:
        return self._bytes(self._largest_shapes(slab))

    def cost(self, slab: Shape) -> float:
        """The bytes moved for each element of dst, with a charge for scattered ones."""
        shapes, cost = self._largest_shapes(slab), 0
        for name, size in self._bytes(shapes).items():
            pairs = enumerate(zip(shapes[name], self._infos[name].shape, strict=True))
            last_cut = max((axis for axis, (own, whole) in pairs if own < whole), default=0)
            cost += size + BYTES_PER_RUN * math.prod(shapes[name][:last_cut])
        return cost / math.prod(slab)

    def check(self, sizes: Mapping[str, int]) -> int:
        """Return the largest of the sizes of a slab that cannot be cut any further."""
        name = max(sizes, key=sizes.__getitem__)
        if buffer_size(sizes[name]) > (most := self._device._manager.limits.max_buffer_size):
            raise ValidationError(
                f"{name} cannot be cut small enough: one position of the result needs "
                f"{sizes[name]:,} bytes of it at once, but this device's max-buffer-size is "
                f"{most:,}. Use a smaller kernel or dilation, or reduce over less."
            )
        return sizes[name]

    def _largest_shapes(self, slab: Shape) -> dict[str, Shape]:
        """Over all slabs. A cut along one axis of dst bounds the tensors whatever the others do."""
        shapes = {name: info.shape for name, info in self._infos.items()}
        for axis, size in enumerate(slab):
            cut = self._cut_along(axis, size)
            shapes = {name: tuple(map(min, shapes[name], cut[name])) for name in shapes}
        return shapes

    def _cut_along(self, axis: int, size: int) -> dict[str, Shape]:
        if (axis, size) not in self._cuts:
            parts = [
                self._op.part(with_axis(self._whole, axis, slice(start, start + count))).tensors
                for start, count in runs(self._op.dst.shape[axis], size)
            ]
            self._cuts[axis, size] = {
                name: tuple(map(max, zip(*(part[name].shape for part in parts), strict=True)))
                for name in self._infos
            }
        return self._cuts[axis, size]

    def _bytes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """A Tensor that is needed whole costs nothing."""
        return {
            name: math.prod(shape) * self._infos[name].dtype.itemsize
            for name, shape in shapes.items()
            if name not in self._resident or shape != self._infos[name].shape
        }
