"""Which element of a dense tensor belongs to each index of some axes.

It is a layout in the sense of NVIDIA's CuTe: an axis may be made of several modes, each with a
stride. So a chain of reshapes, transpositions, slices and broadcasts is one Access, and a kernel
can read through it where copies would otherwise have to be made.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

from ..core.splitting import Shape, dense_strides, merged_axes


class Mode(NamedTuple):
    size: int
    stride: int


# Outermost first, with no neighbours that could be one.
Axis = tuple[Mode, ...]


class Access(NamedTuple):
    """In elements. No stride is negative."""

    axes: tuple[Axis, ...]
    start: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Self:
        return cls(
            tuple(axis_of([Mode(*each)]) for each in zip(shape, strides, strict=True)), start
        )

    def moves_along(self, axis: int) -> bool:
        return any(mode.stride for mode in self.axes[axis])

    def through(self, shape: Shape, strides: Shape, start: int = 0) -> Self | None:
        """Suppose that the tensor has `shape`, and is a view of another with these strides.

        Return the Access to that other one, or None if no modes can describe it.
        """
        if min(strides, default=0) < 0 or 0 in shape:
            return None
        shape, (strides,) = merged_axes(shape, [strides])
        steps = dense_strides(shape)
        # The furthest coordinate that is reached along each axis of the view.
        reach = [self.start // step % size for step, size in zip(steps, shape, strict=True)]
        start += sum(map(operator.mul, reach, strides))
        axes = []
        for axis in self.axes:
            modes: list[Mode] = []
            for size, stride in reversed(axis):
                while stride and size > 1:
                    along = next(a for a, step in enumerate(steps) if step <= stride)
                    jump, rest = divmod(stride, steps[along])
                    # What runs past the end of an axis must go on in the next one, in whole laps.
                    count = size if (size - 1) * jump < shape[along] else shape[along] // jump
                    if rest or count < 2 or size % count:
                        return None
                    reach[along] += (count - 1) * jump
                    modes.insert(0, Mode(count, jump * strides[along]))
                    size, stride = size // count, stride * count
                modes.insert(0, Mode(size, 0))
            axes.append(axis_of(modes))
        return type(self)(tuple(axes), start) if all(map(operator.lt, reach, shape)) else None


def axis_of(modes: Sequence[Mode]) -> Axis:
    sizes, (strides,) = merged_axes(
        tuple(mode.size for mode in modes), [tuple(mode.stride for mode in modes)]
    )
    return tuple(map(Mode, sizes, strides))


def aligned(axes: Sequence[Axis]) -> tuple[Shape, list[Shape]] | None:
    """Cut one axis of several Accesses into the same sizes. Return those, and each one's strides.

    None means that they cannot be, as for 2 × 3 beside 3 × 2.
    """
    inner_sizes = [dense_strides([mode.size for mode in axis]) for axis in axes]
    cuts = sorted({cut for each in inner_sizes for cut in each}, reverse=True)
    bounds = [*itertools.pairwise([math.prod(mode.size for mode in axes[0]), *cuts])]
    if any(outer % inner for outer, inner in bounds):
        return None

    def stride_at(cut: int, axis: Axis, inners: Shape) -> int:
        return next(m.stride * (cut // n) for m, n in zip(axis, inners, strict=True) if n <= cut)

    return tuple(outer // inner for outer, inner in bounds), [
        tuple(stride_at(cut, *each) for cut in cuts) for each in zip(axes, inner_sizes, strict=True)
    ]


def flattened(accesses: Sequence[Access], axes: slice) -> tuple[Shape, list[Shape]] | None:
    """`aligned` for some axes, as one box with the fewest axes, but at least one."""
    shape: Shape = ()
    all_strides: list[Shape] = [()] * len(accesses)
    for axis in zip(*(access.axes[axes] for access in accesses), strict=True):
        if (found := aligned(axis)) is None:
            return None
        shape, all_strides = shape + found[0], [*map(operator.add, all_strides, found[1])]
    return merged_axes(shape, all_strides)
