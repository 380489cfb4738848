"""Maps an Op over the chunks of a Dask array."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Array, Arrays, as_array
from ..core.checks import error_prefix
from ..core.device import Device, DeviceSettings, shared_device
from ..core.op import Op
from ..core.splitting import Shape, runs, slices_of, whole_box, with_axis
from ..core.tensor import Tensor, check_fits
from .evaluate import Call, evaluate
from .sources import Source, as_declared, loaded, view

ROOMY_CHUNK_ELEMENTS = 2**24


def lazily(op: Op, inputs: Mapping[str, Any], device: Device | None) -> Any:
    """Return a Dask array that computes the Op chunk by chunk.

    src, the first input, is rechunked to have one chunk for each chunk of dst, including the halo.
    Each axis of src must correspond to the same axis of dst.
    """
    (name, src), *others = inputs.items()
    if device is not None:
        for other, _ in others:
            check_fits(other, op.inputs[other], device)
    if op.dst.nbytes == 0:
        return dask.array.empty(op.dst.shape, dtype=op.dst.dtype)
    chunks = tuple(_chunks_of_dst(op, axis, src) for axis in range(src.ndim))
    cuts, whole = [*map(_slices, chunks)], whole_box(op.dst.shape)
    for axis, parts in enumerate(cuts):
        reads = [op.sources(with_axis(whole, axis, part))[name][axis] for part in parts]
        src = chunked_by([*map(slices_of, reads)], src, axis)
    settings = DeviceSettings() if device is None else device._settings
    operands = {other: _copy_on_host(other, data) for other, data in others}
    task = functools.partial(_compute_chunk, op, cuts, operands, settings)
    meta = np.empty((0,) * src.ndim, op.dst.dtype)
    return src.map_blocks(task, chunks=chunks, dtype=meta.dtype, meta=meta, token=op.name)


def _copy_on_host(name: str, data: Source) -> NDArray[Any]:
    """Copy an operand to a NumPy array, since the caller may change it before Dask computes."""
    array = loaded(name, data)
    return array.numpy() if isinstance(array, Tensor) else array.copy()


def _chunks_of_dst(op: Op, axis: int, src: Any) -> Shape:
    """Return dst's chunk sizes along an axis: src's if possible, or else equal ones for Zarr."""
    size, src_chunks = op.dst.shape[axis], tuple(src.chunks[axis])
    if axis in op.whole_axes or max(src_chunks) == sum(src_chunks):
        return (size,)
    if size == sum(src_chunks) and all(src_chunks):
        return src_chunks
    # A wide padding of small chunks must not make millions of them.
    roomy = round(ROOMY_CHUNK_ELEMENTS ** (1 / len(op.dst.shape)))
    least = min(size // (2 * len(src_chunks)), roomy)
    chunk = max(op.outputs_for(src.chunksize)[axis], least)
    return tuple(count for _, count in runs(size, chunk))


def _slices(sizes: Shape) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def chunked_by(reads: Sequence[tuple[slice, ...]], src: Any, axis: int) -> Any:
    """Rechunk src along `axis`, so that each chunk joins the slices of one entry of `reads`."""
    if src.shape[axis] == 0:
        return src.rechunk({axis: -1})
    sizes = [sum(part.stop - part.start for part in parts) for parts in reads]
    # Dask drops empty chunks, so a chunk that is all padding reads one element, which is discarded.
    reads = [parts if size else (slice(0, 1),) for parts, size in zip(reads, sizes, strict=True)]
    if reads == [(part,) for part in _slices(src.chunks[axis])]:
        return src
    parts = [src[(slice(None),) * axis + (part,)] for part in itertools.chain(*reads)]
    return dask.array.concatenate(parts, axis).rechunk({axis: tuple(max(n, 1) for n in sizes)})


def _compute_chunk(
    op: Op,
    cuts: Sequence[Sequence[slice]],
    operands: Arrays,
    settings: DeviceSettings,
    chunk: Array,
    block_id: Shape = (),
) -> Any:
    part = op.part(tuple(along[index] for along, index in zip(cuts, block_id, strict=True)))
    name, info = next(iter(part.inputs.items()))
    src = as_declared(name, view(as_array(name, chunk), whole_box(info.shape)), info)
    with error_prefix(op.name):
        return evaluate(Call(part, {name: src, **operands}, shared_device(settings)))
