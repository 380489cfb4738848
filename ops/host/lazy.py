"""Maps a stencil over the chunks of a Dask array."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from ..core.arrays import as_array
from ..core.device import Device, Settings, shared_device
from ..core.splitting import Shape, runs
from ..core.tensor import Tensor
from .sources import Source, as_declared, loaded, view
from .stencil import Stencil
from .windows import Window

ROOMY_CHUNK_ELEMENTS = 2**24


def lazily(evaluate: Callable[..., Any], stencil: Stencil, src: Any, device: Device | None) -> Any:
    """Regroup src into one chunk for each chunk of dst, halo and all, and map over those."""
    if stencil.dst.nbytes == 0:
        return dask.array.empty(stencil.dst.shape, dtype=stencil.dst.dtype)
    chunks = tuple(_chunks_of_dst(stencil, axis, sizes) for axis, sizes in enumerate(src.chunks))
    windows = [
        [stencil.window(axis, *ends) for ends in _intervals(sizes)]
        for axis, sizes in enumerate(chunks)
    ]
    for axis, along in enumerate(windows):
        src = _chunked_by(along, src, axis)
    settings = Settings() if device is None else device._settings
    task = functools.partial(
        _compute_chunk, evaluate, stencil.with_operands(_on_host), windows, settings
    )
    meta = np.empty((0,) * src.ndim, stencil.dst.dtype)
    return src.map_blocks(task, chunks=chunks, dtype=meta.dtype, meta=meta, token=stencil.subject)


def _on_host(name: str, data: Source) -> NDArray[Any]:
    """A copy, since the caller may change an array before the graph runs."""
    array = loaded(name, data)
    return array.numpy() if isinstance(array, Tensor) else array.copy()


def _chunks_of_dst(stencil: Stencil, axis: int, src_chunks: Shape) -> Shape:
    """Those of src where they can be kept. Otherwise equal ones, as Zarr wants."""
    size = stencil.dst.shape[axis]
    if axis in stencil.whole_axes or max(src_chunks) == sum(src_chunks):
        return (size,)
    if size == sum(src_chunks) and all(src_chunks):
        return src_chunks
    # A wide padding of small chunks must not make millions of them.
    roomy = round(ROOMY_CHUNK_ELEMENTS ** (1 / len(stencil.dst.shape)))
    least = min(size // (2 * len(src_chunks)), roomy)
    chunk = max(stencil.outputs_for(axis, max(src_chunks)), least)
    return tuple(count for _, count in runs(size, chunk))


def _intervals(sizes: Shape) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


def _chunked_by(windows: Sequence[Window], src: Any, axis: int) -> Any:
    if src.shape[axis] == 0:
        return src.rechunk({axis: -1})
    # Dask drops empty chunks, so a window of nothing but padding takes one element to discard.
    reads = [window.reads if window.size else ((0, 1),) for window in windows]
    if reads == [(interval,) for interval in _intervals(src.chunks[axis])]:
        return src
    parts = [src[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.chain(*reads)]
    sizes = tuple(max(window.size, 1) for window in windows)
    return dask.array.concatenate(parts, axis).rechunk({axis: sizes})


def _compute_chunk(
    evaluate: Callable[..., Any],
    stencil: Stencil,
    windows: Sequence[Sequence[Window]],
    settings: Settings,
    chunk: NDArray[Any],
    block_id: Shape = (),
) -> Any:
    own = [along[index] for along, index in zip(windows, block_id, strict=True)]
    src = view(as_array("src", chunk), tuple(slice(window.size) for window in own))
    part = stencil.part(own)
    return evaluate(part, as_declared("src", src, part.src), None, False, shared_device(settings))
