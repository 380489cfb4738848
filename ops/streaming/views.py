"""Views that let the operators read lazy arrays, and read and write parts of stored ones."""

import itertools
import os
import threading
from bisect import bisect_left, bisect_right
from functools import partial
from typing import Any

import numpy as np

from wgpu_backend.threads import in_order

from ..core.arrays import Array
from ..core.splitting import Box, Shape, overlap, shape_of
from ..host.sources import chunk_of, is_dask

THREADS = min(os.cpu_count() or 1, 8)


class LazyReader:
    """A view of a lazy array whose boxes are NumPy arrays, as those of a stored array are.

    It computes each block directly, since Dask's optimiser and schedulers hold the GIL for longer
    than a block takes to read. Blocks share no results, so each should depend on few others.
    """

    def __init__(self, array: Any, threads: int = THREADS) -> None:
        self._array, self._threads = array, threads
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, chunk_of(array)
        self.ndim = array.ndim
        self._edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        self._tasks: dict[Any, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def if_lazy(cls, array: Any, threads: int = THREADS) -> Any:
        """Wrap a lazy array, and return any other as it is."""
        return cls(array, threads) if is_dask(array) else array

    def __getitem__(self, box: Box) -> Array:
        assert all(part.step in (None, 1) for part in box)
        parts = zip(box + (slice(None),) * (self.ndim - len(box)), self.shape, strict=True)
        box = tuple(slice(*part.indices(size)[:2]) for part, size in parts)
        values = np.empty(shape_of(box), self.dtype)
        with self._lock:
            self._tasks = self._tasks or dict(self._array.__dask_graph__())

        def fill(index: Shape) -> None:
            own = tuple(slice(*x[n : n + 2]) for x, n in zip(self._edges, index, strict=True))
            to, of = overlap(box, own)
            values[to] = np.asarray(self._block(index))[of]

        ranges = [
            range(bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop))
            for edges, part in zip(self._edges, box, strict=True)
        ]
        fills = (partial(fill, index) for index in itertools.product(*ranges))
        for _ in in_order("computed", fills, self._threads):
            pass
        return values

    def _block(self, index: Shape) -> Any:
        """Run the tasks of one block, on this thread."""
        from dask import core, optimization

        keys = [(self._array.name, *index)]
        tasks, _ = optimization.cull(self._tasks, keys)
        return core.get(tasks, keys)[0]


class Subarray:
    """One index along an axis of a stored array, as a view that can be read and written."""

    def __init__(self, array: Any, axis: int, index: int) -> None:
        self._array, self._axis, self._part = array, axis, slice(index, index + 1)
        self.shape, self.chunks = (x[:axis] + x[axis + 1 :] for x in (array.shape, array.chunks))
        self.dtype = array.dtype

    @classmethod
    def of(cls, array: Any, axis: int, index: int) -> Any:
        """Return the view of a stored array, or NumPy's own view of an array in memory."""
        if isinstance(array, np.ndarray):
            return array[(slice(None),) * axis + (index,)]
        return cls(array, axis, index)

    def __getitem__(self, box: Box) -> Array:
        return np.asarray(self._array[self._widened(box)]).squeeze(self._axis)

    def __setitem__(self, box: Box, values: Array) -> None:
        self._array[self._widened(box)] = np.expand_dims(values, self._axis)

    def _widened(self, box: Any) -> Box:
        box = tuple(map(slice, (0,) * len(self.shape), self.shape)) if box is ... else box
        return (*box[: self._axis], self._part, *box[self._axis :])
