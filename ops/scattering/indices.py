"""Reading and range checks of index tuples on the host, in the forms that NumPy accepts."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from wgpu_backend.errors import ValidationError

from ..core.arrays import is_untyped
from ..core.checks import broadcast_shape
from ..core.splitting import Box, blocks, box_at, largest_block
from ..core.tensor import Tensor
from ..core.tensor_info import is_integer
from ..host.sources import Sliceable, Source, as_source, info_of, loaded, read
from .check import split_index_shape
from .piece import ScatterProblem

# Larger indices are clamped to this, since they are all equally out of range.
HIGHEST_INDEX = 2**63 - 1
TUPLES_PER_CHECK = 2**19


class StackedAxes:
    """One index array for each axis, viewed as a (B..., K) array without copying them all."""

    chunks = None  # Like a stored array, it is read only when it is sliced.

    def __init__(self, axes: Sequence[Sliceable]) -> None:
        shapes = [info_of(axis).shape for axis in axes]
        refusal = f"indices has arrays of shapes {shapes}, which don't match."
        batch = broadcast_shape(shapes, refusal)
        self.axes = [
            axis if axis.shape == batch else np.broadcast_to(loaded("indices", axis), batch)
            for axis in axes
        ]
        self.shape = (*batch, len(axes))
        # No type holds both uint64 and a signed one.
        common = np.result_type(*(axis.dtype for axis in axes))
        self.dtype = np.dtype(np.int64) if common.kind == "f" else common

    def __getitem__(self, box: Box) -> NDArray[Any]:
        """Read the whole index tuples in a box of the batch axes. The last axis is never cut."""
        parts = [read("indices", axis, box[: len(axis.shape)]) for axis in self.axes]
        return np.stack([*map(as_int64, parts)] if self.dtype == np.int64 else parts, axis=-1)


def as_int64(indices: NDArray[Any]) -> NDArray[np.int64]:
    """Convert indices to int64, clamping uint64 values that would overflow."""
    if indices.dtype.name == "uint64":
        indices = np.minimum(indices, np.uint64(HIGHEST_INDEX))
    return np.asarray(indices, np.int64)


def read_indices(indices: object) -> Source:
    """Return `indices` as a source. A Python tuple of arrays becomes a StackedAxes."""
    if not isinstance(indices, tuple):
        return _read_integers(indices)
    if any(isinstance(axis, Tensor) for axis in indices):
        raise ValidationError("indices is a tuple with a Tensor in it. Pass one Tensor of (B, K).")
    axes = [cast(Sliceable, _read_integers(axis)) for axis in indices]
    if not axes or any(axis.dtype.kind not in "iu" for axis in axes):
        raise ValidationError(
            f"indices is a tuple of {[axis.dtype.name for axis in axes]}; expected integers for "
            "each axis. For a mask, pass numpy.nonzero(mask)."
        )
    return StackedAxes(axes)


def _read_integers(indices: object) -> Source:
    array = as_source("indices", indices)
    if array.dtype.kind == "f" and is_untyped(indices):
        # NumPy makes floats of an empty list, and of one that mixes uint64 with signed integers.
        numbers = np.array(indices, object)
        if all(map(is_integer, numbers.flat)):
            clamped = [min(int(n), HIGHEST_INDEX) for n in numbers.flat]
            return np.reshape(clamped, array.shape).astype(np.int64)
    return array


def chunks_of(indices: Sliceable, most_tuples: int) -> list[Box]:
    """Return the boxes that split the batch axes of `indices`, in the order of their updates."""
    batch, _ = split_index_shape(indices.shape)
    chunk = largest_block(batch, lambda chunk: math.prod(chunk) <= most_tuples)
    return [box_at(*each) for each in blocks(batch, tuple(max(size, 1) for size in chunk))]


def read_tuples(indices: Sliceable, chunk: Box) -> NDArray[Any]:
    """Read one chunk of `indices` as an array of shape (tuples, K)."""
    _, length = split_index_shape(indices.shape)
    return read("indices", indices, chunk).reshape(-1, length)


def refuse_out_of_range(indices: Sliceable, problem: ScatterProblem) -> None:
    """Raise ValidationError if any index is out of range for its axis."""
    for chunk in chunks_of(indices, TUPLES_PER_CHECK):
        tuples = read_tuples(indices, chunk)
        for axis, size in enumerate(problem.indexed_shape):
            lowest, highest = int(tuples[:, axis].min()), int(tuples[:, axis].max())
            if highest >= size or lowest < (-size if problem.wraps_negative else 0):
                culprit = highest if highest >= size else lowest
                wrap = "negative='wrap' to count from the end, or " if -size <= culprit < 0 else ""
                raise ValidationError(
                    f"indices holds {culprit}, which is out of range for axis {axis} of size "
                    f"{size}. Pass {wrap}skip_invalid=True to drop such updates."
                )
