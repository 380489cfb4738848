"""Strided views, which map each index along a kernel's axes to an element of a dense tensor.

An Access is a layout in the sense of NVIDIA's CuTe: an axis may be made of several modes, each with
a stride. So a chain of reshapes, transpositions, slices and broadcasts is one Access, and a kernel
can read through it where copies would otherwise have to be made.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

from ..core.splitting import Shape, dense_strides, merged_axes


class Mode(NamedTuple):
    """One factor of an axis: `size` elements that lie `stride` elements apart."""

    size: int
    stride: int


# The modes of one axis, outermost first. Neighbours are merged wherever their strides allow.
Axis = tuple[Mode, ...]


class Access(NamedTuple):
    """A strided view of a buffer. `start` and the strides count elements; no stride is negative."""

    axes: tuple[Axis, ...]
    start: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Self:
        """Build an Access from one size and one stride for each axis."""
        modes = (Mode(*each) for each in zip(shape, strides, strict=True))
        return cls(tuple(axis_of([mode]) for mode in modes), start)

    def moves_along(self, axis: int) -> bool:
        """Return whether the element changes along an axis, rather than being broadcast."""
        return any(mode.stride for mode in self.axes[axis])

    def composed_with(self, shape: Shape, strides: Shape, start: int = 0) -> Self | None:
        """Compose this Access with a strided view, to read the view's underlying tensor directly.

        The tensor that this Access reads has `shape`, and is itself a view of another tensor, with
        these `strides` and this `start`.

        Returns:
            The Access to the underlying tensor, or None if no modes can describe it.
        """
        if min(strides, default=0) < 0 or 0 in shape:
            return None
        shape, (strides,) = merged_axes(shape, [strides])
        steps = dense_strides(shape)
        # The furthest coordinate that is reached along each axis of the view.
        furthest = [self.start // step % size for step, size in zip(steps, shape, strict=True)]
        start += sum(map(operator.mul, furthest, strides))
        axes = []
        for axis in self.axes:
            modes: list[Mode] = []
            for size, stride in reversed(axis):
                while stride and size > 1:
                    along = next(a for a, step in enumerate(steps) if step <= stride)
                    jump, rest = divmod(stride, steps[along])
                    # A mode that overruns a view's axis must wrap evenly into the next outer one.
                    count = size if (size - 1) * jump < shape[along] else shape[along] // jump
                    if rest or count < 2 or size % count:
                        return None
                    furthest[along] += (count - 1) * jump
                    modes.insert(0, Mode(count, jump * strides[along]))
                    size, stride = size // count, stride * count
                modes.insert(0, Mode(size, 0))
            axes.append(axis_of(modes))
        return type(self)(tuple(axes), start) if all(map(operator.lt, furthest, shape)) else None


def axis_of(modes: Sequence[Mode]) -> Axis:
    """Build an Axis from modes, merging the neighbours that one mode can describe."""
    shape = tuple(mode.size for mode in modes)
    sizes, (strides,) = merged_axes(shape, [tuple(mode.stride for mode in modes)])
    return tuple(map(Mode, sizes, strides))


def aligned(axes: Sequence[Axis]) -> tuple[Shape, list[Shape]] | None:
    """Split the same axis of several Accesses into modes of common sizes.

    Returns:
        The common sizes, and each Access's strides along them. None if there is no common split, as
        for 2 × 3 beside 3 × 2.
    """
    inner_sizes = [dense_strides([mode.size for mode in axis]) for axis in axes]
    cuts = sorted({cut for each in inner_sizes for cut in each}, reverse=True)
    bounds = [*itertools.pairwise([math.prod(mode.size for mode in axes[0]), *cuts])]
    if any(outer % inner for outer, inner in bounds):
        return None

    def stride_at(cut: int, axis: Axis, inners: Shape) -> int:
        return next(m.stride * (cut // n) for m, n in zip(axis, inners, strict=True) if n <= cut)

    pairs = zip(axes, inner_sizes, strict=True)
    strides = [tuple(stride_at(cut, *each) for cut in cuts) for each in pairs]
    return tuple(outer // inner for outer, inner in bounds), strides


def flattened(accesses: Sequence[Access], axes: slice) -> tuple[Shape, list[Shape]] | None:
    """Describe a range of axes of several Accesses by one shape, and strides for each Access.

    The shape has as few axes as possible, but at least one. Return None if `aligned` finds no
    common split for one of the axes.
    """
    shape: Shape = ()
    all_strides: list[Shape] = [()] * len(accesses)
    for axis in zip(*(access.axes[axes] for access in accesses), strict=True):
        if (found := aligned(axis)) is None:
            return None
        shape, all_strides = shape + found[0], [*map(operator.add, all_strides, found[1])]
    return merged_axes(shape, all_strides)
