"""Chooses the slab: the size of the blocks of dst that are computed one at a time.

A slab's largest tensor takes 64 MiB on a discrete GPU, and 16 MiB elsewhere. Slabs follow the
stored chunks of `out`, or else of src. An operand that every slab shares, such as a product's
right-hand matrix, is uploaded once if it is at most twice a slab's size.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping

import numpy as np

from wgpu_backend.errors import ValidationError
from wgpu_backend.limits import buffer_size

from ..core.device import Device
from ..core.op import Op
from ..core.splitting import (
    Shape,
    box_at,
    ceil_div,
    dense_strides,
    even_size,
    runs,
    span,
    whole_box,
    with_axis,
)
from ..core.tensor import Tensor, check_fits
from ..core.tensor_info import Infos
from .progress import work_per_step
from .sources import Source, chunk_of, slab_bytes, within_buffer

# Starting another run of consecutive bytes costs about as much as moving half a page.
BYTES_PER_RUN = 2048
# A non-contiguous slab needs an extra copy on the host, so a contiguous slab is preferred at up to
# this many times the cost.
STRIDED = 1.1
# Halving is wasteful if halos and re-read chunks multiply the cost by more than this. The slab is
# then kept if it totals at most ROOMY_BYTES, or is at most WINDOWS_PER_SLAB times what one output
# reads.
WASTEFUL = 1.45
ROOMY_BYTES = 2**27
WINDOWS_PER_SLAB = 4
# Enough for a chunk of 128³ floats with four channels, or 256³ 16-bit integers, and its halo.
MAX_GRAIN_BYTES = 40 * 2**20


def sliced_tensors(op: Op) -> Infos:
    """Return the tensors that are cut into slabs, omitting inputs that every slab reads whole."""
    sources = op.sources(whole_box(op.dst.shape))
    return {n: info for n, info in op.tensors.items() if n in sources or n not in op.inputs}


def choose_slab(
    op: Op, inputs: Mapping[str, Source], out: object, device: Device, progress: bool
) -> Shape:
    """Return the shape of the slabs in which to compute dst.

    dst is halved until it is small enough, along the cheapest axis each time. Halving the outermost
    axis is preferred if only that gives contiguous slabs, and it costs little more.
    """
    footprint = _Footprint(op, inputs, device)
    halve = functools.partial(_halve_until_small, footprint, out, progress)
    cheapest = halve(functools.partial(min, key=footprint.cost))
    if _is_one_run(cheapest, op.dst.shape) or any(map(chunk_of, (*inputs.values(), out))):
        return cheapest
    outermost = halve(operator.itemgetter(0))
    is_better = footprint.cost(outermost) < STRIDED * footprint.cost(cheapest)
    return outermost if is_better and _is_one_run(outermost, op.dst.shape) else cheapest


def _is_one_run(slab: Shape, shape: Shape) -> bool:
    """Return whether a slab is contiguous in a row-major array of `shape`."""
    return span(slab, dense_strides(shape)) == math.prod(slab)


def _halve_until_small(
    footprint: "_Footprint", out: object, progress: bool, choose: Callable[[list[Shape]], Shape]
) -> Shape:
    """Halve dst until a slab is small enough, with `choose` picking among the possible halves.

    Slabs consist of whole stored chunks, if one chunk fits.
    """
    op, device = footprint.op, footprint.device
    shape, most_work = op.dst.shape, work_per_step(device)
    smallest = tuple(n if axis in op.whole_axes else 1 for axis, n in enumerate(shape))
    needed = footprint.check(footprint.typical(smallest))
    # A part of a stored chunk costs as much as all of it.
    src_chunk = chunk_of(next(iter(footprint.inputs.values())))
    grain = chunk_of(out) or (op.outputs_for(src_chunk) if src_chunk else smallest)
    grain = tuple(map(max, map(min, grain, shape), smallest))
    grain_bytes = min(max(footprint.typical(grain).values()), MAX_GRAIN_BYTES)

    slab = whole = shape
    while slab != smallest:
        if slab == grain:
            whole, grain = grain, smallest
        halves = [
            (*slab[:axis], _halved(size, whole[axis], grain[axis]), *slab[axis + 1 :])
            for axis, size in enumerate(slab)
            if size > grain[axis]
        ]
        half, sizes = choose(halves), footprint.typical(slab).values()
        room = max(slab_bytes(device), grain_bytes)
        if footprint.cost(half) > WASTEFUL * footprint.cost(slab):
            roomy = ROOMY_BYTES if sum(sizes) <= ROOMY_BYTES else 0
            room = max(room, roomy, WINDOWS_PER_SLAB * needed)
        room = within_buffer(room, device)
        is_quick = not progress or math.prod(slab) * op.work_per_output <= most_work
        if is_quick and max(sizes) <= room and max(footprint.largest(slab).values()) <= room:
            return slab
        slab = half
    footprint.check(footprint.largest(slab))
    return slab


def _halved(size: int, whole: int, grain: int) -> int:
    return grain * even_size(ceil_div(whole, grain), ceil_div(size, 2 * grain))


class _Footprint:
    """The bytes of each tensor that a slab uploads or downloads."""

    def __init__(self, op: Op, inputs: Mapping[str, Source], device: Device) -> None:
        self.op, self.inputs, self.device, self._infos = op, inputs, device, sliced_tensors(op)
        for name in op.inputs.keys() - self._infos.keys():
            check_fits(name, op.inputs[name], device)
        # These inputs stay on the device if every slab needs them whole, and then cost nothing:
        # Tensors, and operands after src of moderate size, such as a product's right-hand matrix.
        moderate = within_buffer(2 * slab_bytes(device), device)
        self._resident = {
            name
            for position, (name, source) in enumerate(inputs.items())
            if isinstance(source, Tensor) or (position and op.inputs[name].nbytes <= moderate)
        }

    def typical(self, slab: Shape) -> dict[str, int]:
        """Return each tensor's bytes for a slab in the middle of dst."""
        return self._bytes(self._in_the_middle(slab))

    def largest(self, slab: Shape) -> dict[str, int]:
        """Return an upper bound on each tensor's bytes for a slab at any position.

        `typical` is no bound, since the slab in the middle may read nothing but padding.
        """
        op, room = self.op, slab_bytes(self.device)
        sliced = {name: info for name, info in self._infos.items() if name in op.inputs}
        shapes = {name: info.shape for name, info in sliced.items() if info.nbytes > room}
        # Cutting one axis of dst bounds the inputs' shapes, however the other axes are cut.
        for axis, size in enumerate(slab if shapes else ()):
            cuts = (slice(start, start + count) for start, count in runs(op.dst.shape[axis], size))
            parts = [op.part(with_axis(whole_box(op.dst.shape), axis, cut)).inputs for cut in cuts]
            for name, shape in shapes.items():
                bound = np.max([part[name].shape for part in parts], axis=0).tolist()
                shapes[name] = tuple(map(min, shape, bound))
        return self._bytes(self._in_the_middle(slab) | shapes)

    def cost(self, slab: Shape) -> float:
        """Return the bytes that are read and written for each element of dst."""
        shapes, cost = self._in_the_middle(slab), 0
        for name, size in self._bytes(shapes).items():
            own, info = shapes[name], self._infos[name]
            if size and (chunk := chunk_of(self.inputs.get(name))):
                size = math.prod(map(max, own, map(min, chunk, info.shape))) * info.dtype.itemsize
            last_cut = max((axis for axis, n in enumerate(own) if n < info.shape[axis]), default=0)
            cost += size + BYTES_PER_RUN * math.prod(own[:last_cut]) if size else 0
        return cost / math.prod(slab)

    def check(self, sizes: Mapping[str, int]) -> int:
        """Return the largest of a minimal slab's tensor sizes, refusing one that fits no buffer."""
        name = max(sizes, key=sizes.__getitem__)
        if buffer_size(sizes[name]) > (most := self.device._manager.limits.max_buffer_size):
            raise ValidationError(
                f"{name} cannot be cut small enough: one position of the result needs "
                f"{sizes[name]:,} bytes of it at once, but this device's max-buffer-size is "
                f"{most:,}. Use a smaller kernel or dilation, or reduce over less."
            )
        return sizes[name]

    def _in_the_middle(self, slab: Shape) -> dict[str, Shape]:
        corner = tuple((n - size) // 2 for n, size in zip(self.op.dst.shape, slab, strict=True))
        tensors = self.op.part(box_at(corner, slab)).tensors
        return {name: tensors[name].shape for name in self._infos}

    def _bytes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        return {
            name: math.prod(shape) * self._infos[name].dtype.itemsize
            for name, shape in shapes.items()
            if name not in self._resident or shape != self._infos[name].shape
        }
