"""Visits and maps the blocks of an array, which may be lazy: a Dask array that is not yet read.

Everything here computes in this process, even where a Dask cluster is the default scheduler.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from wgpu_backend.threads import in_order

from ..core.arrays import Array
from ..core.splitting import Box, Shape, blocks, box_at, ceil_div, whole_box
from ..host.sources import chunk_of
from ..host.sources import is_dask as is_lazy
from .views import THREADS, LazyReader

__all__ = ["blockwise", "grown", "in_blocks", "in_memory", "is_lazy"]

Result = TypeVar("Result")
# A block of about so many elements takes far longer than its overheads, and little memory.
BLOCK = 2**22
# The temporary arrays of so many elements stay in the processor's cache.
PIECE = 2**18


def grown(chunk: Shape, shape: Shape, elements: int) -> Shape:
    """Double a chunk's shortest sides, among the last three, until it has so many elements."""
    block = [*map(min, chunk, shape)]
    while 2 * math.prod(block) <= elements:
        if not (axes := [a for a in range(len(shape))[-3:] if block[a] < shape[a]]):
            break
        axis = min(reversed(axes), key=block.__getitem__)
        block[axis] = min(2 * block[axis], shape[axis])
    return tuple(block)


def in_blocks(function: Callable[..., Result], *arrays: Any, grain: Shape = ()) -> Iterator[Result]:
    """Yield `function(box, *parts)` for each block of the first array, computed on threads.

    The other arrays may have further axes in front, which their parts keep whole. Blocks are
    multiples of `grain`, and otherwise follow the arrays' chunks.
    """
    shape = arrays[0].shape
    sources = [LazyReader.if_lazy(each, threads=1) for each in arrays]

    def call(box: Box) -> Result:
        parts = (each[whole_box(each.shape[: -len(box)]) + box] for each in sources)
        return function(box, *parts)

    block = grown(grain or _grain_of(arrays), shape, BLOCK)
    calls = (partial(call, box_at(*each)) for each in blocks(shape, block))
    return in_order("blocks", calls, 1 if block == shape else THREADS)


def _grain_of(arrays: Sequence[Any]) -> Shape:
    """Return a block that spans a chunk of each array, halved while it is far too large."""
    shape = arrays[0].shape
    rows = (1,) * (len(shape) - 1) + shape[-1:]  # An array in memory is read fastest by rows.
    chunks = [(chunk_of(each) or rows)[-len(shape) :] for each in arrays]
    grain = [max(sides) for sides in zip(*chunks, strict=True)]
    while math.prod(grain) > 4 * BLOCK:
        grain[grain.index(max(grain))] = ceil_div(max(grain), 2)
    return tuple(grain)


def in_memory(array: Any) -> Array:
    """Return a lazy array's values. Any other array is returned as it is."""
    return LazyReader(array)[whole_box(array.shape)] if is_lazy(array) else array


def blockwise(function: Callable[[Array], Array], array: Any, dtype: Any) -> Any:
    """Apply an elementwise function, whose result has `dtype`. A lazy array stays lazy."""
    if not is_lazy(array):
        return function(array)
    # Without a name, Dask would hash all that `function` holds.
    name = f"map-{os.urandom(16).hex()}"
    return array.map_blocks(function, name=name, meta=np.empty((0,) * array.ndim, dtype))
